#include "server/rpc/server_service.h"

#include "rowbank/v1/server.pb.h"

namespace rowbank::server {

absl::StatusOr<grpc::ByteBuffer> GetStatus(const LocalShards& shards, const Traffic& traffic) {
  v1::ServerStatus reply;
  reply.set_requests(traffic.requests);
  reply.set_bytes_received(traffic.bytes_received);
  reply.set_bytes_sent(traffic.bytes_sent);
  for (Shard* const shard : shards.all()) {
    storage::Store& store = shard->store();
    const storage::StoreStatus status = store.status();
    v1::ShardStatus& out = *reply.add_shards();
    out.set_index(shard->index());
    out.set_checkpoints(status.checkpoints);
    out.set_checkpointing(status.checkpointing);
    out.set_compacting(store.database().IsCompacting());
    out.set_log_bytes(store.log().live_bytes());
    out.set_log_capacity(store.options().log_bytes);
    out.set_cache_bytes(status.cache_bytes);
    out.set_cache_capacity(store.options().cache_bytes);
    out.set_cache_hits(status.cache_hits);
    out.set_cache_misses(status.cache_misses);
    out.set_database_bytes(store.database().LiveBytes());
  }
  return wire::Encode(reply);
}

absl::StatusOr<grpc::ByteBuffer> Checkpoint(LocalShards& shards) {
  RB_RETURN_IF_ERROR(shards.Checkpoint());
  return wire::Encode(v1::CheckpointResponse());
}

}  // namespace rowbank::server
