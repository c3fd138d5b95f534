#include "server/services/shard_service.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/buffer.h"
#include "core/status.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "proto/rpcs.h"
#include "server/catalog/history.h"
#include "server/node/sweep.h"
#include "server/services/routes.h"
#include "server/shard/read.h"
#include "server/shard/write.h"

namespace rowbank::server {
namespace {

// How many ids and how many floats of rows some segments stand for.
struct Extent {
  size_t ids = 0;
  size_t floats = 0;
};

const v1::TableRef& RefOf(const v1::TableRef& table) { return table; }
const v1::TableRef& RefOf(const v1::TableWrite& table) { return table.table(); }

// The extent of each part, and after them the sum, which is within the limit of a message.
template <typename Request>
absl::StatusOr<std::vector<Extent>> Measure(const Request& request) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.tables_size()));
  std::vector<Extent> extents;
  Extent total;
  size_t of_keys = 0;
  for (const v1::Part& part : request.parts()) {
    Extent& extent = extents.emplace_back();
    for (const v1::Segment& segment : part.segments()) {
      if (segment.table() >= request.tables_size()) {
        return absl::InvalidArgumentError("malformed message: a segment names no table of it");
      }
      const int dim = RefOf(request.tables(static_cast<int>(segment.table()))).dim();
      if (dim < 1 || dim > kMaxDim) {
        return absl::InvalidArgumentError(absl::StrFormat("malformed message: a dim of %d", dim));
      }
      const Extent more = {segment.count(), size_t{segment.count()} * dim};
      extent = {extent.ids + more.ids, extent.floats + more.floats};
      total = {total.ids + more.ids, total.floats + more.floats};
      of_keys += wire::WeightOf(segment.keys());
      if (of_keys + total.ids * wire::kRowOverhead + total.floats * sizeof(float) >
          wire::kMaxMessageWeight) {
        return wire::TooHeavyError("message", wire::kMaxMessageWeight);
      }
    }
  }
  extents.push_back(total);
  return extents;
}

absl::Status CheckPayloadSize(size_t bytes, const Extent& extent, Dtype dtype = Dtype::kFloat32) {
  const size_t expected = extent.ids * sizeof(int64_t) + extent.floats * SizeOf(dtype);
  if (bytes == expected) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "malformed message: its payload has %d bytes, but its segments need %d", bytes, expected));
}

// Writes the payload for one segment to `out`, and returns its size.
absl::StatusOr<size_t> ReadSegment(Services& services, Shard& shard, const v1::TableRef& table,
                                   const v1::Segment& segment, std::span<const int64_t> ids,
                                   char* out) {
  RB_ASSIGN_OR_RETURN(const Dtype dtype, wire::FromProto(table.read_as()));
  if (segment.has_changed_since()) {
    if (table.snapshot() == 0) return LookupChangedRows(shard, table, ids, out, dtype, segment);
    return absl::InvalidArgumentError("malformed message: a snapshot's rows have no version");
  }
  RB_RETURN_IF_ERROR(services.snapshot_host.Read(shard, table, [&](ShardSnapshot* snapshot) {
    return LookupRows(shard, table, ids, out, dtype, segment, snapshot);
  }));
  return PaddedBytes(dtype, ids.size() * table.dim());
}

absl::StatusOr<grpc::ByteBuffer> ReadParts(Services& services, Call& call) {
  wire::PayloadReader reader;
  v1::ReadPartsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_ASSIGN_OR_RETURN(const std::vector<Extent> extents, Measure(request));
  const Extent& total = extents.back();
  RB_RETURN_IF_ERROR(CheckPayloadSize(reader.remaining(), {.ids = total.ids}));
  SharedRegions::Slot slot;
  Buffer rows;
  if (request.has_reply_slot()) {
    RB_ASSIGN_OR_RETURN(slot, services.shared_regions.Find(request.reply_slot()));
  } else {
    // The bits of changed rows take at most 8 bytes for each.
    rows = Buffer(total.floats * sizeof(float) + total.ids * 8);
  }
  char* const start = request.has_reply_slot() ? slot.bytes.data() : rows.data();

  v1::ReadPartsResponse reply;
  services.shard_service.meters().NoteLookup(request, reply);
  const Buffer payload = reader.ReadAll();
  std::span<const int64_t> ids = payload.As<int64_t>();
  size_t bytes = 0;
  for (const v1::Part& part : request.parts()) {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(part.shard()));
    const absl::Status has_all = shard->journal().CheckHas(part.unsynced());
    reply.set_lost_writes(wire::IsLostWrites(has_all));
    if (reply.lost_writes()) return wire::Encode(reply);
    RB_RETURN_IF_ERROR(has_all);
    for (const v1::Segment& segment : part.segments()) {
      const v1::TableRef& table = request.tables(static_cast<int>(segment.table()));
      if (request.ahead()) {
        RB_ASSIGN_OR_RETURN(*reply.add_versions(), VersionOfRows(*shard, table));
      }
      if (segment.has_changed_since()) reply.set_only_changed(true);
      RB_ASSIGN_OR_RETURN(
          const size_t more,
          ReadSegment(services, *shard, table, segment, ids.first(segment.count()), start + bytes));
      ids = ids.subspan(segment.count());
      bytes += more;
    }
  }
  if (request.has_reply_slot()) {
    reply.set_shared_bytes(bytes);
    return wire::Encode(reply);
  }
  const wire::Piece piece = {rows.owner(), rows.As<std::byte>().first(bytes)};
  return wire::Encode(reply, {&piece, 1});
}

