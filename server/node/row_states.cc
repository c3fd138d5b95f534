#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/buffer.h"
#include "core/row_codec.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/inspection_protocol.h"
#include "proto/sparse_protocol.h"
#include "server/catalog/stored.h"
#include "server/node/inspection.h"
#include "server/rows/expiry.h"
#include "server/rows/norm.h"
#include "server/rows/optimizer.h"
#include "server/rows/sparse_rows.h"
#include "server/shard/read.h"

namespace rowbank::server {
namespace {

constexpr size_t kReplyBytes = size_t{1} << 20;

// The parts of an optimizer's state, in their stored order. SGD has none without momentum.
using Names = std::vector<const char*>;
Names NamesOf(const Sgd& sgd) { return sgd.momentum == 0 ? Names{} : Names{"momentum_buffer"}; }
Names NamesOf(const Adagrad& /*optimizer*/) { return {"sum"}; }
Names NamesOf(const RowwiseAdagrad& /*optimizer*/) { return {"sum"}; }
Names NamesOf(const Adam& /*optimizer*/) { return {"exp_avg", "exp_avg_sq"}; }
Names NamesOf(const RowwiseAdam& /*optimizer*/) { return {"exp_avg", "exp_avg_sq"}; }
Names NamesOf(const Ftrl& /*optimizer*/) { return {"accumulator", "linear"}; }

// `floats` has `dim` values and then their state. `header` is null unless the row is stored.
v1::RowState Describe(const Optimizer& optimizer, int64_t id, const char* header,
                      std::span<const float> floats, size_t dim) {
  RowHeader read;
  if (header != nullptr) std::memcpy(&read, header, sizeof(read));
  const std::span<const float> values = floats.first(dim);
  v1::RowState row = wire::Summary(id, Norm(values), read);
  row.set_stored(header != nullptr);
  row.mutable_values()->Assign(values.begin(), values.end());
  floats = floats.subspan(dim);
  for (const char* name : std::visit([](const auto& kind) { return NamesOf(kind); }, optimizer)) {
    const std::span<const float> part = floats.first(std::min(dim, floats.size()));
    v1::RowState::Tensor& tensor = *row.add_state();
    tensor.set_name(name);
    tensor.mutable_values()->Assign(part.begin(), part.end());
    floats = floats.subspan(part.size());
  }
  return row;
}

absl::StatusOr<std::optional<std::string>> PeekOne(const storage::Readable& store,
                                                   const storage::Key& key) {
  std::optional<std::string> found;
  RB_RETURN_IF_ERROR(store.Peek({&key, 1}, [&](size_t, std::optional<std::string_view> value) {
    if (value) found.emplace(*value);
  }));
  return found;
}

absl::StatusOr<v1::RowState> DenseRow(const ReadSource& source, int64_t id) {
  const ShardTable& table = *source.table;
  const TableSpec& spec = table.spec;
  RB_ASSIGN_OR_RETURN(auto row, PeekOne(*source.store, RowKey(table.generation, id)));
  if (row) RB_RETURN_IF_ERROR(CheckRowSize(table, id, *row));
  const Moment now = source.now;
  if (row && Expiry(table, table.Time(now)).Covers(row->data())) row.reset();
  if (row) WallTimes(table, now).Convert(row->data());
  const RowCodec codec(spec);
  std::vector<float> floats(table.layout.floats());
  if (row) {
    codec.Decode(row->data(), floats.data());
  } else {
    if (id != spec.padding_id) codec.InitialValues(id, floats.data());
    InitializeState(spec.optimizer, spec.dim, floats.data() + spec.dim);
  }
  return Describe(spec.optimizer, id, row ? row->data() : nullptr, floats, spec.dim);
}

// This goes through the cache, since only that keeps commits from between a row's chunks.
absl::StatusOr<v1::RowState> SparseRow(const ReadSource& source, int64_t id) {
  const ShardTable& table = *source.table;
  storage::Readable& store = *source.store;
  const Optimizer& optimizer = table.spec.optimizer;
  uint32_t length = 0;
  RB_RETURN_IF_ERROR(ReadLengths(store, table, {&id, 1}, &length));
  if (length == 0) return Describe(optimizer, id, nullptr, {}, 0);
  if (length > wire::kMaxShortRow) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "table %s: row %d has %d entries, and the state is shown for rows of up to %d",
        Quoted(table.name()), id, length, wire::kMaxShortRow));
  }
  const SparseLayout layout(optimizer);
  const SparseRows rows = {{&id, 1}, {&length, 1}};
  const Buffer stored(layout.RowBytes(length));
  RB_RETURN_IF_ERROR(ReadStored(store, table, rows, stored.data()));
  v1::RowState row = Describe(optimizer, id, stored.data(),
                              {RowLayout::Floats(stored.data()), layout.Floats(length)}, length);
  row.mutable_columns()->Resize(static_cast<int>(length), 0);
  RB_RETURN_IF_ERROR(ReadColumns(store, table, rows, row.mutable_columns()->mutable_data()));
  return row;
}

}  // namespace

absl::StatusOr<v1::InspectRowsResponse> ReadRowStates(Shard& shard, ShardSnapshot* snapshot,
                                                      const v1::ReadRowStatesRequest& request) {
  RB_ASSIGN_OR_RETURN(const ReadSource source, FindSource(shard, request.table(), snapshot));
  const std::shared_ptr<ShardTable>& table = source.table;
  RB_RETURN_IF_ERROR(shard.CheckIds(*table, wire::SpanOf(request.ids())));
  const auto read = table->spec.pattern ? SparseRow : DenseRow;
  v1::InspectRowsResponse reply;
  size_t bytes = 0;
  for (const int64_t id : request.ids()) {
    v1::RowState& row = *reply.add_rows();
    row.set_id(id);
    if (!request.only_keys()) {
      RB_ASSIGN_OR_RETURN(row, read(source, id));
    }
    if (table->has_keys()) {
      RB_ASSIGN_OR_RETURN(const auto key, PeekOne(*source.store, NameKey(table->generation, id)));
      if (key) row.set_key(*key);
    }
    bytes += row.SpaceUsedLong();
    if (bytes >= kReplyBytes) break;
  }
  RB_RETURN_IF_ERROR(table->CheckNotDropped());
  return reply;
}

}  // namespace rowbank::server
