#include "server/rows/table_values.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/row_codec.h"
#include "core/row_math.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "rowbank/keys.h"
#include "server/rows/rows.h"
#include "server/rows/sparse_rows.h"

namespace rowbank::server {
namespace {

using storage::Kind;

// What is wrong with a value that is no chunk of a sparse row, or null.
const char* FaultOf(const ShardTable& table, const storage::Key& key, std::string_view value) {
  const TableSpec& spec = table.spec;
  if (key.id == spec.padding_id || (spec.rows && (key.id < 0 || key.id >= *spec.rows))) {
    return "is not one that the table can store";
  }
  if (key.kind == Kind::kKey && key.chunk == 0 && table.has_keys()) {
    const bool is_its_key = value.size() <= kMaxKeyBytes && KeyId(value) == key.id;
    return is_its_key ? nullptr : "has a key that is not its own";
  }
  if (spec.pattern || key.kind != Kind::kRow || key.chunk != 0) return "is of the wrong kind";
  if (value.size() != table.layout.stored_bytes()) return "has the wrong size";
  thread_local std::vector<float> floats;
  floats.resize(table.layout.floats());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size has been checked.
  RowCodec(spec).Decode(value.data(), floats.data());
  return AllFinite(floats.data(), floats.size()) ? nullptr : "is not finite";
}

absl::Status DecodeEntries(const ShardTable& table, int64_t id,
                           std::span<const std::string_view> chunks, std::vector<float>& row) {
  const std::string stored = absl::StrJoin(
      chunks, "", [](std::string* out, std::string_view chunk) { out->append(chunk); });
  const SparseLayout layout(table.spec.optimizer);
  const size_t length = (std::max(stored.size(), layout.RowBytes(0)) - layout.RowBytes(0)) /
                        (sizeof(float) * layout.vectors());
  if (length == 0 || stored.size() != layout.RowBytes(length)) {
    return table.Annotate(absl::DataLossError(absl::StrFormat("row %d is damaged", id)));
  }
  row.resize(length);
  std::memcpy(row.data(), stored.data() + sizeof(RowHeader), sizeof(float) * length);
  return absl::OkStatus();
}

}  // namespace

storage::Kind RowKindOf(const ShardTable& table) {
  return table.spec.pattern ? Kind::kSparseRow : Kind::kRow;
}

bool HoldsRows(storage::Kind kind) {
  return kind != storage::Kind::kTableState && kind != storage::Kind::kCatalogEntry &&
         kind != Kind::kPushCounts && kind != Kind::kChangeState && kind != Kind::kChangeBlock;
}

absl::StatusOr<int> CheckValue(const ShardTable& table, const storage::Key& key,
                               std::string_view value) {
  if (table.spec.pattern && (key.kind == Kind::kSparseColumns || key.kind == Kind::kSparseRow)) {
    const absl::Status valid = CheckChunk(table.spec, key, value);
    if (!valid.ok()) return absl::InvalidArgumentError(valid.message());
    return key.kind == Kind::kSparseRow && key.chunk == 0 ? 1 : 0;
  }
  const char* const fault = FaultOf(table, key, value);
  if (fault == nullptr) return key.kind == Kind::kRow ? 1 : 0;
  return table.Annotate(absl::InvalidArgumentError(absl::StrFormat("row %d %s", key.id, fault)));
}

absl::Status DecodeRow(const ShardTable& table, int64_t id,
                       std::span<const std::string_view> stored, std::vector<float>& row) {
  const TableSpec& spec = table.spec;
  if (spec.pattern) return DecodeEntries(table, id, stored, row);
  row.assign(spec.dim, 0);
  if (!stored.empty()) {
    RB_RETURN_IF_ERROR(CheckRowSize(table, id, stored[0]));
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size has been checked.
    RowCodec(spec).DecodeValues(stored[0].data(), row.data());
  } else if (id != spec.padding_id) {
    RowCodec(spec).InitialValues(id, row.data());
  }
  return absl::OkStatus();
}

}  // namespace rowbank::server
