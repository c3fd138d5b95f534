#include "client/engine/prefetch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "client/engine/read_exchange.h"
#include "core/buffer.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::client {
namespace {

// A hint is not worth waiting out a server's restart for.
constexpr absl::Duration kPrefetchTimeout = absl::Seconds(2);

class PrefetchExchange : public ReadExchange {
 public:
  using ReadExchange::ReadExchange;

  absl::Status Decode(size_t /*index*/, const grpc::ByteBuffer& /*reply*/) override {
    return absl::OkStatus();
  }
};

}  // namespace

absl::Status Prefetch(const Cluster& cluster, std::span<const PrefetchInput> inputs,
                      const net::CallContext& context) {
  PrefetchExchange exchange(cluster.latest_map());
  for (const PrefetchInput& input : inputs) {
    // The table keeps the plan, which spares the lookup that work too.
    RB_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, input.table->PlanFor(input.ids));
    exchange.Add(*input.table, std::move(plan), wire::kRowOverhead);
  }
  exchange.Pack();
  return Prefixed("prefetch", cluster.channels().Run(wire::kPrefetchParts, exchange, context));
}

absl::Status PrefetchQueue::Add(std::span<const PrefetchInput> inputs) {
  RB_RETURN_IF_ERROR(net::CheckNotForked());
  RB_RETURN_IF_ERROR(wire::CheckTableCount(inputs.size()));
  size_t count = 0;
  for (const PrefetchInput& input : inputs) {
    RB_RETURN_IF_ERROR(Plan::CheckIds(input.table->spec(), input.ids));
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
    Prefetch(cluster_, copies, {kPrefetchTimeout, [&stop] { return stop.load(); }}).IgnoreError();
  });
  return absl::OkStatus();
}

}  // namespace rowbank::client
