#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/row_codec.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "proto/inspection_protocol.h"
#include "server/node/inspection.h"
#include "server/rows/expiry.h"
#include "server/rows/norm.h"
#include "server/shard/walk.h"

namespace rowbank::server {
namespace {

using storage::Kind;
using storage::WalkedValue;

// Makes the reply of the values that a walk visits.
class WalkReply {
 public:
  WalkReply(Shard& shard, const ShardTable& table, const v1::WalkShardRequest& request)
      : store_(shard.store()),
        table_(table),
        expiry_(table, table.Time(shard.moment())),
        wall_times_(table, shard.moment()),
        codec_(table.spec),
        values_(table.spec.pattern ? kChunkBytes / sizeof(float) : table.spec.dim),
        tally_(request.top()) {}

  void operator()(const WalkedValue& value) {
    ++rows_;
    if (status_.ok()) status_ = table_.spec.pattern ? AddSparse(value) : AddDense(value);
  }

  absl::StatusOr<v1::WalkShardResponse> Finish(std::optional<int64_t> next_id) {
    RB_RETURN_IF_ERROR(table_.CheckNotDropped());
    RB_RETURN_IF_ERROR(status_);
    v1::WalkShardResponse reply;
    if (next_id) reply.set_next_id(*next_id);
    reply.set_rows(rows_);
    *reply.mutable_tally() = tally_.Take();
    return reply;
  }

 private:
  absl::Status AddDense(const WalkedValue& row) {
    if (row.size != table_.layout.stored_bytes()) return DamagedRowError(table_, row.id);
    const char* const bytes = &row.head.front();
    const RowHeader header = Expiry::HeaderOf(bytes);
    if (expiry_.Covers(header)) return absl::OkStatus();
    codec_.DecodeValues(bytes, values_.data());
    const double norm = Norm(values_);
    if (!std::isfinite(norm)) return DamagedRowError(table_, row.id);
    tally_.Add(row.id, row.size, norm, wall_times_.Convert(header));
    return absl::OkStatus();
  }

  // `columns` is the first chunk of the row's. Its values are read a chunk at a time.
  absl::Status AddSparse(const WalkedValue& columns) {
    uint32_t length = 0;
    columns.head.copy(reinterpret_cast<char*>(&length), sizeof(length));
    const size_t row_bytes = SparseLayout(table_.spec.optimizer).RowBytes(length);
    const size_t end = sizeof(RowHeader) + length * sizeof(float);
    RowHeader header;
    double squares = 0;
    storage::Key key = {table_.generation, Kind::kSparseRow, columns.id};
    for (size_t start = 0; start < end; start += kChunkBytes, ++key.chunk) {
      size_t size = 0;
      RB_RETURN_IF_ERROR(store_.Peek({&key, 1}, [&](size_t, std::optional<std::string_view> chunk) {
        if (chunk) size = chunk->copy(reinterpret_cast<char*>(values_.data()), kChunkBytes);
      }));
      if (size != std::min(kChunkBytes, row_bytes - start))
        return DamagedRowError(table_, columns.id);
      std::span<const float> values(values_.data(), std::min(size, end - start) / sizeof(float));
      if (start == 0) {
        std::memcpy(static_cast<void*>(&header), values.data(), sizeof(header));
        values = values.subspan(sizeof(header) / sizeof(float));
      }
      squares += DotProduct(values, values);
    }
    if (!std::isfinite(squares)) return DamagedRowError(table_, columns.id);
    tally_.Add(columns.id, row_bytes + SparseLayout::ColumnBytes(length), std::sqrt(squares),
               header);
    return absl::OkStatus();
  }

  const storage::Store& store_;
  const ShardTable& table_;
  const Expiry expiry_;
  const WallTimes wall_times_;
  const RowCodec codec_;
  std::vector<float> values_;
  int64_t rows_ = 0;
  wire::Tally tally_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<v1::WalkShardResponse> WalkShard(Shard& shard, const v1::WalkShardRequest& request,
                                                absl::Duration time_left) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table,
                      shard.catalog().Find(request.table()));
  if (!request.vector().empty()) {
    return absl::FailedPreconditionError("this client is too old to search here: upgrade it");
  }
  RB_RETURN_IF_ERROR(
      table->Annotate(wire::CheckBetween("top", request.top(), 0, wire::kMaxListedRows)));
  const RowWalk walk = {
      .store = shard.store(),
      .snapshot = nullptr,
      .table = *table,
      .first_id = request.has_first_id() ? std::optional(request.first_id()) : std::nullopt,
      .time_left = time_left};
  return walk.Page([&] { return WalkReply(shard, *table, request); });
}

}  // namespace rowbank::server
