#include "server/services/routes.h"

#include <cstdint>
#include <utility>

namespace rowbank::server {

Routes::Routes(MethodTable& methods, Membership& membership) : methods_(methods) {
  // Peers meet before any of them serves.
  methods.AddDuringStart(wire::kMeet, lanes().quick, Role::kServer,
                         HandlerOf(wire::kMeet, [&](auto&, Call&) { return membership.Meet(); }));
  AddShardMethods(*this);
  AddSparseMethods(*this);
  AddVerifyMethods(*this);
  AddNodeMethods(*this);
  AddCoordinatorMethods(*this);
  AddClusterMethods(*this);
  AddServerMethods(*this);
}

void Routes::StartServing(Services& services) {
  services_ = &services;
  methods_.StartServing();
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
