#include "server/services/sparse_service.h"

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
#include "proto/sparse_protocol.h"
#include "rowbank/v1/sparse_shards.pb.h"

namespace rowbank::server {
namespace {

// The rows that a request names, part by part.
struct Named {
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
struct Form {
  wire::SparseWeight weight;
  size_t entry_bytes;
  bool takes_long_rows;
};

absl::Status Malformed(const char* why) {
  return absl::InvalidArgumentError(absl::StrFormat("malformed message: %s", why));
}

// Reads the ids and the lengths, and checks that the rest of the payload fits them.
absl::StatusOr<Named> ReadNamed(LocalShards& shards,
                                const google::protobuf::RepeatedPtrField<v1::Part>& parts,
                                const Form& form, wire::PayloadReader& reader) {
  constexpr size_t kRowBytes = sizeof(int64_t) + sizeof(uint32_t);
  size_t rows = 0;
  for (const v1::Part& part : parts) {
    if (part.segments_size() != 1) return Malformed("a part must have one segment");
    rows += part.segments(0).count();
  }
  if (rows * kRowBytes > reader.remaining()) return Malformed("its payload has too few ids");
  Named named = {.memory = reader.ReadBuffer(rows * kRowBytes)};
  std::span<const int64_t> ids = named.memory.As<const int64_t>().first(rows);
  std::span<const uint32_t> lengths = named.memory.As<const uint32_t>().subspan(2 * rows);
  const bool is_long = !lengths.empty() && std::ranges::max(lengths) > wire::kMaxShortRow;
  if (is_long && (!form.takes_long_rows || rows > 1 || lengths[0] > kMaxRowEntries)) {
    return Malformed("a row is too long for it");
  }
  for (const v1::Part& part : parts) {
    const size_t count = part.segments(0).count();
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards.Find(part.shard()));
    const SparseRows own = {ids.first(count), lengths.first(count)};
    const size_t entries = std::accumulate(own.lengths.begin(), own.lengths.end(), size_t{0});
    if (!is_long && form.weight.Of(count, entries) > wire::kMaxPartWeight) {
      return wire::TooHeavyError("part", wire::kMaxPartWeight);
    }
    named.parts.push_back({shard, own, named.entries, entries});
    named.entries += entries;
    ids = ids.subspan(count);
    lengths = lengths.subspan(count);
  }
  if (!is_long && form.weight.Of(rows, named.entries) > wire::kMaxMessageWeight) {
    return wire::TooHeavyError("message", wire::kMaxMessageWeight);
  }
  if (reader.remaining() != named.entries * form.entry_bytes) {
    return Malformed("its payload does not fit the lengths of its rows");
  }
  return named;
}

}  // namespace

absl::Status SparseService::CheckRowFits(const v1::TableRef& table, size_t length) const {
  if (length <= max_row_entries_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "table %s: a row has %d entries, and the limit at this --memory is %d. It needs %s",
      Quoted(table.name()), length, max_row_entries_, FormatBytes((length / 1024 + 1) << 20)));
}

absl::StatusOr<grpc::ByteBuffer> SparseService::Read(const grpc::ByteBuffer& bytes) const {
  wire::PayloadReader reader;
  v1::SparseRowsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(bytes, request));
  RB_RETURN_IF_ERROR(dense_.CheckCluster(request.cluster_id()));
  const Form form = {wire::kSparseReadWeight, 0, takes_long_rows_};
  RB_ASSIGN_OR_RETURN(const Named named, ReadNamed(shards_, request.parts(), form, reader));
  const Buffer out(named.entries * sizeof(float));
  for (const Named::Part& part : named.parts) {
    RB_RETURN_IF_ERROR(part.shard->ReadEntries(request.table(), request.field(), part.rows,
                                               out.data() + part.start * sizeof(float)));
    if (request.field() == v1::ENTRY_FIELD_VALUES) {
      dense_.meters().NoteRowsRead(request.table().generation(), part.rows.ids.size());
    }
  }
  const wire::Piece piece = {out.owner(), out.As<std::byte>()};
  return wire::Encode(v1::ReadPartsResponse(), {&piece, 1});
}