absl::StatusOr<grpc::ByteBuffer> PrefetchParts(Services& services, Call& call) {
  wire::PayloadReader reader;
  v1::ReadPartsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.tables_size()));
  if (reader.remaining() / sizeof(int64_t) * wire::kRowOverhead > wire::kMaxMessageWeight) {
    return wire::TooHeavyError("message", wire::kMaxMessageWeight);
  }
  const auto malformed = [] {
    return absl::InvalidArgumentError(
        "malformed message: its segments do not fit its tables and its payload");
  };
  for (const v1::Part& part : request.parts()) {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(part.shard()));
    for (const v1::Segment& segment : part.segments()) {
      const size_t size = segment.count() * sizeof(int64_t);
      if (segment.table() >= request.tables_size() || size > reader.remaining()) return malformed();
      std::vector<int64_t> ids(segment.count());
      reader.Read(ids.data(), size);
      const v1::TableRef& table = request.tables(static_cast<int>(segment.table()));
      RB_RETURN_IF_ERROR(services.prefetcher.Add(shard, table, std::move(ids)));
    }
  }
  if (reader.remaining() > 0) return malformed();
  return wire::Encode(v1::PrefetchResponse());
}

absl::StatusOr<grpc::ByteBuffer> WriteParts(Services& services, Call& call) {
  wire::PayloadReader reader;
  v1::WritePartsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_ASSIGN_OR_RETURN(std::vector<Extent> extents, Measure(request));
  if (request.kind() == v1::WRITE_KIND_DELETE) {
    for (Extent& extent : extents) extent.floats = 0;
  }
  RB_ASSIGN_OR_RETURN(const Dtype dtype, wire::FromProto(request.dtype()));
  // The reader copies each byte once, and only the copy is checked and applied.
  SharedRegions::Slot slot;
  if (request.has_payload_slot()) {
    RB_ASSIGN_OR_RETURN(slot, services.shared_regions.Find(request.payload_slot()));
    reader.Borrow(slot.bytes.first(request.payload_slot().bytes()));
  }
  RB_RETURN_IF_ERROR(CheckPayloadSize(reader.remaining(), extents.back(), dtype));
  ShardList shards;
  std::vector<Buffer> ids;
  for (const v1::Part& part : request.parts()) {
    RB_ASSIGN_OR_RETURN(shards.emplace_back(), services.shards.Find(part.shard()));
    ids.push_back(reader.ReadBuffer(extents[ids.size()].ids * sizeof(int64_t)));
  }
  return services.shard_service.Dispatch(request, [&](int i) {
    const Buffer values(extents[i].floats * sizeof(float));
    reader.ReadValues(dtype, values.As<float>());
    return DecodedPart{*shards[i], {ids[i].As<int64_t>(), values.As<float>()}, values};
  });
}

absl::StatusOr<v1::SyncWritesResponse> SyncWrites(Services& services,
                                                  const v1::SyncWritesRequest& request,
                                                  Call& /*call*/) {
  if (request.parts_size() > services.shards.count()) {
    return absl::InvalidArgumentError("malformed message: it must name its shards once each");
  }
  v1::SyncWritesResponse reply;
  ShardList shards;
  for (const v1::Part& part : request.parts()) {
    RB_ASSIGN_OR_RETURN(shards.emplace_back(), services.shards.Find(part.shard()));
    RB_ASSIGN_OR_RETURN(const v1::History history, ReadHistory(shards.back()->store()));
    for (const v1::HistoryPoint& point : part.unsynced()) {
      reply.add_kept_positions(KeptPosition(history, point));
    }
  }
  RB_RETURN_IF_ERROR(services.shards.InParallel(
      shards.size(), [&](size_t i) { return shards[i]->journal().Sync(); }));
  return reply;
}

absl::StatusOr<v1::ShareMemoryResponse> ShareMemory(Services& services,
                                                    const v1::ShareMemoryRequest& request,
                                                    Call& /*call*/) {
  // To have none for this client is no error, of the kind that an operator would be alerted to.
  v1::ShareMemoryResponse reply;
  reply.set_region(services.shared_regions.Add(request.socket()).value_or(0));
  return reply;
}

