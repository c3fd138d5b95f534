#include "client/prefetch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/split.h"
#include "core/buffer.h"
#include "core/status.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

// A hint is not worth waiting out a server's restart for.
constexpr absl::Duration kTimeout = absl::Seconds(2);

class PrefetchExchange : public Exchange {
 public:
  explicit PrefetchExchange(const ShardMap& map) : map_(map) {
    request_.set_cluster_id(map.cluster_id);
  }

  absl::Status Prepare(std::span<const PrefetchInput> inputs) {
    std::vector<Share> shares;
    for (const PrefetchInput& input : inputs) {
      // The table keeps the plan, which spares the lookup that work too.
      RB_ASSIGN_OR_RETURN(plans_.emplace_back(), input.table->PlanFor(input.ids));
      shares.push_back({plans_.back().get(), wire::kRowOverhead, /*always_sent=*/true});
      input.table->FillRef(*request_.add_tables());
    }
    messages_ = Split(shares, map_.owners);
    return absl::OkStatus();
  }

  size_t size() const override { return messages_.size(); }
  int ServerOf(size_t index) const override { return messages_[index].server; }

  grpc::ByteBuffer Encode(size_t index) override {
    std::vector<wire::Piece> ids;
    request_.clear_parts();
    for (const Part& part : messages_[index].parts) {
      part.Fill(*request_.add_parts());
      for (const auto [share, begin, count] : part.segments) {
        ids.push_back(
            {plans_[share], std::as_bytes(plans_[share]->distinct().subspan(begin, count))});
      }
    }
    return wire::Encode(request_, ids);
  }

  absl::Status Decode(size_t /*index*/, const grpc::ByteBuffer& /*reply*/) override {
    return absl::OkStatus();
  }

 private:
  const ShardMap& map_;
  std::vector<std::shared_ptr<const Plan>> plans_;
  std::vector<Message> messages_;
  v1::ReadPartsRequest request_;
};

absl::Status CheckRange(const PrefetchInput& input) {
  const std::optional<int64_t> rows = input.table->spec().rows;
  if (!rows) return absl::OkStatus();
  const auto outside =
      std::ranges::find_if(input.ids, [&](int64_t id) { return id < 0 || id >= *rows; });
  if (outside == input.ids.end()) return absl::OkStatus();
  return input.table->Named(
      absl::OutOfRangeError(absl::StrFormat("id %d, at position %d, is out of range [0, %d)",
                                            *outside, outside - input.ids.begin(), *rows)));
}

}  // namespace

absl::Status Prefetch(const Cluster& cluster, std::span<const PrefetchInput> inputs,
                      const Patience& patience) {
  PrefetchExchange exchange(cluster.map());
  RB_RETURN_IF_ERROR(exchange.Prepare(inputs));
  return Prefixed("prefetch", cluster.channels().Run(wire::kPrefetchParts, exchange, patience));
}

absl::Status PrefetchQueue::Add(std::span<const PrefetchInput> inputs) {
  RB_RETURN_IF_ERROR(CheckNotForked());
  RB_RETURN_IF_ERROR(wire::CheckTableCount(inputs.size()));
  size_t count = 0;
  for (const PrefetchInput& input : inputs) {
    RB_RETURN_IF_ERROR(CheckRange(input));
    count += input.ids.size();
  }
  if (count == 0) return absl::OkStatus();

  const Buffer ids(count * sizeof(int64_t));
  std::vector<PrefetchInput> copies(inputs.begin(), inputs.end());
  int64_t* next = ids.As<int64_t>().data();
  for (PrefetchInput& copy : copies) {
    int64_t* const end = std::ranges::copy(copy.ids, next).out;
    copy.ids = {std::exchange(next, end), end};
  }
  const size_t bytes = ids.size() + copies.size() * sizeof(PrefetchInput);
  queue_.Add(bytes, [this, ids, copies = std::move(copies)](const std::atomic<bool>& stop) {
    // The lookup will meet the same error, and has someone to tell.
    Prefetch(cluster_, copies, {kTimeout, [&stop] { return stop.load(); }}).IgnoreError();
  });
  return absl::OkStatus();
}

}  // namespace rowbank::client