absl::StatusOr<grpc::ByteBuffer> SparseService::Write(grpc::ByteBuffer bytes) const {
  v1::WritePartsRequest request;
  Named named;
  Buffer values;
  {
    wire::PayloadReader reader;
    RB_RETURN_IF_ERROR(reader.Open(bytes, request));
    RB_RETURN_IF_ERROR(dense_.CheckCluster(request.cluster_id()));
    RB_RETURN_IF_ERROR(wire::CheckTableCount(request.tables_size()));
    const Form form = {wire::kSparseWriteWeight, sizeof(float), takes_long_rows_};
    RB_ASSIGN_OR_RETURN(named, ReadNamed(shards_, request.parts(), form, reader));
    values = reader.ReadAll();
    bytes.Clear();
  }
  v1::WritePartsResponse reply;
  for (const v1::Part& part : request.parts()) {
    const uint32_t table = part.segments(0).table();
    if (table >= request.tables_size()) return Malformed("a segment names no table of it");
    // Only a long row, which comes alone, can have so many.
    RB_RETURN_IF_ERROR(CheckRowFits(request.tables(static_cast<int>(table)).table(),
                                    named.parts[reply.parts_size()].entries));
    reply.add_parts();
  }

  const auto write = [&](size_t i) {
    const Named::Part& part = named.parts[i];
    const int index = static_cast<int>(i);
    const PartData data = {.ids = part.rows.ids,
                           .values = values.As<const float>().subspan(part.start, part.entries),
                           .lengths = part.rows.lengths};
    *reply.mutable_parts(index) = part.shard->Write(request, request.parts(index), data);
    if (reply.parts(index).code() == 0) {
      dense_.meters().SampleGradients(request, request.parts(index), data);
    }
    return absl::OkStatus();
  };
  if (dense_.writes_wait()) {
    RB_RETURN_IF_ERROR(shards_.InParallel(named.parts.size(), write));
  } else {
    for (size_t i = 0; i < named.parts.size(); ++i) RB_RETURN_IF_ERROR(write(i));
  }
  dense_.meters().NoteWrite(request, reply);
  return wire::Encode(reply);
}

absl::StatusOr<grpc::ByteBuffer> SparseService::ScanPattern(const grpc::ByteBuffer& bytes) const {
  v1::ScanShardRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  RB_RETURN_IF_ERROR(dense_.CheckCluster(request.cluster_id()));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(request.shard()));
  std::optional<int64_t> after_id;
  if (request.has_after_id()) after_id = request.after_id();
  const auto page = std::make_shared<PatternPage>();
  RB_ASSIGN_OR_RETURN(*page, shard->ScanPattern(request.table(), after_id));
  const wire::Piece pieces[] = {{page, std::as_bytes(std::span(page->ids))},
                                {page, std::as_bytes(std::span(page->lengths))}};
  return wire::Encode(v1::ScanShardResponse(), pieces);
}

absl::StatusOr<grpc::ByteBuffer> SparseService::FillDraft(grpc::ByteBuffer bytes) const {
  v1::SparseRowsRequest request;
  Named named;
  Buffer entries;
  {
    wire::PayloadReader reader;
    RB_RETURN_IF_ERROR(reader.Open(bytes, request));
    RB_RETURN_IF_ERROR(dense_.CheckCluster(request.cluster_id()));
    RB_RETURN_IF_ERROR(CheckRowFits(request.table(), request.longest_row()));
    const Form form = {wire::kSparseFillWeight, sizeof(int32_t) + sizeof(float), takes_long_rows_};
    RB_ASSIGN_OR_RETURN(named, ReadNamed(shards_, request.parts(), form, reader));
    entries = reader.ReadAll();
    bytes.Clear();
  }
  for (Named::Part& part : named.parts) {
    RB_RETURN_IF_ERROR(CheckRowFits(request.table(), part.entries));
    part.rows.columns = entries.As<const int32_t>().subspan(part.start, part.entries);
    part.rows.values = entries.As<const float>().subspan(named.entries + part.start, part.entries);
    RB_RETURN_IF_ERROR(part.shard->FillDraft(request.table(), part.rows));
  }
  return wire::Encode(v1::FillDraftResponse());
}

absl::StatusOr<grpc::ByteBuffer> SparseService::Prune(const grpc::ByteBuffer& bytes) const {
  v1::PruneShardRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  RB_RETURN_IF_ERROR(dense_.CheckCluster(request.cluster_id()));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(request.shard()));
  RB_ASSIGN_OR_RETURN(const v1::PruneShardResponse reply, shard->Prune(request));
  return wire::Encode(reply);
}

}  // namespace rowbank::server
