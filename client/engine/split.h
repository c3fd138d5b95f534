// Cuts a call into parts, each for one shard, and packs the parts into messages, each for one
// server. A row's weight is the memory that it takes in the server (see proto/protocol.h).
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "client/batch/plan.h"

namespace rowbank::v1 {
class Part;
}  // namespace rowbank::v1

namespace rowbank::client {

class PlannedKeys;

// One table's share of a call.
struct Share {
  const Plan* plan;
  size_t row_weight;
  // If the table has no ids, it gets an empty segment, so that one shard still checks the call.
  bool always_sent = false;
  // The keys of a table of string keys. They add to the weight, and must outlive the messages.
  const PlannedKeys* keys = nullptr;
  // The table gets an empty segment for every shard that has none of its ids.
  bool to_every_shard = false;
  // Whether to send the plan's tail, and not its other ids.
  bool tail = false;
};

// The distinct ids [begin, begin + count) of one share.
struct Segment {
  uint32_t share;
  uint32_t begin;
  uint32_t count;
};

// The unit that a shard applies atomically, and exactly once.
struct Part {
  int shard = 0;
  uint32_t number = 0;  // Its index among the call's parts for that shard.
  std::vector<Segment> segments;
  // The keys of each segment's share, or null. Trailing nulls may be left out.
  std::vector<const PlannedKeys*> keys = {};

  void Fill(v1::Part& message) const;
};

// The parts that travel in one request.
struct Message {
  int server = 0;  // An index into the shard map that was current when it was packed.
  std::vector<Part> parts;
  bool is_long = false;  // It has one sparse row, of more than wire::kMaxShortRow entries.

  size_t weight = 0;  // Of all its parts when it was packed.

  // Shared memory saves copies, but costs a small message more than it saves.
  bool is_worth_sharing() const { return weight >= size_t{64} << 10; }
  int destination() const { return parts.front().shard; }
};

// Implements Exchange::Unpack for a list of Messages, or of a type derived from Message.
template <typename Item>
void UnpackMessage(std::vector<Item>& items, size_t index) {
  std::map<int, std::vector<Part>> by_shard;
  for (Part& part : std::exchange(items[index].parts, {})) {
    by_shard[part.shard].push_back(std::move(part));
  }
  const Item empty = items[index];
  for (auto& [shard, parts] : by_shard) {
    Item& item = shard == by_shard.begin()->first ? items[index] : items.emplace_back(empty);
    item.parts = std::move(parts);
  }
}

// Adds each part to the last message for its server, or to a new one if that is full.
class Packer {
 public:
  explicit Packer(std::span<const int> owners);

  void Add(Part part, size_t weight);
  std::vector<Message> Take() { return std::move(messages_); }

 private:
  struct Open {
    ptrdiff_t message = -1;
    size_t weight = 0;
    size_t segments = 0;
  };

  std::span<const int> owners_;
  std::vector<Open> open_;
  std::vector<Message> messages_;
};

// Makes as few messages as the limits allow. The result depends only on the arguments.
// `owners` has the server of each shard. With `to_every_shard`, a shard that has none of the ids
// gets an empty part.
std::vector<Message> Split(std::span<const Share> shares, std::span<const int> owners,
                           bool to_every_shard = false);

}  // namespace rowbank::client
