#include "client/split.h"

#include <algorithm>
#include <utility>

#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

Packer::Packer(std::span<const int> owners)
    : owners_(owners), open_(*std::max_element(owners.begin(), owners.end()) + 1) {}

void Packer::Add(Part part, size_t weight) {
  const int server = owners_[part.shard];
  Open& open = open_[server];
  if (open.message < 0 || open.weight + weight > wire::kMaxMessageWeight) {
    open = {static_cast<ptrdiff_t>(messages_.size()), 0};
    messages_.push_back({.server = server});
  }
  open.weight += weight;
  messages_[open.message].parts.push_back(std::move(part));
}

void Part::Fill(v1::Part& message) const {
  message.set_shard(shard);
  message.set_number(number);
  for (const Segment& segment : segments) {
    v1::Segment& added = *message.add_segments();
    added.set_table(segment.share);
    added.set_count(segment.count);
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
      if (shard == 0 && share.always_sent && share.plan->distinct().empty()) {
        part.segments.push_back({index, 0, 0});
      }
      const std::span<const uint32_t> starts = share.plan->shard_starts();
      for (uint32_t begin = starts[shard]; begin < starts[shard + 1];) {
        const auto count = static_cast<uint32_t>(std::min<size_t>(
            starts[shard + 1] - begin, (wire::kMaxPartWeight - weight) / share.row_weight));
        if (count == 0) {
          const uint32_t next = part.number + 1;
          packer.Add(std::exchange(part, {.shard = shard, .number = next}),
                     std::exchange(weight, 0));
          continue;
        }
        part.segments.push_back({index, begin, count});
        weight += count * share.row_weight;
        begin += count;
      }
    }
    if (!part.segments.empty() || to_every_shard) packer.Add(std::move(part), weight);
  }
  return packer.Take();
}

}  // namespace rowbank::client
