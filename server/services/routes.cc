#include "server/services/routes.h"

#include <cstdint>
#include <utility>

namespace rowbank::server {

Services::Services(Membership& membership, const ServerOptions& options, const MemoryPlan& memory)
    : shards(membership.shards()),
      max_row_entries(memory.max_row_entries),
      shard_service(shards, membership.cluster_id(), options.sync),
      verify_service(shards.directory().path(), shards),
      prefetcher(memory.prefetch_queue),
      snapshot_host(shards),
      coordinator(shards, membership.peers(), snapshot_host, membership.cluster_id()) {}

Routes::Routes(MethodTable& methods) : methods_(methods) {
  AddShardMethods(*this);
  AddSparseMethods(*this);
  AddVerifyMethods(*this);
  AddNodeMethods(*this);
  AddCoordinatorMethods(*this);
}

Handler Routes::UnlessWithdrawn(Handler handler) {
  return [this, handler = std::move(handler)](Call& call) {
    const uint64_t withdrawals = services_->shards.withdrawals();
    absl::StatusOr<grpc::ByteBuffer> reply = handler(call);
    if (services_->shards.withdrawals() != withdrawals) {
      reply = absl::UnavailableError("it has lost a shard during the call");
    }
    return reply;
  };
}

}  // namespace rowbank::server
