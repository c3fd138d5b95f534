// One request about many shards, sent once to each server that has some of them.
#pragma once

#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "net/channels.h"
#include "proto/frame.h"
#include "rowbank/shard_map.h"

namespace rowbank::net {

// Each copy of the request names its shards, so that every shard is in exactly one of the replies
// that `decode` gets, however the shards move meanwhile.
template <typename Request>
class ShardBroadcast : public Exchange {
 public:
  ShardBroadcast(const Channels& channels, std::span<const int> shards, Request request,
                 Broadcast::Decoder decode)
      : request_(std::move(request)), decode_(std::move(decode)) {
    const std::shared_ptr<const ShardMap> map = channels.map();
    std::map<int, std::vector<int>> by_server;
    for (const int shard : shards) by_server[map->owners[shard]].push_back(shard);
    for (auto& [server, group] : by_server) groups_.push_back(std::move(group));
  }

  size_t size() const override { return groups_.size(); }
  int DestinationOf(size_t index) const override { return groups_[index].front(); }
  void Unpack(size_t index) override {
    for (; groups_[index].size() > 1; groups_[index].pop_back()) {
      groups_.push_back({groups_[index].back()});
    }
  }
  grpc::ByteBuffer Encode(size_t index) override {
    request_.mutable_shards()->Assign(groups_[index].begin(), groups_[index].end());
    return wire::Encode(request_);
  }
  absl::Status Decode(size_t index, const grpc::ByteBuffer& reply) override {
    return decode_(index, reply);
  }

 private:
  Request request_;
  Broadcast::Decoder decode_;
  std::vector<std::vector<int>> groups_;
};

inline std::vector<int> AllShards(const Channels& channels) {
  std::vector<int> shards(channels.size());
  std::iota(shards.begin(), shards.end(), 0);
  return shards;
}

}  // namespace rowbank::net
