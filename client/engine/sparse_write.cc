#include "client/engine/sparse_write.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/batch/pooling.h"
#include "client/batch/workers.h"
#include "client/engine/sparse_read.h"
#include "core/row_math.h"
#include "core/status.h"

namespace rowbank::client {
namespace {

// See sparse_shards.proto.
constexpr float kLeftAlone = std::numeric_limits<float>::quiet_NaN();

absl::Status NotFinite(int64_t row, int64_t column) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "values must be finite, but the one for row %d, column %d, is NaN or infinite, or overflows "
      "when its duplicates are summed",
      row, column));
}

absl::Status OutsidePattern(int64_t row, int64_t column) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "row %d, column %d, is outside the pattern, where the variable is always zero", row, column));
}

absl::Status WrongCount(size_t given, size_t entries) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "wrong shape: there are %d values, but those rows have %d entries", given, entries));
}

// Works out the packed values of one write.
class ValuePacker {
 public:
  ValuePacker(const Cluster& cluster, WriteKind kind, RemoteTable& table,
              const net::CallContext& context)
      : cluster_(cluster), kind_(kind), table_(table), context_(context) {}

  absl::Status Take(const PatternValues& update) {
    return update.rows ? TakeRows(*update.rows, update.values) : TakeAll(update.values);
  }

  absl::Status Take(const Coo& coo) {
    RB_RETURN_IF_ERROR(table_.Named(CheckCoo(table_.spec(), coo)));
    std::vector<int64_t> runs;
    std::ranges::unique_copy(coo.rows, std::back_inserter(runs));
    RB_RETURN_IF_ERROR(Begin(runs, Needs::kColumns));
    std::ranges::fill(packed(), kLeftAlone);
    size_t k = 0;
    for (const uint32_t slot : selection_.slots) {
      RB_RETURN_IF_ERROR(table_.Named(TakeRun(coo, slot, k)));
    }
    if (kind_ == WriteKind::kPush) {
      std::ranges::replace_if(
          packed(), [](float value) { return std::isnan(value); }, 0.0F);
    }
    return absl::OkStatus();
  }

  absl::Status Take(const IndexedSlices& slices) {
    RB_RETURN_IF_ERROR(
        table_.CheckShape("values", slices.values.size(), slices.indices.size(), "ids"));
    RB_RETURN_IF_ERROR(Begin(slices.indices, Needs::kColumns));
    const size_t dim = table_.dim();
    std::vector<float> gathered;
    for (size_t i = 0; i < slices.indices.size(); ++i) {
      const uint32_t slot = selection_.slots[i];
      const std::span<const float> row = slices.values.subspan(i * dim, dim);
      const std::span<const int32_t> columns = selection_.ColumnsOf(slot);
      if (kind_ != WriteKind::kPush) {
        RB_RETURN_IF_ERROR(table_.Named(CheckZeroOutside(slices.indices[i], row, columns)));
      }
      gathered.resize(columns.size());
      for (size_t j = 0; j < columns.size(); ++j) gathered[j] = row[columns[j]];
      Merge(slot, gathered);
    }
    return CheckFinite();
  }

