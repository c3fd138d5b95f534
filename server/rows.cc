#include "server/rows.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/strings/str_format.h"
#include "core/initializer.h"
#include "core/keys.h"
#include "core/row_math.h"
#include "core/status.h"
#include "core/text.h"
#include "server/half_rows.h"
#include "server/optimizer.h"
#include "server/row_keys.h"
#include "server/stored.h"

namespace rowbank::server {
namespace {

// Gives `visit` each id's index and its stored row, or null. It compares `names`, if there are any,
// with the stored ones in the same read, so that no write can come between.
template <typename Visit>
absl::Status VisitRows(storage::Store& store, const ShardTable& table, std::span<const int64_t> ids,
                       size_t bytes_wanted, Visit&& visit,
                       std::span<const std::string_view> names = {}) {
  std::vector<storage::Key> keys(ids.size() + names.size());
  for (size_t i = 0; i < ids.size(); ++i) keys[i] = RowKey(table.generation, ids[i]);
  absl::Status damage;
  const auto visit_row = [&](size_t i, std::optional<std::string_view> row) {
    if (row && row->size() != table.layout.stored_bytes()) {
      damage.Update(CheckRowSize(table, ids[i], *row));
    } else {
      visit(i, row ? row->data() : nullptr);
    }
  };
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
        damage.Update(Prefixed("table " + Quoted(table.spec.name),
                               CollisionError(name, "the stored key", *value)));
      }));
  return damage;
}

// The writes that bypass the optimizer. Returns whether the result is finite.
bool Combine(v1::WriteKind kind, const RowLayout& layout, const float* before, const float* values,
             float* after) {
  const int dim = layout.dim();
  std::copy(before + dim, before + layout.floats(), after + dim);
  if (kind == v1::WRITE_KIND_ASSIGN) {
    std::copy_n(values, dim, after);
    return true;
  }
  const float sign = kind == v1::WRITE_KIND_ADD ? 1 : -1;
  for (int i = 0; i < dim; ++i) after[i] = before[i] + sign * values[i];
  return AllFinite(after, dim);
}

}  // namespace

absl::Status CheckRowSize(const ShardTable& table, int64_t id, std::string_view row) {
  if (row.size() == table.layout.stored_bytes()) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("table %s: row %d is damaged: it has %d bytes, not %d",
                                             Quoted(table.spec.name), id, row.size(),
                                             table.layout.stored_bytes()));
}

absl::Status ReadRows(storage::Store& store, const ShardTable& table, std::span<const int64_t> ids,
                      void* out, Dtype dtype, std::span<const std::string_view> keys) {
  const TableSpec& spec = table.spec;
  if (dtype != Dtype::kFloat32 || table.layout.is_half()) {
    HalfReader reader(spec, dtype, ids, static_cast<char*>(out));
    RB_RETURN_IF_ERROR(VisitRows(
        store, table, ids, table.layout.state_offset(),
        [&](size_t i, const char* row) { reader.Read(i, row); }, keys));
    return reader.status();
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
      keys);
}

absl::StatusOr<ChangedRows> ComputeRows(storage::Store& store, const ShardTable& table,
                                        const RowChanges& changes, storage::Batch& batch) {
  const std::span<const int64_t> ids = changes.ids;
  const bool is_push = changes.kind == v1::WRITE_KIND_PUSH;
  ChangedRows changed = {.step =
                             std::max(table.step.load(), is_push ? changes.settings.step() : 0)};
  if (changes.kind == v1::WRITE_KIND_DELETE) {
    RB_RETURN_IF_ERROR(VisitRows(store, table, ids, 0, [&](size_t i, const char* row) {
      if (row == nullptr) return;
      batch.Delete(RowKey(table.generation, ids[i]));
      --changed.added;
    }));
    return changed;
  }

  const TableSpec& spec = table.spec;
  const RowLayout& layout = table.layout;
  std::optional<RowUpdater> updater;
  if (is_push) {
    updater.emplace(
        spec.optimizer, spec.dim, changes.settings.step(),
        changes.settings.has_lr() ? std::optional(changes.settings.lr()) : std::nullopt);
  }
  const RowHeader header = {
      .last_step = is_push ? changes.settings.step() : changed.step,
      .write_time = static_cast<uint32_t>(absl::ToUnixSeconds(changes.now)),
  };
  std::vector<float> fresh;  // A row that has never been written.
  std::optional<HalfWriter> half;
  if (layout.is_half())
    half.emplace(
        spec, changes.kind == v1::WRITE_KIND_ASSIGN ? Rounding::kNearest : Rounding::kStochastic);

  // A row's values and state.
  const auto floats_of = [&](int64_t id, const char* row) -> const float* {
    if (half) return half->Decode(id, row);
    if (row != nullptr) return RowLayout::Floats(row);
    if (fresh.empty()) {
      fresh.resize(layout.floats());
      InitializeState(spec.optimizer, spec.dim, fresh.data() + spec.dim);
    }
    InitializeRow(spec.init, *spec.seed, id, spec.dim, fresh.data());
    return fresh.data();
  };

  RB_RETURN_IF_ERROR(
      VisitRows(store, table, ids, layout.stored_bytes(), [&](size_t i, const char* row) {
        const float* const before = floats_of(ids[i], row);
        const float* const values = changes.values + i * spec.dim;
        char* const result = batch.Put(RowKey(table.generation, ids[i]), layout.stored_bytes());
        float* const after = half ? half->after() : RowLayout::Floats(result);
        const bool finite = is_push ? updater->Apply(before, values, after)
                                    : Combine(changes.kind, layout, before, values, after);
        if (!finite || (half && !half->Encode(ids[i], row, result))) {
          batch.UndoPut();
          changed.rejected.push_back(ids[i]);
          return;
        }
        const uint32_t updates = row != nullptr ? RowLayout::Header(row).updates : 0;
        RowLayout::Header(result) = header;
        RowLayout::Header(result).updates = updates + (is_push && updates < UINT32_MAX ? 1 : 0);
        changed.added += row == nullptr ? 1 : 0;
      }));
  std::ranges::sort(changed.rejected);  // The order of the visits depends on the cache.
  return changed;
}

}  // namespace rowbank::server
