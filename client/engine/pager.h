// Going through all shards a page at a time, with a few pages in flight.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/engine/cluster.h"
#include "core/status.h"
#include "proto/frame.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

inline size_t PagesAtOnce(const Cluster& cluster) {
  return std::clamp<size_t>(4 * cluster.latest_map()->servers.size(), 8, 32);
}

// Sends each request to the server of its shard(), and hands each reply to `take` with its index.
template <typename Reply, typename Request>
absl::Status SendToShards(const Cluster& cluster, const char* method, std::span<Request> requests,
                          absl::FunctionRef<absl::Status(size_t, Reply&)> take,
                          const net::CallContext& context) {
  using Take = decltype(take);
  struct Each : net::Exchange {
    Each(std::span<Request> requests, Take take) : requests(requests), take(take) {}
    size_t size() const override { return requests.size(); }
    int DestinationOf(size_t i) const override { return static_cast<int>(requests[i].shard()); }
    grpc::ByteBuffer Encode(size_t i) override { return wire::Encode(requests[i]); }
    absl::Status Decode(size_t i, const grpc::ByteBuffer& bytes) override {
      Reply reply;
      RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
      if (taken.ok()) taken = take(i, reply);
      return absl::OkStatus();
    }

    const std::span<Request> requests;
    const Take take;
    absl::Status taken;  // Kept apart, as its error is no server's.
  } each(requests, take);
  if (context.interrupted && context.interrupted()) return absl::CancelledError("interrupted");
  RB_RETURN_IF_ERROR(cluster.channels().Run(method, each, context));
  return each.taken;
}

// Sends a copy of `first` to each shard. `take` gets each reply, moves its request on to the next
// page, and returns whether there is one.
template <typename Reply, typename Request, typename Take>
absl::Status WalkShards(const Cluster& cluster, const char* method, Request first, Take take,
                        const net::CallContext& context) {
  first.set_cluster_id(cluster.map().cluster_id);
  std::vector<Request> active;
  for (size_t shard = 0; shard < cluster.map().owners.size() || !active.empty();) {
    while (shard < cluster.map().owners.size() && active.size() < PagesAtOnce(cluster)) {
      active.emplace_back(first).set_shard(shard++);
    }
    std::vector<Request> next;
    const auto advance = [&](size_t i, Reply& reply) {
      Request request = active[i];
      RB_ASSIGN_OR_RETURN(const bool more, take(request, reply));
      if (more) next.push_back(std::move(request));
      return absl::OkStatus();
    };
    RB_RETURN_IF_ERROR(SendToShards<Reply>(cluster, method, std::span(active), advance, context));
    active = std::move(next);
  }
  return absl::OkStatus();
}

// Tells a ProgressCallback, which may be empty, of the rows done.
class RowsDone {
 public:
  RowsDone(ProgressCallback callback, int64_t total)
      : callback_(std::move(callback)), total_(total) {
    Add(0);
  }

  void Add(int64_t rows) {
    done_ += rows;
    if (callback_) callback_(std::min(done_, total_), total_);
  }

 private:
  const ProgressCallback callback_;
  const int64_t total_;
  int64_t done_ = 0;
};

}  // namespace rowbank::client
