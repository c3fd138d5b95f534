// Reading the shards of a cluster a page at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "core/status.h"
#include "proto/frame.h"
#include "proto/rpcs.h"

namespace rowbank::client {

// The number of requests in flight that keeps every server busy.
inline size_t PagesAtOnce(const Cluster& cluster) {
  return std::clamp<size_t>(4 * cluster.latest_map()->servers.size(), 8, 32);
}

// Sends each request to the server of its shard(), all at the same time. For each reply it calls
// `absl::Status take(size_t index, Reply&)` on the calling thread.
template <typename Request, typename Reply, typename Take>
absl::Status SendToShards(const Cluster& cluster, wire::Rpc<Request, Reply> method,
                          const std::vector<Request>& requests, const Take& take,
                          const net::CallContext& context) {
  struct Each : net::Exchange {
    Each(const std::vector<Request>& requests, const Take& take) : requests(requests), take(take) {}
    size_t size() const override { return requests.size(); }
    int DestinationOf(size_t i) const override { return static_cast<int>(requests[i].shard()); }
    grpc::ByteBuffer Encode(size_t i) override { return wire::Encode(requests[i]); }
    absl::Status Decode(size_t i, const grpc::ByteBuffer& bytes) override {
      Reply reply;
      RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
      if (taken.ok()) taken = take(i, reply);
      return absl::OkStatus();
    }

    const std::vector<Request>& requests;
    const Take& take;
    absl::Status taken;  // Not returned from Decode, which would blame a server for the error.
  } each(requests, take);
  if (context.IsInterrupted()) return absl::CancelledError("interrupted");
  RB_RETURN_IF_ERROR(cluster.channels().Run(method, each, context));
  return each.taken;
}

// Calls a paged method on the shards, and remembers how far each shard has been read. Every shard
// starts with a copy of one request. After an error the pager cannot be used again.
//
// One thread may use it at a time. The cluster must outlive it.
template <typename Request, typename Reply>
class ShardPager {
 public:
  // Receives a page and the request that it answers. If the shard has another page, it changes the
  // request to ask for that page, and returns true.
  using Take = absl::FunctionRef<absl::StatusOr<bool>(Request&, Reply&)>;

  ShardPager(const Cluster& cluster, wire::Rpc<Request, Reply> method, Request first)
      : cluster_(cluster),
        method_(method),
        first_(std::move(first)),
        ended_(cluster.shard_count()) {
    first_.set_cluster_id(cluster.map().cluster_id);
  }
  // Starts from a request that only names the table.
  ShardPager(const Cluster& cluster, wire::Rpc<Request, Reply> method, const RemoteTable& table)
      : ShardPager(cluster, method, Request()) {
    table.FillRef(*first_.mutable_table());
  }

  bool ended(int shard) const { return ended_[shard]; }

  // Fetches the next page of each of `shards`, none of which may have ended.
  absl::Status Fetch(std::span<const int> shards, Take take, const net::CallContext& context) {
    std::vector<Request> requests;
    requests.reserve(shards.size());
    for (const int shard : shards) {
      const auto next = next_.extract(shard);
      requests.emplace_back(next ? next.mapped() : first_).set_shard(shard);
    }
    const auto advance = [&](size_t i, Reply& page) {
      RB_ASSIGN_OR_RETURN(const bool more, take(requests[i], page));
      ended_[shards[i]] = !more;
      if (more) next_.emplace(shards[i], std::move(requests[i]));
      return absl::OkStatus();
    };
    return SendToShards(cluster_, method_, requests, advance, context);
  }

  // Fetches all remaining pages, from `at_once` shards at a time, or by default from PagesAtOnce.
  absl::Status FetchAll(Take take, const net::CallContext& context, size_t at_once = 0) {
    while (true) {
      const size_t limit = at_once > 0 ? at_once : PagesAtOnce(cluster_);
      std::vector<int> shards;
      for (int shard = 0; shard < cluster_.shard_count() && shards.size() < limit; ++shard) {
        if (!ended(shard)) shards.push_back(shard);
      }
      if (shards.empty()) return absl::OkStatus();
      RB_RETURN_IF_ERROR(Fetch(shards, take, context));
    }
  }

 private:
  const Cluster& cluster_;
  const wire::Rpc<Request, Reply> method_;
  Request first_;
  std::vector<bool> ended_;
  std::map<int, Request> next_;  // Only of the shards under way, since a request can be large.
};

// Ends a ShardPager::Take for the methods whose pages give the id at which the next page starts.
template <typename Request, typename Reply>
absl::StatusOr<bool> ContinueAtNextId(Request& request, const Reply& page) {
  request.set_first_id(page.next_id());
  return page.has_next_id();
}

}  // namespace rowbank::client
