// The calls of sparse_shards.proto.
#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/buffer.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "proto/rpcs.h"
#include "proto/sparse_protocol.h"
#include "server/services/routes.h"
#include "server/shard/prune.h"
#include "server/shard/read.h"
#include "server/shard/staged_writes.h"

namespace rowbank::server {
namespace {

// The rows that a request names, part by part.
struct RequestedRows {
  struct Part {
    std::shared_ptr<Shard> shard;
    SparseRows rows;
    size_t start;  // Among the entries of the request.
    size_t entries;
  };

  Buffer memory;
  std::vector<Part> parts;
  size_t entries = 0;
};

// What a method allows, and how many bytes of payload it has for each entry.
struct PayloadFormat {
  wire::SparseWeight weight;
  size_t entry_bytes;
  bool takes_long_rows;
};

absl::Status Malformed(const char* why) {
  return absl::InvalidArgumentError(absl::StrFormat("malformed message: %s", why));
}

// Reads the ids and the lengths, and checks that the rest of the payload fits them.
absl::StatusOr<RequestedRows> DecodeRows(LocalShards& shards,
                                         const google::protobuf::RepeatedPtrField<v1::Part>& parts,
                                         const PayloadFormat& format, wire::PayloadReader& reader) {
  constexpr size_t kRowBytes = sizeof(int64_t) + sizeof(uint32_t);
  size_t rows = 0;
  for (const v1::Part& part : parts) {
    if (part.segments_size() != 1) return Malformed("a part must have one segment");
    rows += part.segments(0).count();
  }
  if (rows * kRowBytes > reader.remaining()) return Malformed("its payload has too few ids");
  RequestedRows requested = {.memory = reader.ReadBuffer(rows * kRowBytes)};
  std::span<const int64_t> ids = requested.memory.As<const int64_t>().first(rows);
  std::span<const uint32_t> lengths = requested.memory.As<const uint32_t>().subspan(2 * rows);
  const bool is_long = !lengths.empty() && std::ranges::max(lengths) > wire::kMaxShortRow;
  if (is_long && (!format.takes_long_rows || rows > 1 || lengths[0] > kMaxRowEntries)) {
    return Malformed("a row is too long for it");
  }
  for (const v1::Part& part : parts) {
    const size_t count = part.segments(0).count();
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards.Find(part.shard()));
    const SparseRows own = {ids.first(count), lengths.first(count)};
    const size_t entries = std::accumulate(own.lengths.begin(), own.lengths.end(), size_t{0});
    if (!is_long && format.weight.Of(count, entries) > wire::kMaxPartWeight) {
      return wire::TooHeavyError("part", wire::kMaxPartWeight);
    }
    requested.parts.push_back({shard, own, requested.entries, entries});
    requested.entries += entries;
    ids = ids.subspan(count);
    lengths = lengths.subspan(count);
  }
  if (!is_long && format.weight.Of(rows, requested.entries) > wire::kMaxMessageWeight) {
    return wire::TooHeavyError("message", wire::kMaxMessageWeight);
  }
  if (reader.remaining() != requested.entries * format.entry_bytes) {
    return Malformed("its payload does not fit the lengths of its rows");
  }
  return requested;
}

absl::Status CheckRowFits(const Services& services, const v1::TableRef& table, size_t length) {
  if (length <= services.max_row_entries) return absl::OkStatus();
  return wire::TooLargeError(absl::StrFormat(
      "table %s: a row has %d entries, and the limit at this --memory is %d. It needs %s",
      Quoted(table.name()), length, services.max_row_entries,
      FormatBytes((length / 1024 + 1) << 20)));
}

// kLongRows says whether the method's lane reserves the memory for a long row.
template <bool kLongRows>
absl::StatusOr<grpc::ByteBuffer> ReadSparseRows(Services& services, Call& call) {
  wire::PayloadReader reader;
  v1::SparseRowsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  const PayloadFormat format = {wire::kSparseReadWeight, 0, kLongRows};
  RB_ASSIGN_OR_RETURN(const RequestedRows requested,
                      DecodeRows(services.shards, request.parts(), format, reader));
  v1::ReadPartsResponse reply;
  for (int i = 0; i < request.parts_size(); ++i) {
    Shard& shard = *requested.parts[i].shard;
    const absl::Status has_all = shard.journal().CheckHas(request.parts(i).unsynced());
    reply.set_lost_writes(wire::IsLostWrites(has_all));
    if (reply.lost_writes()) return wire::Encode(reply);
    RB_RETURN_IF_ERROR(has_all);
  }
  const Buffer out(requested.entries * sizeof(float));
  for (const RequestedRows::Part& part : requested.parts) {
    const auto read = [&](ShardSnapshot* snapshot) {
      return LookupEntries(*part.shard, request.table(), request.field(), part.rows,
                           out.data() + part.start * sizeof(float), snapshot);
    };
    RB_RETURN_IF_ERROR(services.snapshot_host.Read(*part.shard, request.table(), read));
    if (request.field() == v1::ENTRY_FIELD_VALUES) {
      services.shard_service.meters().NoteRowsRead(request.table().generation(),
                                                   part.rows.ids.size());
    }
  }
  const wire::Piece piece = {out.owner(), out.As<std::byte>()};
  return wire::Encode(reply, {&piece, 1});
}

template <bool kLongRows>
absl::StatusOr<grpc::ByteBuffer> WriteSparseRows(Services& services, Call& call) {
  wire::PayloadReader reader;
  v1::WritePartsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.tables_size()));
  const PayloadFormat format = {wire::kSparseWriteWeight, sizeof(float), kLongRows};
  RB_ASSIGN_OR_RETURN(const RequestedRows requested,
                      DecodeRows(services.shards, request.parts(), format, reader));
  const Buffer values = reader.ReadAll();
  reader.Clear();  // This frees the message before the write takes memory of its own.
  for (int i = 0; i < request.parts_size(); ++i) {
    const uint32_t table = request.parts(i).segments(0).table();
    if (table >= request.tables_size()) return Malformed("a segment names no table of it");
    // Only a long row, which comes alone, can have too many entries.
    RB_RETURN_IF_ERROR(CheckRowFits(services, request.tables(static_cast<int>(table)).table(),
                                    requested.parts[i].entries));
  }
  return services.shard_service.Dispatch(request, [&](int i) {
    const RequestedRows::Part& part = requested.parts[i];
    const auto own = values.As<const float>().subspan(part.start, part.entries);
    return DecodedPart{*part.shard, {part.rows.ids, own, part.rows.lengths}};
  });
}

