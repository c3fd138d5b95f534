// The gateway's service of changes.proto.
#include <memory>
#include <span>

#include "client/ops/change_stream.h"
#include "rowbank/v1/changes.pb.h"
#include "server/gateway/gateway.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {
namespace {

// So that a stream takes about as much memory as a scan, and a reply suits any gRPC client.
constexpr client::StreamLimits kLimits = {.shards_at_once = 1, .ids_remembered = 57'000};

void GiveKeys(const Keys& keys, google::protobuf::RepeatedPtrField<std::string>& listed) {
  for (size_t i = 0; i < keys.size(); ++i) listed.Add(std::string(keys[i]));
}

absl::Status ReadChanges(GatewayCall& call, v1::ReadChangesRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      call.cluster().FindTable(request.table(), call.context()));
  RB_ASSIGN_OR_RETURN(
      const std::unique_ptr<client::ChangeStream> stream,
      client::ChangeStream::Open(call.cluster(), found.table, request.since(), kLimits));
  const bool as_bytes = request.as_bytes();
  for (bool caught_up = false; !caught_up;) {
    v1::ReadChangesResponse reply;
    {
      RB_ASSIGN_OR_RETURN(const ChangeBatch batch, stream->Next(call.context()));
      caught_up = batch.caught_up;
      reply.set_dim(found.table->dim());
      GiveTensor<int64_t>(batch.ids, as_bytes, *reply.mutable_ids(), *reply.mutable_ids_bytes());
      GiveTensor<float>(batch.values, as_bytes, *reply.mutable_values(),
                        *reply.mutable_values_bytes());
      GiveTensor<int64_t>(batch.deleted, as_bytes, *reply.mutable_deleted(),
                          *reply.mutable_deleted_bytes());
      GiveKeys(batch.keys, *reply.mutable_keys());
      GiveKeys(batch.deleted_keys, *reply.mutable_deleted_keys());
      reply.set_cursor(batch.cursor);
    }
    RB_RETURN_IF_ERROR(call.Send(wire::Encode(reply)));
  }
  return absl::OkStatus();
}

}  // namespace

void AddChangeMethods(Gateway& gateway) {
  gateway.Add(wire::kReadChanges, gateway.lanes().scan, Role::kRead, ReadChanges);
}

}  // namespace rowbank::server