  absl::Status Take(const IndexedSlices& slices, const Bags& bags) {
    RB_RETURN_IF_ERROR(
        table_.CheckShape("values", slices.values.size(), bags.offsets.size(), "bags"));
    RB_RETURN_IF_ERROR(CheckPoolable(table_, slices.indices.size()));
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, table_.PlanFor(slices.indices));
    const Buffer rows(plan->distinct().size() * table_.dim() * sizeof(float));
    PoolBackward(*plan, bags, nullptr, slices.values.data(), table_.dim(), rows.As<float>().data());
    return Take(IndexedSlices{plan->distinct(), rows.As<float>()});
  }

  void MoveTo(CheckedInput& checked) {
    checked.entries = std::move(selection_.rows);
    checked.rows = std::move(values_);
  }

 private:
  std::span<float> packed() const { return values_.As<float>(); }

  absl::Status Begin(std::span<const int64_t> ids, Needs needs) {
    RB_ASSIGN_OR_RETURN(selection_, Select(cluster_, table_, ids, needs, context_));
    values_ = Buffer(selection_.rows->entries() * sizeof(float));
    begun_.assign(selection_.rows->size(), false);
    return absl::OkStatus();
  }

  // One more appearance of a row.
  void Merge(uint32_t slot, std::span<const float> values) {
    if (slot == Selection::kEmptyRow) return;
    float* const out = &packed()[selection_.rows->offsets[slot]];
    if (!begun_[slot] || kind_ == WriteKind::kAssign) {
      std::ranges::copy(values, out);
    } else {
      for (size_t j = 0; j < values.size(); ++j) out[j] += values[j];
    }
    begun_[slot] = true;
  }

  absl::Status TakeAll(std::span<const float> values) {
    const size_t nnz = table_.spec().pattern->nnz;
    if (values.size() != nnz) return table_.Named(WrongCount(values.size(), nnz));
    RB_ASSIGN_OR_RETURN(const auto known, LoadPattern(cluster_, table_, context_));
    const RowSet& rows = known->rows;
    selection_ = {.rows = {known, &rows}, .columns = {known, &known->pattern.columns}};
    values_ = Buffer(values.size_bytes());
    ShareRanges(rows.size(), values.size(), [&, out = packed().data()](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        rows.PrefetchAhead(i, values.data());
        std::copy_n(&values[rows.starts[i]], rows.lengths[i], out + rows.offsets[i]);
      }
    });
    return CheckFinite();
  }

  absl::Status TakeRows(std::span<const int64_t> ids, std::span<const float> values) {
    RB_RETURN_IF_ERROR(Begin(ids, Needs::kLengths));
    const size_t entries = selection_.ListedEntries();
    if (values.size() != entries) return table_.Named(WrongCount(values.size(), entries));
    for (const uint32_t slot : selection_.slots) {
      Merge(slot, values.first(selection_.LengthOf(slot)));
      values = values.subspan(selection_.LengthOf(slot));
    }
    if (AllFinite(packed().data(), packed().size())) return absl::OkStatus();
    // The error needs the columns.
    RB_ASSIGN_OR_RETURN(selection_, Select(cluster_, table_, ids, Needs::kColumns, context_));
    return CheckFinite();
  }

  // The entries from `k` on that are of one row. It moves `k` past them.
  absl::Status TakeRun(const Coo& coo, uint32_t slot, size_t& k) {
    const std::span<const int32_t> columns = selection_.ColumnsOf(slot);
    size_t at = 0;
    for (const int64_t row = coo.rows[k]; k < coo.rows.size() && coo.rows[k] == row; ++k, ++at) {
      const int64_t column = coo.columns[k];
      if (at >= columns.size() || columns[at] != column) {
        at = std::ranges::lower_bound(columns, column) - columns.begin();
      }
      if (at == columns.size() || columns[at] != column) {
        if (kind_ != WriteKind::kPush) return OutsidePattern(row, column);
        continue;
      }
      float& sum = packed()[selection_.rows->offsets[slot] + at];
      sum = std::isnan(sum) ? coo.values[k] : sum + coo.values[k];
      if (!std::isfinite(sum)) return NotFinite(row, column);
    }
    return absl::OkStatus();
  }

  static absl::Status CheckZeroOutside(int64_t id, std::span<const float> row,
                                       std::span<const int32_t> columns) {
    auto next = columns.begin();
    for (size_t column = 0; column < row.size(); ++column) {
      if (next != columns.end() && *next == column) {
        ++next;
      } else if (row[column] != 0) {
        return OutsidePattern(id, static_cast<int64_t>(column));
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckFinite() const {
    if (AllFinite(packed().data(), packed().size())) return absl::OkStatus();
    const RowSet& rows = *selection_.rows;
    for (uint32_t i = 0; i < rows.size(); ++i) {
      RB_RETURN_IF_ERROR(table_.Named(
          CheckRowFinite(rows.ids[i], selection_.ColumnsOf(i), &packed()[rows.offsets[i]])));
    }
    return absl::OkStatus();
  }

  const Cluster& cluster_;
  const WriteKind kind_;
  RemoteTable& table_;
  const net::CallContext& context_;
  Selection selection_;
  Buffer values_;
  std::vector<bool> begun_;
};

}  // namespace

absl::Status CheckRowFinite(int64_t id, std::span<const int32_t> columns, const float* values) {
  for (size_t j = 0; j < columns.size(); ++j) {
    if (!std::isfinite(values[j])) return NotFinite(id, columns[j]);
  }
  return absl::OkStatus();
}

absl::Status CheckCoo(const TableSpec& spec, const Coo& coo, bool values_optional) {
  RB_RETURN_IF_ERROR(CheckDenseShape(spec, {.dense_shape = coo.dense_shape}));
  const size_t count = coo.rows.size();
  if (coo.columns.size() != count ||
      (coo.values.size() != count && !(values_optional && coo.values.empty()))) {
    return absl::InvalidArgumentError(
        absl::StrFormat("wrong shape: there are %d rows, %d columns and %d values", count,
                        coo.columns.size(), coo.values.size()));
  }
  for (size_t k = 0; k < count; ++k) {
    if (coo.rows[k] < 0 || coo.rows[k] >= *spec.rows || coo.columns[k] < 0 ||
        coo.columns[k] >= spec.dim) {
      return absl::OutOfRangeError(
          absl::StrFormat("row %d, column %d, at position %d, is outside the shape [%d, %d]",
                          coo.rows[k], coo.columns[k], k, *spec.rows, spec.dim));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CheckedInput> CheckSparseInput(const Cluster& cluster, WriteKind kind,
                                              const WriteInput& input,
                                              const net::CallContext& context) {
  RemoteTable& table = *input.table;
  RB_RETURN_IF_ERROR(wire::CheckSparse(table.spec()));
  if (kind == WriteKind::kDelete) {
    return table.Named(absl::InvalidArgumentError(
        "a sparse variable's pattern is fixed, so its rows cannot be deleted: assign zeros"));
  }
  RB_RETURN_IF_ERROR(table.Named(CheckSettings(input)));
  if (input.sparse && (input.bags || !input.slices.indices.empty())) {
    return table.Named(absl::InvalidArgumentError("it is given both dense rows and entries"));
  }
  ValuePacker packer(cluster, kind, table, context);
  if (input.sparse) {
    RB_RETURN_IF_ERROR(
        std::visit([&](const auto& form) { return packer.Take(form); }, *input.sparse));
  } else {
    RB_RETURN_IF_ERROR(input.bags ? packer.Take(input.slices, *input.bags)
                                  : packer.Take(input.slices));
  }
  CheckedInput checked = {.table = input.table, .options = input.options};
  RB_ASSIGN_OR_RETURN(checked.plan, Plan::Make(table.spec(), cluster.shard_count(), {}));
  packer.MoveTo(checked);
  return checked;
}

std::vector<wire::Piece> SparsePayload(const CheckedInput& input, std::span<const Part> parts) {
  const RowSet& rows = *input.entries;
  std::vector<wire::Piece> pieces = NameRows(input.entries, parts);
  pieces.reserve(pieces.size() + parts.size());
  for (const Part& part : parts) {
    const Segment& segment = part.segments.front();
    pieces.push_back(
        {input.rows.owner(), std::as_bytes(input.rows.As<float>().subspan(
                                 rows.offsets[segment.begin], rows.EntriesOf(segment)))});
  }
  return pieces;
}

}  // namespace rowbank::client
