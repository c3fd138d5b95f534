#include "server/services/replication_service.h"

#include <utility>

#include "core/status.h"
#include "proto/frame.h"
#include "server/replication/replica_manager.h"

namespace rowbank::server {
namespace {

template <typename Request, typename Reply>
absl::StatusOr<grpc::ByteBuffer> Pass(Member& member, const grpc::ByteBuffer& bytes,
                                      absl::StatusOr<Reply> (Replica::*method)(const Request&)) {
  Request request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  RB_ASSIGN_OR_RETURN(Replica* const replica, member.Find(request.copy().shard()));
  RB_ASSIGN_OR_RETURN(const Reply reply, (replica->*method)(request));
  return wire::Encode(reply);
}

}  // namespace

absl::StatusOr<grpc::ByteBuffer> Greet(Member& member, const grpc::ByteBuffer& bytes) {
  return Pass(member, bytes, &Replica::Greet);
}

absl::StatusOr<grpc::ByteBuffer> MirrorSnapshots(Member& member, const grpc::ByteBuffer& bytes) {
  return Pass(member, bytes, &Replica::Mirror);
}

absl::StatusOr<grpc::ByteBuffer> Install(Member& member, const grpc::ByteBuffer& bytes) {
  return Pass(member, bytes, &Replica::Install);
}

absl::StatusOr<grpc::ByteBuffer> Renew(Member& member, const grpc::ByteBuffer& bytes) {
  v1::RenewRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  member.context().registry.AwaitVersion(request.version(), absl::ZeroDuration());
  v1::RenewResponse reply;
  if (request.positions_size() != request.copies_size()) {
    return absl::InvalidArgumentError("malformed message: each copy needs a position");
  }
  for (int i = 0; i < request.copies_size(); ++i) {
    const v1::CopyRef& copy = request.copies(i);
    RB_ASSIGN_OR_RETURN(Replica* const replica, member.Find(copy.shard()));
    reply.add_codes(static_cast<int>(replica->Renew(copy, request.positions(i)).code()));
  }
  return wire::Encode(reply);
}

absl::StatusOr<grpc::ByteBuffer> Append(Member& member, const grpc::ByteBuffer& bytes) {
  wire::PayloadReader reader;
  v1::AppendRequest request;
  RB_RETURN_IF_ERROR(reader.Open(bytes, request));
  RB_ASSIGN_OR_RETURN(Replica* const replica, member.Find(request.copy().shard()));
  RB_ASSIGN_OR_RETURN(const v1::LogPoint reply, replica->Append(request, reader));
  return wire::Encode(reply);
}

absl::StatusOr<grpc::ByteBuffer> Stage(Member& member, const grpc::ByteBuffer& bytes) {
  wire::PayloadReader reader;
  v1::StageRequest request;
  RB_RETURN_IF_ERROR(reader.Open(bytes, request));
  RB_ASSIGN_OR_RETURN(Replica* const replica, member.Find(request.copy().shard()));
  const Buffer piece = reader.ReadAll();
  RB_RETURN_IF_ERROR(replica->Stage(request, {piece.data(), piece.size()}));
  return wire::Encode(v1::StageResponse());
}

absl::StatusOr<grpc::ByteBuffer> DescribeCopies(Member& member, const grpc::ByteBuffer& bytes) {
  v1::DescribeCopiesRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  v1::DescribeCopiesResponse reply;
  reply.set_member(member.context().member);
  for (int shard = 0; shard < member.context().shards.count(); ++shard) {
    RB_ASSIGN_OR_RETURN(const Replica* const replica, member.Find(shard));
    if (!replica->Describe(request, *reply.add_copies())) reply.mutable_copies()->RemoveLast();
  }
  return wire::Encode(reply);
}

}  // namespace rowbank::server