absl::StatusOr<grpc::ByteBuffer> ScanSparseRows(Services& services, Call& call) {
  v1::ScanShardRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
  std::optional<int64_t> after_id;
  if (request.has_after_id()) after_id = request.after_id();
  const auto page = std::make_shared<PatternPage>();
  const auto scan = [&](ShardSnapshot* snapshot) {
    RB_ASSIGN_OR_RETURN(*page, ScanPattern(*shard, request.table(), after_id, snapshot));
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(services.snapshot_host.Read(*shard, request.table(), scan));
  const wire::Piece pieces[] = {{page, std::as_bytes(std::span(page->ids))},
                                {page, std::as_bytes(std::span(page->lengths))}};
  return wire::Encode(v1::ScanShardResponse(), pieces);
}

absl::StatusOr<grpc::ByteBuffer> FillStagedTable(Services& services, Call& call) {
  wire::PayloadReader reader;
  v1::SparseRowsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(call.TakeRequest(), request));
  RB_RETURN_IF_ERROR(services.Accept(request, call));
  RB_RETURN_IF_ERROR(CheckRowFits(services, request.table(), request.longest_row()));
  const PayloadFormat format = {wire::kSparseFillWeight, sizeof(int32_t) + sizeof(float), true};
  RB_ASSIGN_OR_RETURN(RequestedRows requested,
                      DecodeRows(services.shards, request.parts(), format, reader));
  const Buffer entries = reader.ReadAll();
  reader.Clear();
  for (RequestedRows::Part& part : requested.parts) {
    RB_RETURN_IF_ERROR(CheckRowFits(services, request.table(), part.entries));
    part.rows.columns = entries.As<const int32_t>().subspan(part.start, part.entries);
    part.rows.values =
        entries.As<const float>().subspan(requested.entries + part.start, part.entries);
    RB_RETURN_IF_ERROR(StageSparseRows(*part.shard, request.table(), part.rows));
  }
  return wire::Encode(v1::FillDraftResponse());
}

absl::StatusOr<v1::PruneShardResponse> RunPrunePass(Services& services,
                                                    const v1::PruneShardRequest& request,
                                                    Call& /*call*/) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
  return PruneShard(*shard, request);
}

}  // namespace

void AddSparseMethods(Routes& routes) {
  const Lanes& lanes = routes.lanes();
  routes.AddOnShards(wire::kReadSparseRows, lanes.shard, Role::kRead, ReadSparseRows<false>);
  routes.AddOnShards(wire::kReadLongRow, lanes.long_read, Role::kRead, ReadSparseRows<true>);
  routes.AddOnShards(wire::kWriteSparseRows, lanes.shard, Role::kTrain, WriteSparseRows<false>);
  routes.AddOnShards(wire::kWriteLongRow, lanes.long_write, Role::kTrain, WriteSparseRows<true>);
  routes.AddOnShards(wire::kScanPattern, lanes.shard, Role::kRead, ScanSparseRows);
  routes.AddOnShards(wire::kFillDraft, lanes.long_write, Role::kTrain, FillStagedTable);
  routes.AddOnShards(wire::kPruneShard, lanes.long_write, Role::kOwner, RunPrunePass);
}

}  // namespace rowbank::server
