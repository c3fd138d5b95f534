#include "client/engine/split.h"

#include <algorithm>
#include <utility>

#include "client/engine/planned_keys.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

size_t WeightOf(const Share& share, size_t begin, size_t count) {
  return count * share.row_weight + (share.keys != nullptr ? share.keys->Weight(begin, count) : 0);
}

// How many of the share's rows [begin, end) weigh at most `room`.
uint32_t Fitting(const Share& share, size_t begin, size_t end, size_t room) {
  size_t most = std::min(end - begin, room / share.row_weight);
  for (size_t least = share.keys != nullptr ? 0 : most; least < most;) {
    const size_t middle = most - (most - least) / 2;
    if (WeightOf(share, begin, middle) <= room) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return static_cast<uint32_t>(most);
}

}  // namespace

Packer::Packer(std::span<const int> owners)
    : owners_(owners), open_(*std::max_element(owners.begin(), owners.end()) + 1) {}

void Packer::Add(Part part, size_t weight) {
  const int server = owners_[part.shard];
  Open& open = open_[server];
  if (open.message < 0 || open.weight + weight > wire::kMaxMessageWeight ||
      open.segments + part.segments.size() > wire::kMaxSegments ||
      messages_[open.message].parts.size() == wire::kMaxParts) {
    open = {static_cast<ptrdiff_t>(messages_.size())};
    messages_.push_back({.server = server});
  }
  open.weight += weight;
  messages_[open.message].weight = open.weight;
  open.segments += part.segments.size();
  messages_[open.message].parts.push_back(std::move(part));
}

void Part::Fill(v1::Part& message) const {
  message.set_shard(shard);
  message.set_number(number);
  for (size_t i = 0; i < segments.size(); ++i) {
    const Segment& segment = segments[i];
    v1::Segment& added = *message.add_segments();
    added.set_table(segment.share);
    added.set_count(segment.count);
    if (i < keys.size() && keys[i] != nullptr) {
      keys[i]->Fill(segment.begin, segment.count, *added.mutable_keys());
    }
  }
}

std::vector<Message> Split(std::span<const Share> shares, std::span<const int> owners,
                           bool to_every_shard) {
  Packer packer(owners);
  for (int shard = 0; shard < static_cast<int>(owners.size()); ++shard) {
    Part part = {.shard = shard};
    size_t weight = 0;
    for (uint32_t index = 0; index < shares.size(); ++index) {
      const Share& share = shares[index];
      const std::span<const uint32_t> starts =
          share.tail ? share.plan->tail_starts() : share.plan->shard_starts();
      if (starts.empty()) continue;
      if (share.to_every_shard
              ? starts[shard] == starts[shard + 1]
              : shard == 0 && share.always_sent && starts.front() == starts.back()) {
        part.segments.push_back({index, 0, 0});
      }
      for (uint32_t begin = starts[shard]; begin < starts[shard + 1];) {
        const uint32_t count =
            Fitting(share, begin, starts[shard + 1], wire::kMaxPartWeight - weight);
        if (count == 0) {
          const uint32_t next = part.number + 1;
          packer.Add(std::exchange(part, {.shard = shard, .number = next}),
                     std::exchange(weight, 0));
          continue;
        }
        part.segments.push_back({index, begin, count});
        if (share.keys != nullptr) {
          part.keys.resize(part.segments.size());
          part.keys.back() = share.keys;
        }
        weight += WeightOf(share, begin, count);
        begin += count;
      }
    }
    if (!part.segments.empty() || to_every_shard) packer.Add(std::move(part), weight);
  }
  return packer.Take();
}

}  // namespace rowbank::client
