#include "client/engine/unsynced_points.h"

#include <algorithm>

#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

void UnsyncedPoints::Add(const LogPoint& point) {
  uint64_t& last = positions_[{point.shard, point.term}];
  last = std::max(last, point.position);
}

void UnsyncedPoints::Fill(v1::Part& part) const {
  const int shard = static_cast<int>(part.shard());
  for (auto it = positions_.lower_bound({shard, 0});
       it != positions_.end() && it->first.first == shard; ++it) {
    v1::HistoryPoint& point = *part.add_unsynced();
    point.set_tag(it->first.second);
    point.set_position(it->second);
  }
}

}  // namespace rowbank::client
