#include "server/replication/member_channels.h"

#include <vector>

namespace rowbank::server {

absl::Status MemberChannels::Call(uint64_t member, const char* method,
                                  const google::protobuf::MessageLite& request,
                                  google::protobuf::MessageLite& reply,
                                  const net::CallContext& context,
                                  std::span<const wire::Piece> payload) {
  std::shared_ptr<const net::Channels> channels;
  {
    const absl::MutexLock lock(&mutex_);
    const StatePtr state = registry_.state();
    const MemberState* const found = FindMember(*state, member);
    if (found == nullptr) return absl::NotFoundError("it has left the cluster");
    if (found->address_distrusted()) return absl::NotFoundError("it has not joined this cluster");
    // The run of the member that created the cluster is 0 at first, like that of a new entry.
    if (!connections_.contains(member) || connections_[member].run != found->run()) {
      connections_[member] = {
          found->run(), std::make_shared<net::Channels>(std::vector{found->address()}, dialer_)};
      std::erase_if(connections_,
                    [&](const auto& pair) { return !FindMember(*state, pair.first); });
    }
    channels = connections_[member].channels;
  }
  net::Broadcast exchange(
      {0}, wire::Encode(request, payload),
      [&](size_t, const grpc::ByteBuffer& bytes) { return wire::Decode(bytes, reply); });
  return channels->Run(method, exchange, context);
}

}  // namespace rowbank::server
