#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/row_codec.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "proto/inspection_protocol.h"
#include "server/node/inspection.h"
#include "server/node/norm.h"
#include "server/rows/expiry.h"
#include "storage/walk.h"

namespace rowbank::server {
namespace {

using storage::Kind;
using storage::WalkedValue;

// A walk through the cache cannot be taken up again, so it gets longer than a page of the database.
constexpr absl::Duration kCachedWalkTime = absl::Seconds(3);
constexpr absl::Duration kPageTime = absl::Milliseconds(500);

// Makes the reply of the values that a walk visits.
class WalkReply {
 public:
  WalkReply(Shard& shard, const ShardTable& table, const v1::WalkShardRequest& request)
      : store_(shard.store()),
        table_(table),
        expiry_(table, table.Time(shard.moment())),
        wall_times_(table, shard.moment()),
        codec_(table.spec),
        query_(wire::SpanOf(request.vector())),
        query_norm_(Norm(query_)),
        metric_(request.metric()),
        values_(table.spec.pattern ? kChunkBytes / sizeof(float) : table.spec.dim),
        tally_(request.top()),
        neighbors_(request.top()) {}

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
    neighbors_.MoveTo(*reply.mutable_neighbors());
    return reply;
  }

 private:
  absl::Status Damage(int64_t id) const {
    return table_.Annotate(absl::DataLossError(
        absl::StrFormat("row %d is damaged: its size is wrong, or a value is not finite", id)));
  }

  absl::Status AddDense(const WalkedValue& row) {
    if (row.size != table_.layout.stored_bytes()) return Damage(row.id);
    const char* const bytes = &row.head.front();
    const RowHeader header = Expiry::HeaderOf(bytes);
    if (expiry_.Covers(header)) return absl::OkStatus();
    codec_.DecodeValues(bytes, values_.data());
    const double measure = query_.empty() ? Norm(values_) : Score();
    if (!std::isfinite(measure)) return Damage(row.id);
    if (query_.empty()) {
      tally_.Add(row.id, row.size, measure, wall_times_.Convert(header));
      return absl::OkStatus();
    }
    neighbors_.Offer(measure, row.id, [&] {
      v1::Neighbor neighbor;
      neighbor.set_id(row.id);
      neighbor.set_score(measure);
      return neighbor;
    });
    return absl::OkStatus();
  }

  double Score() const {
    const double dot = DotProduct(query_, values_);
    if (metric_ == v1::METRIC_DOT || dot == 0) return dot;
    return std::clamp(dot / (query_norm_ * Norm(values_)), -1.0, 1.0);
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
      if (size != std::min(kChunkBytes, row_bytes - start)) return Damage(columns.id);
      std::span<const float> values(values_.data(), std::min(size, end - start) / sizeof(float));
      if (start == 0) {
        std::memcpy(static_cast<void*>(&header), values.data(), sizeof(header));
        values = values.subspan(sizeof(header) / sizeof(float));
      }
      squares += DotProduct(values, values);
    }
    if (!std::isfinite(squares)) return Damage(columns.id);
    tally_.Add(columns.id, row_bytes + SparseLayout::ColumnBytes(length), std::sqrt(squares),
               header);
    return absl::OkStatus();
  }

  const storage::Store& store_;
  const ShardTable& table_;
  const Expiry expiry_;
  const WallTimes wall_times_;
  const RowCodec codec_;
  const std::span<const float> query_;
  const double query_norm_;
  const v1::Metric metric_;
  std::vector<float> values_;
  int64_t rows_ = 0;
  wire::Tally tally_;
  wire::Best<double, v1::Neighbor> neighbors_;
  absl::Status status_;
};

absl::Status CheckRequest(const TableSpec& spec, const v1::WalkShardRequest& request) {
  if (request.vector().empty()) {
    return wire::CheckBetween("top", request.top(), 0, wire::kMaxListedRows);
  }
  RB_RETURN_IF_ERROR(wire::CheckSearch(spec, wire::SpanOf(request.vector()), request.metric()));
  return wire::CheckBetween("top", request.top(), 0, wire::kMaxNeighbors + wire::kMaxExcluded + 1);
}

}  // namespace

absl::StatusOr<v1::WalkShardResponse> WalkShard(Shard& shard, const v1::WalkShardRequest& request,
                                                absl::Duration time_left) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table,
                      shard.catalog().Find(request.table()));
  RB_RETURN_IF_ERROR(table->Annotate(CheckRequest(table->spec, request)));
  const absl::Duration longest = time_left / 3;
  if (longest <= absl::ZeroDuration()) return absl::UnavailableError("it is busy with other walks");
  const bool sparse = table->spec.pattern.has_value();
  storage::WalkOptions options = {
      .table = table->generation,
      .kind = sparse ? Kind::kSparseColumns : Kind::kRow,
      .bytes_wanted = sparse ? sizeof(uint32_t) : table->layout.state_offset(),
      .time_limit = std::min(kCachedWalkTime, longest)};
  if (!request.has_first_id()) {
    WalkReply whole(shard, *table, request);
    if (WalkCached(shard.store(), options, std::ref(whole))) return whole.Finish(std::nullopt);
  }
  WalkReply page(shard, *table, request);
  options.time_limit = std::min(kPageTime, longest);
  const int64_t first_id = request.has_first_id() ? request.first_id() : INT64_MIN;
  RB_ASSIGN_OR_RETURN(const std::optional<int64_t> next_id,
                      WalkPage(shard.store(), options, first_id, std::ref(page)));
  return page.Finish(next_id);
}

}  // namespace rowbank::server
