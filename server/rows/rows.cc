#include "server/rows/rows.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/strings/str_format.h"
#include "core/dtype.h"
#include "core/initializer.h"
#include "core/keys.h"
#include "core/row_codec.h"
#include "core/status.h"
#include "proto/packed_rows.h"
#include "server/catalog/stored.h"
#include "server/rows/gradient_record.h"
#include "server/rows/optimizer.h"
#include "server/rows/push_counts.h"
#include "server/rows/row_writer.h"

namespace rowbank::server {
namespace {

// Gives `visit` each id's index and its stored row, or null. It compares `names`, if there are any,
// with the stored ones in the same read, so that no write can come between. A row that `expiry`
// covers is null too.
template <typename Visit>
absl::Status VisitRows(storage::Readable& store, const ShardTable& table,
                       std::span<const int64_t> ids, size_t bytes_wanted, Visit&& visit,
                       std::span<const std::string_view> names = {}, const Expiry& expiry = {}) {
  std::vector<storage::Key> keys(ids.size() + names.size());
  for (size_t i = 0; i < ids.size(); ++i) keys[i] = RowKey(table.generation, ids[i]);
  absl::Status damage;
  const auto visit_stored = [&](size_t i, std::optional<std::string_view> row) {
    if (row && row->size() != table.layout.stored_bytes()) {
      damage.Update(CheckRowSize(table, ids[i], *row));
    } else {
      visit(i, row ? row->data() : nullptr);
    }
  };
  const auto visit_unexpired = [&](size_t i, std::optional<std::string_view> row) {
    const bool whole = row && row->size() == table.layout.stored_bytes();
    visit_stored(i, whole && expiry.Covers(&row->front()) ? std::nullopt : row);
  };
  using storage::ValueVisitor;
  const ValueVisitor visit_row =
      expiry.is_active() ? ValueVisitor(visit_unexpired) : ValueVisitor(visit_stored);
  if (names.empty()) {
    RB_RETURN_IF_ERROR(store.Read(keys, bytes_wanted, visit_row));
    return damage;
  }
  for (size_t i = 0; i < ids.size(); ++i) keys[ids.size() + i] = NameKey(table.generation, ids[i]);
  RB_RETURN_IF_ERROR(
      store.Read(keys, bytes_wanted, [&](size_t i, std::optional<std::string_view> value) {
        if (i < ids.size()) return visit_row(i, value);
        const std::string_view name = names[i - ids.size()];
        if (!value || *value == name) return;
        damage.Update(table.Annotate(CollisionError(name, "the stored key", *value)));
      }));
  return damage;
}

// Does the work of ReadRows if the rows are stored or sent as 16-bit floats.
absl::Status ReadConverted(storage::Readable& store, const ShardTable& table,
                           std::span<const int64_t> ids, char* out, Dtype dtype,
                           std::span<const std::string_view> keys, const Expiry& expiry) {
  const TableSpec& spec = table.spec;
  const RowCodec codec(spec);
  const size_t bytes = spec.dim * SizeOf(dtype);
  std::fill(out + ids.size() * bytes, out + PaddedBytes(dtype, ids.size() * spec.dim), 0);
  std::vector<float> decoded(spec.dim);
  absl::Status unfit;
  const auto convert = [&](size_t i, const char* row) {
    std::span<const float> values = decoded;
    if (row == nullptr) {
      codec.InitialValues(ids[i], decoded.data());
    } else if (dtype == spec.dtype) {
      std::memcpy(out + i * bytes, row + sizeof(RowHeader), bytes);
      return;
    } else if (spec.dtype == Dtype::kFloat32) {
      values = {RowLayout::Floats(row), decoded.size()};
    } else {
      codec.DecodeValues(row, decoded.data());
    }
    if (unfit.ok()) unfit = wire::PackRows(dtype, ids.subspan(i, 1), values, out + i * bytes);
  };
  RB_RETURN_IF_ERROR(
      VisitRows(store, table, ids, table.layout.state_offset(), convert, keys, expiry));
  return table.Annotate(unfit);
}

// An id of a write whose row starts from its initial values.
struct NewRow {
  size_t index;
  bool expired;  // Its old row has yet to be swept.
};

// Gives `write` the rows that are stored and have not expired. Returns the other ids, in order.
absl::StatusOr<std::vector<NewRow>> WriteUnexpired(
    storage::Store& store, const ShardTable& table, std::span<const int64_t> ids,
    const Expiry& expiry, absl::FunctionRef<void(size_t, const char*)> write) {
  std::vector<NewRow> rest;
  RB_RETURN_IF_ERROR(
      VisitRows(store, table, ids, table.layout.stored_bytes(), [&](size_t i, const char* row) {
        if (row != nullptr && !expiry.Covers(row)) return write(i, row);
        rest.push_back({i, row != nullptr});
      }));
  std::ranges::sort(rest, {}, &NewRow::index);
  return rest;
}

// Counts a push for each of `rows`, and takes out those that have had too few.
absl::Status KeepAdmitted(storage::Store& store, uint32_t generation, const TableSpec& spec,
                          std::span<const int64_t> ids, std::vector<NewRow>& rows,
                          storage::Batch& batch) {
  std::vector<int64_t> waiting(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) waiting[i] = ids[rows[i].index];
  RB_ASSIGN_OR_RETURN(const std::vector<uint32_t> places,
                      CountPushes(store, generation, spec, waiting, batch));
  std::vector<NewRow> admitted(places.size());
  for (size_t i = 0; i < places.size(); ++i) admitted[i] = rows[places[i]];
  rows = std::move(admitted);
  return absl::OkStatus();
}

}  // namespace

RowUpdater RowChanges::Updater(int dim) const {
  return {optimizer.value_or(table.live()->optimizer), dim, settings.step(),
          settings.has_lr() ? std::optional(settings.lr()) : std::nullopt};
}

absl::Status CheckRowSize(const ShardTable& table, int64_t id, std::string_view row) {
  if (row.size() == table.layout.stored_bytes()) return absl::OkStatus();
  return table.Annotate(absl::DataLossError(absl::StrFormat(
      "row %d is damaged: it has %d bytes, not %d", id, row.size(), table.layout.stored_bytes())));
}

absl::Status ReadRows(storage::Readable& store, const ShardTable& table,
                      std::span<const int64_t> ids, void* out, Dtype dtype,
                      std::span<const std::string_view> keys, const Expiry& expiry) {
  const TableSpec& spec = table.spec;
  if (dtype != Dtype::kFloat32 || table.layout.is_half()) {
    return ReadConverted(store, table, ids, static_cast<char*>(out), dtype, keys, expiry);
  }
  const size_t value_bytes = table.layout.value_bytes();
  return VisitRows(
      store, table, ids, sizeof(RowHeader) + value_bytes,
      [&](size_t i, const char* row) {
        float* const values = static_cast<float*>(out) + i * spec.dim;
        if (row != nullptr) {
          std::memcpy(values, RowLayout::Floats(row), value_bytes);
        } else if (ids[i] == spec.padding_id) {
          std::memset(values, 0, value_bytes);
        } else {
          InitializeRow(spec.init, *spec.seed, ids[i], spec.dim, values);
        }
      },
      keys, expiry);
}

absl::StatusOr<ChangedRows> ComputeRows(storage::Store& store, const RowChanges& changes,
                                        absl::Time now, storage::Batch& batch) {
  const ShardTable& table = changes.table;
  const std::span<const int64_t> ids = changes.rows.ids;
  const bool is_push = changes.kind == v1::WRITE_KIND_PUSH;
  ChangedRows changed = {.step = std::max(table.step.load(), changes.settings.step())};
  if (changes.kind == v1::WRITE_KIND_DELETE) {
    RB_RETURN_IF_ERROR(VisitRows(store, table, ids, 0, [&](size_t i, const char* row) {
      if (row == nullptr) return;
      batch.Delete(RowKey(table.generation, ids[i]));
      --changed.added;
    }));
    return changed;
  }

  const std::shared_ptr<const TableSpec> live = table.live();
  const TableSpec& spec = *live;
  const RowLayout& layout = table.layout;
  const RowHeader header = {
      .last_step = changed.step,
      .write_time = static_cast<uint32_t>(absl::ToUnixSeconds(now)),
  };
  RowWriter writer(spec, changes.kind,
                   is_push ? std::optional(changes.Updater(spec.dim)) : std::nullopt, header);
  std::optional<GradientRecord> gradients = GradientRecord::Begin(
      store, changes, spec, ids.size() * storage::Batch::EntryBytes(layout.stored_bytes()), batch);
  const auto put = [&](size_t i, const char* row) {
    const storage::Key key = RowKey(table.generation, ids[i]);
    const std::span<const float> values = changes.rows.values.subspan(i * spec.dim, spec.dim);
    const bool derived = gradients && row != nullptr;
    char* const result = derived ? gradients->Put(key, values, layout.stored_bytes())
                                 : batch.Put(key, layout.stored_bytes());
    if (writer.Compute(ids[i], row, values.data(), result)) {
      changed.added += row == nullptr ? 1 : 0;
      return;
    }
    derived ? gradients->UndoPut() : batch.UndoPut();
    changed.rejected.push_back(ids[i]);
  };
  const auto write = [&](size_t i, const char* row) {
    if (row != nullptr || changed.added < changes.room) return put(i, row);
    ++changed.over_quota;
  };

  const Expiry expiry(table, now, changed.step);
  const bool counted = is_push && spec.admit_after > 1 && !table.is_staged();
  if (counted || expiry.is_active()) {
    RB_ASSIGN_OR_RETURN(std::vector<NewRow> rest, WriteUnexpired(store, table, ids, expiry, write));
    if (counted) RB_RETURN_IF_ERROR(KeepAdmitted(store, table.generation, spec, ids, rest, batch));
    for (const auto [index, expired] : rest) {
      const int64_t added = changed.added;
      expired ? put(index, nullptr) : write(index, nullptr);
      if (expired) changed.added = added;  // It was still counted.
    }
  } else {
    RB_RETURN_IF_ERROR(VisitRows(store, table, ids, layout.stored_bytes(), write));
  }
  if (gradients) gradients->Finish(header);
  std::ranges::sort(changed.rejected);  // The order of the visits depends on the cache.
  return changed;
}

}  // namespace rowbank::server
