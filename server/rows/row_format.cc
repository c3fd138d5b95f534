#include "server/rows/row_format.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/row_math.h"
#include "core/status.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/rows/keyed_rows.h"
#include "server/rows/sparse_rows.h"

namespace rowbank::server {
namespace {

class DenseFormat : public RowFormat {
 public:
  absl::StatusOr<PartData> Take(const RowChanges& changes, PartData& rest) const override {
    if (rest.lengths) return wire::CheckSparse(changes.table.spec);
    const size_t count = changes.segment.count();
    const size_t floats =
        changes.kind == v1::WRITE_KIND_DELETE ? 0 : count * changes.table.spec.dim;
    const PartData own = {rest.ids.first(count), rest.values.first(floats)};
    rest = {rest.ids.subspan(count), rest.values.subspan(floats)};
    return own;
  }
  size_t Weight(const RowChanges& changes) const override {
    return changes.rows.ids.size() * wire::WriteWeight(changes.table.layout) +
           wire::WeightOf(changes.segment.keys());
  }
  absl::Status Check(const RowChanges& changes) const override {
    RB_RETURN_IF_ERROR(CheckFinite(changes.rows.values));
    return KeysOf(changes.table, changes.segment, changes.rows.ids).status();
  }
  size_t BatchBytes(const RowChanges& changes) const override {
    const size_t row_bytes = storage::Batch::EntryBytes(changes.table.layout.stored_bytes());
    return changes.rows.ids.size() * row_bytes + wire::WeightOf(changes.segment.keys());
  }
  absl::StatusOr<ChangedRows> Compute(storage::Store& store, const RowChanges& changes,
                                      absl::Time now, storage::Batch& batch) const override {
    return ComputeRows(store, changes, now, batch);
  }
};

class KeyedFormat : public DenseFormat {
 public:
  absl::Status Check(const RowChanges& changes) const override {
    RB_RETURN_IF_ERROR(DenseFormat::Check(changes));
    const bool stores_rows = !changes.rows.ids.empty() && changes.kind != v1::WRITE_KIND_DELETE;
    if (changes.segment.has_keys() || !stores_rows) return absl::OkStatus();
    return absl::InvalidArgumentError("it has string keys, but the write gives only ids");
  }
  absl::StatusOr<ChangedRows> Compute(storage::Store& store, const RowChanges& changes,
                                      absl::Time now, storage::Batch& batch) const override {
    return ComputeKeyedRows(store, changes, now, batch);
  }
};

class SparseFormat : public RowFormat {
 public:
  absl::StatusOr<PartData> Take(const RowChanges& changes, PartData& rest) const override {
    if (!rest.lengths || changes.kind == v1::WRITE_KIND_DELETE) {
      return wire::CheckDense(changes.table.spec);
    }
    // Outside a push, NaN stands for an entry that the write leaves alone.
    if (changes.kind != v1::WRITE_KIND_PUSH &&
        std::ranges::any_of(rest.values, [](float value) { return std::isinf(value); })) {
      return changes.table.Annotate(
          absl::InvalidArgumentError("values must be finite, but one is infinite"));
    }
    return std::exchange(rest, {});
  }
  // The service weighs sparse parts, because the limit depends on the method that carried them.
  size_t Weight(const RowChanges& /*changes*/) const override { return 0; }
  absl::Status Check(const RowChanges& changes) const override {
    return changes.kind == v1::WRITE_KIND_PUSH ? CheckFinite(changes.rows.values)
                                               : absl::OkStatus();
  }
  size_t BatchBytes(const RowChanges& changes) const override {
    return server::BatchBytes(changes.table, changes.rows.ids.size(), changes.rows.values.size());
  }
  absl::StatusOr<ChangedRows> Compute(storage::Store& store, const RowChanges& changes,
                                      absl::Time now, storage::Batch& batch) const override {
    return ComputeSparseRows(store, changes, now, batch);
  }
};

constexpr DenseFormat kDenseFormat;
constexpr KeyedFormat kKeyedFormat;
constexpr SparseFormat kSparseFormat;

}  // namespace

const RowFormat& RowFormat::Of(const ShardTable& table) {
  if (table.spec.pattern) return kSparseFormat;
  if (table.has_keys()) return kKeyedFormat;
  return kDenseFormat;
}

absl::Status CheckFinite(std::span<const float> values) {
  if (AllFinite(values.data(), values.size())) return absl::OkStatus();
  return absl::InvalidArgumentError("values must be finite, but one is NaN or infinite");
}

}  // namespace rowbank::server
