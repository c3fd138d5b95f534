// Cuts a call into parts, one shard each, and packs the parts into messages, one server each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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
  // Gives the table an empty segment if it has no id, so that some shard still hears of it.
  bool always_sent = false;
  // For a table of string keys. They add to the weight, and must outlive the result.
  const PlannedKeys* keys = nullptr;
  // Gives the table an empty segment for every shard that has none of its ids.
  bool to_every_shard = false;
};

// The distinct ids [begin, begin + count) of one share.
struct Segment {
  uint32_t share;
  uint32_t begin;
  uint32_t count;
};

struct Part {
  int shard = 0;
  uint32_t number = 0;  // Among the parts for that shard.
  std::vector<Segment> segments;
  // Those of each segment's share, or null. It may end before the segments do.
  std::vector<const PlannedKeys*> keys = {};

  void Fill(v1::Part& message) const;
};

struct Message {
  int server = 0;  // In the map that it was packed by.
  std::vector<Part> parts;

  int destination() const { return parts.front().shard; }
};

// Exchange::Unpack for a list of messages, or of things that `message_of` finds one in.
template <typename Item, typename Projection = std::identity>
void UnpackMessage(std::vector<Item>& items, size_t index, Projection message_of = {}) {
  std::map<int, std::vector<Part>> by_shard;
  for (Part& part : std::exchange(std::invoke(message_of, items[index]).parts, {})) {
    by_shard[part.shard].push_back(std::move(part));
  }
  const Item empty = items[index];
  for (auto& [shard, parts] : by_shard) {
    Item& item = shard == by_shard.begin()->first ? items[index] : items.emplace_back(empty);
    std::invoke(message_of, item).parts = std::move(parts);
  }
}

// Adds parts to the last message of their server while it has room.
class Packer {
 public:
  explicit Packer(std::span<const int> owners);

  void Add(Part part, size_t weight);
  std::vector<Message> Take() { return std::move(messages_); }

 private:
  struct Open {
    ptrdiff_t message = -1;
    size_t weight = 0;
  };

  std::span<const int> owners_;
  std::vector<Open> open_;
  std::vector<Message> messages_;
};

// Keeps to the weights of proto/protocol.h, and otherwise makes as few messages as it can. The
// result depends on nothing but the arguments. `owners` has the server of each shard. With
// `to_every_shard`, a shard that has no id gets an empty part.
std::vector<Message> Split(std::span<const Share> shares, std::span<const int> owners,
                           bool to_every_shard = false);

}  // namespace rowbank::client
