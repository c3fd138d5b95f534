#include "server/rows/sparse_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <string_view>

#include "absl/strings/str_format.h"
#include "core/buffer.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "server/rows/gradient_record.h"
#include "server/rows/row_writer.h"

namespace rowbank::server {
namespace {

using storage::Key;
using storage::Kind;

// A row whose chunks do not have the sizes that its stated length gives.
struct SizeMismatch {
  int64_t id;
  uint32_t length;
};

// Either the request is wrong, or the store is. The row's columns tell which.
absl::Status ExplainMismatch(storage::Readable& store, const ShardTable& table,
                             std::optional<SizeMismatch> mismatch) {
  if (!mismatch) return absl::OkStatus();
  uint32_t length = 0;
  RB_RETURN_IF_ERROR(ReadLengths(store, table, {&mismatch->id, 1}, &length));
  const std::string row = absl::StrFormat("table %s: row %d", Quoted(table.name()), mismatch->id);
  if (length == mismatch->length && length > 0) {
    return absl::DataLossError(row + " is damaged: a chunk is missing or of the wrong size");
  }
  return absl::InvalidArgumentError(absl::StrFormat("%s has %d entries, and cannot be taken as %d",
                                                    row, length, mismatch->length));
}

// The length that the first chunk of a row's columns gives, or 0 if that is damaged.
uint32_t LengthIn(std::string_view chunk) {
  uint32_t length = 0;
  chunk.copy(reinterpret_cast<char*>(&length), sizeof(length));
  const bool fits = chunk.size() == std::min(kChunkBytes, SparseLayout::ColumnBytes(length));
  return fits && length <= kMaxRowEntries ? length : 0;
}

// What to take of a row that has `total` bytes: `count` of them, from `skip` on.
struct Extract {
  size_t total;
  size_t skip;
  size_t count;
};

// Copies `extract_of(length)` of each row to `out`. It reads all chunks, whose sizes prove the
// length.
template <typename ExtractOf>
absl::Status CopyRows(storage::Readable& store, const ShardTable& table, Kind kind,
                      const SparseRows& rows, ExtractOf extract_of, void* out) {
  struct Place {
    uint32_t length;
    char* out;  // Of the row.
  };
  size_t chunks = 0;
  for (const uint32_t length : rows.lengths) chunks += ChunksOf(extract_of(length).total);
  std::vector<Key> keys(chunks);
  std::vector<Place> places(chunks);
  char* next = static_cast<char*>(out);
  for (size_t i = 0, k = 0; i < rows.ids.size(); ++i) {
    const Extract extract = extract_of(rows.lengths[i]);
    for (uint32_t chunk = 0; chunk < ChunksOf(extract.total); ++chunk, ++k) {
      keys[k] = {table.generation, kind, rows.ids[i], chunk};
      places[k] = {rows.lengths[i], next};
    }
    next += extract.count;
  }
  if (keys.empty()) return absl::OkStatus();

  const size_t typical = extract_of(0).skip + (next - static_cast<char*>(out)) / keys.size();
  std::optional<SizeMismatch> mismatch;
  const auto copy = [&](size_t k, std::optional<std::string_view> chunk) {
    const Extract extract = extract_of(places[k].length);
    const size_t start = keys[k].chunk * kChunkBytes;
    if (!chunk || chunk->size() != std::min(kChunkBytes, extract.total - start)) {
      mismatch = {keys[k].id, places[k].length};
      return;
    }
    const size_t from = std::max(start, extract.skip);
    const size_t to = std::min(start + chunk->size(), extract.skip + extract.count);
    if (from >= to) return;
    std::memcpy(places[k].out + (from - extract.skip), chunk->data() + (from - start), to - from);
  };
  RB_RETURN_IF_ERROR(rows.uncached ? store.Peek(keys, copy) : store.Read(keys, typical, copy));
  return ExplainMismatch(store, table, mismatch);
}

// Adds `head` and then `body` to `batch`, in chunks. `head` is shorter than one.
void PutChunks(Key key, std::span<const std::byte> head, std::span<const std::byte> body,
               storage::Batch& batch) {
  for (size_t size = kChunkBytes; size == kChunkBytes; ++key.chunk) {
    size = std::min(kChunkBytes, head.size() + body.size());
    auto* const out = reinterpret_cast<std::byte*>(batch.Put(key, size));
    const size_t taken = size - head.size();
    std::ranges::copy(body.first(taken), std::ranges::copy(head, out).out);
    head = {};
    body = body.subspan(taken);
  }
}

}  // namespace

absl::Status ReadLengths(storage::Readable& store, const ShardTable& table,
                         std::span<const int64_t> ids, uint32_t* out) {
  const std::vector<Key> keys = table.KeysFor(Kind::kSparseColumns, ids);
  absl::Status damage;
  RB_RETURN_IF_ERROR(
      store.Read(keys, sizeof(uint32_t), [&](size_t i, std::optional<std::string_view> chunk) {
        out[i] = chunk ? LengthIn(*chunk) : 0;
        if (chunk && out[i] == 0) damage.Update(CheckChunk(table.spec, keys[i], *chunk));
      }));
  return damage;
}

absl::Status ReadColumns(storage::Readable& store, const ShardTable& table, const SparseRows& rows,
                         int32_t* out) {
  const auto extract_of = [](size_t length) {
    return Extract{SparseLayout::ColumnBytes(length), sizeof(uint32_t), length * sizeof(int32_t)};
  };
  return CopyRows(store, table, Kind::kSparseColumns, rows, extract_of, out);
}

absl::Status ReadValues(storage::Readable& store, const ShardTable& table, const SparseRows& rows,
                        float* out) {
  const auto extract_of = [layout = SparseLayout(table.spec.optimizer)](size_t length) {
    return Extract{layout.RowBytes(length), sizeof(RowHeader), length * sizeof(float)};
  };
  return CopyRows(store, table, Kind::kSparseRow, rows, extract_of, out);
}

absl::Status ReadStored(storage::Readable& store, const ShardTable& table, const SparseRows& rows,
                        char* out) {
  const auto extract_of = [layout = SparseLayout(table.spec.optimizer)](size_t length) {
    return Extract{layout.RowBytes(length), 0, layout.RowBytes(length)};
  };
  return CopyRows(store, table, Kind::kSparseRow, rows, extract_of, out);
}

void CheckpointPattern(storage::Store& store, ShardTable& table) {
  if (table.pattern_checkpointed) return;
  const bool complete = !table.is_staged();
  store.checkpointer().PrepareScans();
  table.pattern_checkpointed = complete;
}

absl::StatusOr<PatternPage> ListRows(storage::Readable& store, const ShardTable& table,
                                     int64_t first_id, size_t max_rows, size_t max_entries) {
  PatternPage page;
  size_t entries = 0;
  absl::Status damage;
  const auto visit = [&](const Key& key, std::string_view chunk) {
    if (key.chunk != 0) return true;
    const uint32_t length = LengthIn(chunk);
    if (length == 0) damage = CheckChunk(table.spec, key, chunk);
    entries += length;
    if (length == 0 || (entries > max_entries && !page.ids.empty())) return false;
    page.ids.push_back(key.id);
    page.lengths.push_back(length);
    return page.ids.size() < max_rows;
  };
  RB_RETURN_IF_ERROR(
      store.ScanCheckpoint({table.generation, Kind::kSparseColumns, first_id}, visit));
  RB_RETURN_IF_ERROR(damage);
  return page;
}

absl::Status CheckChunk(const TableSpec& spec, const Key& key, std::string_view chunk) {
  const bool is_columns = key.kind == Kind::kSparseColumns;
  const size_t head = key.chunk > 0 ? 0 : is_columns ? sizeof(uint32_t) : sizeof(RowHeader);
  const auto damaged = [&](const char* how) {
    return absl::DataLossError(absl::StrFormat("table %s: chunk %d of the %s of row %d %s",
                                               Quoted(spec.name), key.chunk,
                                               is_columns ? "columns" : "values", key.id, how));
  };
  if (!spec.pattern || key.id < 0 || key.id >= *spec.rows) return damaged("has no place in it");
  if (chunk.size() > kChunkBytes || chunk.size() % 4 != 0 ||
      (key.chunk == 0 && (is_columns ? LengthIn(chunk) == 0 : chunk.size() <= head))) {
    return damaged("is of the wrong size");
  }
  int32_t last = -1;
  for (size_t at = head; at < chunk.size(); at += 4) {
    int32_t word = 0;
    std::memcpy(&word, &chunk[at], 4);
    if (!is_columns && !std::isfinite(std::bit_cast<float>(word))) return damaged("is not finite");
    if (is_columns && (word <= last || word >= spec.dim))
      return damaged("is out of order or range");
    last = word;
  }
  return absl::OkStatus();
}

size_t BatchBytes(const ShardTable& table, size_t rows, size_t entries) {
  const SparseLayout layout(table.spec.optimizer);
  const size_t bytes = entries * layout.vectors() * sizeof(float);
  return bytes + (rows + bytes / kChunkBytes) * storage::Batch::EntryBytes(layout.RowBytes(0) + 4);
}

void PutNewRow(const ShardTable& table, int64_t id, std::span<const int32_t> columns,
               const RowHeader& header, std::span<const float> floats, storage::Batch& batch) {
  const auto length = static_cast<uint32_t>(columns.size());
  PutChunks({table.generation, Kind::kSparseColumns, id}, std::as_bytes(std::span(&length, 1)),
            std::as_bytes(columns), batch);
  PutChunks({table.generation, Kind::kSparseRow, id}, std::as_bytes(std::span(&header, 1)),
            std::as_bytes(floats), batch);
}

absl::StatusOr<ChangedRows> ComputeSparseRows(storage::Store& store, const RowChanges& changes,
                                              absl::Time now, storage::Batch& batch) {
  const ShardTable& table = changes.table;
  const std::span<const uint32_t> lengths = *changes.rows.lengths;
  const bool is_push = changes.kind == v1::WRITE_KIND_PUSH;
  ChangedRows changed;
  changed.step = std::max(table.step.load(), is_push ? changes.settings.step() : 0);
  const RowHeader header = {.last_step = is_push ? changes.settings.step() : changed.step,
                            .write_time = static_cast<uint32_t>(absl::ToUnixSeconds(now))};
  const std::shared_ptr<const TableSpec> live = table.live();
  SparseRowWriter writer(*live, changes.kind,
                         is_push ? std::optional(changes.Updater(1)) : std::nullopt, header);
  const SparseLayout layout(table.spec.optimizer);

  // A row of several chunks is put together, so that the optimizer sees it whole.
  std::vector<Key> keys(lengths.size());
  std::vector<std::span<const float>> given(lengths.size());
  size_t small = 0;
  const float* values = changes.rows.values.data();
  for (size_t i = 0; i < lengths.size(); values += lengths[i++]) {
    const Key key = {table.generation, Kind::kSparseRow, changes.rows.ids[i]};
    const size_t bytes = layout.RowBytes(lengths[i]);
    if (bytes < kChunkBytes) {
      keys[small] = key;
      given[small++] = {values, lengths[i]};
      continue;
    }
    const Buffer after(bytes);
    {
      const Buffer before(bytes);
      const SparseRows row = {changes.rows.ids.subspan(i, 1), lengths.subspan(i, 1)};
      RB_RETURN_IF_ERROR(ReadStored(store, table, row, before.data()));
      if (!writer.Compute(before.data(), {values, lengths[i]}, after.data())) {
        changed.rejected.push_back(key.id);
        continue;
      }
    }
    PutChunks(key, {}, after.As<const std::byte>(), batch);
  }

  // The others go straight from the cache into the batch.
  keys.resize(small);
  std::optional<SizeMismatch> mismatch;
  const size_t typical =
      layout.RowBytes((values - changes.rows.values.data()) / (lengths.size() + 1) + 1);
  std::optional<GradientRecord> gradients = GradientRecord::Begin(
      store, changes, *live, BatchBytes(table, lengths.size(), changes.rows.values.size()), batch);
  RB_RETURN_IF_ERROR(store.Read(keys, typical, [&](size_t k, std::optional<std::string_view> row) {
    const size_t bytes = layout.RowBytes(given[k].size());
    if (!row || row->size() != bytes) {
      mismatch = {keys[k].id, static_cast<uint32_t>(given[k].size())};
      return;
    }
    char* const result =
        gradients ? gradients->Put(keys[k], given[k], bytes) : batch.Put(keys[k], bytes);
    if (writer.Compute(&row->front(), given[k], result)) return;
    gradients ? gradients->UndoPut() : batch.UndoPut();
    changed.rejected.push_back(keys[k].id);
  }));
  RB_RETURN_IF_ERROR(ExplainMismatch(store, table, mismatch));
  if (gradients) gradients->Finish(header);
  std::ranges::sort(changed.rejected);  // The order of the visits depends on the cache.
  return changed;
}

}  // namespace rowbank::server