absl::StatusOr<grpc::ByteBuffer> ScanShard(Services& services, Call& call) {
  v1::ScanShardRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
  const auto page = std::make_shared<ScanPage>();
  const auto after_id = request.has_after_id() ? std::optional(request.after_id()) : std::nullopt;
  const auto scan = [&](ShardSnapshot* snapshot) {
    RB_ASSIGN_OR_RETURN(
        *page, ScanStoredRows(*shard, request.table(), after_id, request.as_stored(), snapshot));
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(services.snapshot_host.Read(*shard, request.table(), scan));
  const wire::Piece pieces[] = {{page, std::as_bytes(std::span(page->ids))},
                                {page, std::as_bytes(std::span(page->values))}};
  v1::ScanShardResponse reply;
  if (page->keys.sizes_size() > 0) reply.mutable_keys()->Swap(&page->keys);
  return wire::Encode(reply, pieces);
}

absl::StatusOr<v1::SweepShardResponse> SweepShard(Services& services,
                                                  const v1::SweepShardRequest& request,
                                                  Call& /*call*/) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
  RB_ASSIGN_OR_RETURN(const auto table, shard->catalog().Find(request.table()));
  RB_ASSIGN_OR_RETURN(
      const SweptPage page,
      SweepPage(*shard, *table,
                request.has_first_id() ? std::optional(request.first_id()) : std::nullopt));
  v1::SweepShardResponse reply;
  reply.set_rows_removed(page.removed);
  if (page.next_id) reply.set_next_id(*page.next_id);
  return reply;
}

absl::StatusOr<v1::CountRowsResponse> CountRows(Services& services,
                                                const v1::CountRowsRequest& request,
                                                Call& /*call*/) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.generations_size()));
  RB_ASSIGN_OR_RETURN(const ShardList shards, services.shards.Select(request.shards()));
  v1::CountRowsResponse reply;
  for (const uint32_t generation : request.generations()) {
    v1::CountRowsResponse::Counts& counts = *reply.add_tables();
    for (const std::shared_ptr<Shard>& shard : shards) {
      if (const std::shared_ptr<ShardTable> table =
              shard->catalog().Find(request.namespace_(), generation)) {
        counts.set_rows_stored(counts.rows_stored() + table->rows_stored);
        counts.set_step(std::max(counts.step(), table->step.load()));
        counts.set_marked(counts.marked() || table->marked);
      }
    }
  }
  return reply;
}

}  // namespace

ShardService::ShardService(LocalShards& shards, uint64_t cluster_id, bool sync)
    : shards_(shards),
      cluster_id_(cluster_id),
      writes_wait_(sync || !shards.is_fixed()),
      meters_([&shards](uint32_t generation) {
        const ShardList served = shards.AllServed();
        return served.empty() ? nullptr : served.front()->catalog().Find(generation);
      }) {}

absl::Status ShardService::CheckCluster(uint64_t cluster_id) const {
  if (cluster_id == cluster_id_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "it belongs to another cluster than the one that this connection was made to: it must have "
      "started on a blank or a different data directory");
}

absl::StatusOr<grpc::ByteBuffer> ShardService::Dispatch(
    const v1::WritePartsRequest& request, absl::FunctionRef<DecodedPart(int)> decode) const {
  v1::WritePartsResponse reply;
  for (int i = 0; i < request.parts_size(); ++i) reply.add_parts();
  const auto write = [&](int i, const DecodedPart& part) {
    *reply.mutable_parts(i) = WritePart(part.shard, request, request.parts(i), part.data);
    if (reply.parts(i).code() == 0) meters_.SampleGradients(request, request.parts(i), part.data);
  };
  if (writes_wait_ && !(request.sync_later() && shards_.is_fixed())) {
    // Other messages keep the cores busy, but the parts of this one should wait side by side.
    std::vector<DecodedPart> parts;
    parts.reserve(request.parts_size());
    for (int i = 0; i < request.parts_size(); ++i) parts.push_back(decode(i));
    RB_RETURN_IF_ERROR(shards_.InParallel(parts.size(), [&](size_t i) {
      write(static_cast<int>(i), parts[i]);
      return absl::OkStatus();
    }));
  } else {
    // One part at a time, so that its values are still in the CPU's cache when they are used.
    for (int i = 0; i < request.parts_size(); ++i) write(i, decode(i));
  }
  meters_.NoteWrite(request, reply);
  return wire::Encode(reply);
}

void AddShardMethods(Routes& routes) {
  const Lanes& lanes = routes.lanes();
  routes.AddOnShards(wire::kReadParts, lanes.shard, Role::kRead, ReadParts);
  routes.Add(wire::kPrefetchParts, lanes.shard, Role::kRead, PrefetchParts);
  routes.AddOnShards(wire::kWriteParts, lanes.shard, Role::kTrain, WriteParts);
  routes.AddOnShards(wire::kSyncWrites, lanes.sync, Role::kTrain, SyncWrites);
  routes.Add(wire::kShareMemory, lanes.quick, Role::kRead, ShareMemory);
  routes.AddOnShards(wire::kScanShard, lanes.shard, Role::kRead, ScanShard);
  routes.AddOnShards(wire::kSweepShard, lanes.page, Role::kOwner, SweepShard);
  routes.AddOnShards(wire::kCountRows, lanes.quick, Role::kRead, CountRows);
}

}  // namespace rowbank::server
