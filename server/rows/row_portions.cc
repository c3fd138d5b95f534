#include "server/rows/row_portions.h"

#include <cstring>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "proto/sparse_protocol.h"
#include "server/rows/expiry.h"
#include "server/rows/optimizer.h"
#include "server/rows/rows.h"

namespace rowbank::server {
namespace {

bool IsDenseRow(const wire::Value& value) {
  return storage::Kind{value.key.kind} == storage::Kind::kRow;
}

// Returns a stored row of zeros, with the state of a row that has had no push.
std::string FreshRow(const ShardTable& table) {
  std::vector<float> state(table.layout.state_bytes() / sizeof(float));
  InitializeState(table.spec.optimizer, table.spec.dim, state.data());
  std::string row(table.layout.stored_bytes(), 0);
  const std::string_view bytes(reinterpret_cast<const char*>(state.data()),
                               table.layout.state_bytes());
  return row.replace(table.layout.state_offset(), bytes.size(), bytes);
}

}  // namespace

absl::StatusOr<std::string> CompleteRows(storage::Readable& store, const ShardTable& staged,
                                         std::span<const wire::Value> values,
                                         v1::RowPortion portion) {
  RB_RETURN_IF_ERROR(wire::CheckDense(staged.spec));
  const RowLayout& layout = staged.layout;
  const bool takes_values = portion == v1::ROW_PORTION_VALUES;
  const size_t value_bytes = staged.spec.dim * SizeOf(staged.spec.dtype);
  std::vector<int64_t> ids;
  for (const wire::Value& value : values) {
    if (!IsDenseRow(value)) continue;
    if (takes_values ? value.bytes.size() < layout.state_offset()
                     : value.bytes.size() != layout.stored_bytes()) {
      return staged.Annotate(
          absl::InvalidArgumentError(absl::StrFormat("row %d has the wrong size", value.key.id)));
    }
    ids.push_back(value.key.id);
  }
  std::vector<char> own(
      takes_values ? 0 : PaddedBytes(staged.spec.dtype, ids.size() * staged.spec.dim));
  if (!own.empty()) RB_RETURN_IF_ERROR(ReadRows(store, staged, ids, own.data(), staged.spec.dtype));

  std::string page;
  std::string row = FreshRow(staged);
  const char* next_own = own.data();
  for (const wire::Value& value : values) {
    if (!IsDenseRow(value)) {
      wire::AppendValue(value, page);
      continue;
    }
    if (takes_values) {
      row.replace(0, layout.state_offset(), value.bytes.substr(0, layout.state_offset()));
      const RowHeader header = {.write_time = Expiry::HeaderOf(row.data()).write_time};
      std::memcpy(row.data(), &header, sizeof(header));
    } else {
      row.assign(value.bytes).replace(sizeof(RowHeader), value_bytes, next_own, value_bytes);
      next_own += value_bytes;
    }
    wire::AppendValue({value.key, row}, page);
  }
  return page;
}

}  // namespace rowbank::server
