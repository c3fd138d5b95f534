#include "server/rows/prune_pass.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <string_view>

#include "core/ids.h"
#include "core/status.h"
#include "proto/sparse_protocol.h"
#include "server/rows/optimizer.h"
#include "server/rows/rows.h"
#include "server/rows/sparse_rows.h"

namespace rowbank::server {
namespace {

constexpr size_t kRowsAtOnce = 4096;
constexpr size_t kEntriesAtOnce = 65'536;
// A page takes some milliseconds. A row is as much work as this many entries.
constexpr size_t kWorkOfPage = size_t{2} << 20;
constexpr size_t kWorkOfRow = 32;

constexpr size_t kHeaderFloats = sizeof(RowHeader) / sizeof(float);

}  // namespace

PrunePass::PrunePass(storage::Store& store, ShardTable& table, const v1::PruneShardRequest& request,
                     int shard_count)
    : store_(store),
      table_(table),
      request_(request),
      shard_count_(shard_count),
      layout_(table.spec.optimizer),
      position_bits_(wire::PositionBits(*table.live())),
      rank_(absl::MakeUint128(request.rank().high(), request.rank().low())),
      with_state_(request.pass() == v1::PruneShardRequest::PASS_COPY),
      next_id_(request.first_id()) {}

absl::StatusOr<bool> PrunePass::Advance() {
  if (!next_id_ || work_ >= kWorkOfPage) return false;
  rows_.clear();
  RB_RETURN_IF_ERROR(table_.spec.pattern ? LoadSparse() : LoadDense());
  for (const Row& row : rows_) work_ += kWorkOfRow + row.columns.size();
  return true;
}

absl::Status PrunePass::LoadDense() {
  const TableSpec& spec = table_.spec;
  const size_t dim = spec.dim;
  std::vector<int64_t> ids;
  int64_t id = *next_id_;
  for (const size_t most = std::min(kRowsAtOnce, kEntriesAtOnce / dim);
       id < table_.row_limit && ids.size() < most; ++id) {
    if (ShardOf(id, shard_count_) == request_.shard() && id != spec.padding_id) ids.push_back(id);
  }
  next_id_ = id < table_.row_limit ? std::optional(id) : std::nullopt;

  columns_.resize(dim);
  std::iota(columns_.begin(), columns_.end(), 0);
  floats_.resize(ids.size() * dim);
  RB_RETURN_IF_ERROR(ReadRows(store_, table_, ids, floats_.data()));
  for (size_t i = 0; i < ids.size(); ++i) rows_.push_back({ids[i], columns_, &floats_[i * dim]});
  return with_state_ ? LoadDenseState(ids) : absl::OkStatus();
}

absl::Status PrunePass::LoadDenseState(std::span<const int64_t> ids) {
  const size_t dim = table_.spec.dim;
  const size_t floats = layout_.Floats(dim);
  std::vector<float> whole(ids.size() * floats);
  const std::vector<storage::Key> keys = table_.KeysFor(storage::Kind::kRow, ids);
  for (size_t i = 0; i < ids.size(); ++i) {
    std::copy_n(rows_[i].floats, dim, &whole[i * floats]);
    rows_[i].floats = &whole[i * floats];
  }
  floats_ = std::move(whole);
  // ReadRows has checked the sizes.
  const RowLayout& stored = table_.layout;
  return store_.Read(
      keys, stored.stored_bytes(), [&](size_t i, std::optional<std::string_view> row) {
        float* const state = floats_.data() + i * floats + dim;
        if (!row) return InitializeState(table_.spec.optimizer, table_.spec.dim, state);
        // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size has been checked.
        rows_[i].header = RowLayout::Header(row->data());
        std::memcpy(state, row->data() + stored.state_offset(), stored.state_bytes());
      });
}

absl::Status PrunePass::LoadSparse() {
  CheckpointPattern(store_, table_);
  RB_ASSIGN_OR_RETURN(const PatternPage page,
                      ListRows(store_, table_, *next_id_, kRowsAtOnce, kEntriesAtOnce));
  next_id_ = page.ids.empty() ? std::nullopt : std::optional(page.ids.back() + 1);
  const SparseRows rows = {page.ids, page.lengths};
  const size_t entries = std::accumulate(page.lengths.begin(), page.lengths.end(), size_t{0});
  columns_.resize(entries);
  RB_RETURN_IF_ERROR(ReadColumns(store_, table_, rows, columns_.data()));
  if (with_state_) {
    floats_.resize(entries * layout_.vectors() +
                   page.ids.size() * layout_.RowBytes(0) / sizeof(float));
    RB_RETURN_IF_ERROR(ReadStored(store_, table_, rows, reinterpret_cast<char*>(floats_.data())));
  } else {
    floats_.resize(entries);
    RB_RETURN_IF_ERROR(ReadValues(store_, table_, rows, floats_.data()));
  }

  const int32_t* columns = columns_.data();
  const float* floats = floats_.data();
  for (size_t i = 0; i < page.ids.size(); ++i) {
    const size_t length = page.lengths[i];
    Row& row = rows_.emplace_back(Row{page.ids[i], {columns, length}, floats});
    if (with_state_) {
      std::memcpy(static_cast<void*>(&row.header), floats, sizeof(RowHeader));
      row.floats += kHeaderFloats;
    }
    columns += length;
    floats = row.floats + (with_state_ ? layout_.Floats(length) : length);
  }
  return absl::OkStatus();
}

template <typename Visit>
void PrunePass::ForEachRank(const Row& row, Visit visit) const {
  const absl::uint128 first = absl::uint128(row.id) * table_.spec.dim;
  for (size_t i = 0; i < row.columns.size(); ++i) {
    const uint32_t smallness = ~std::bit_cast<uint32_t>(row.floats[i]) & 0x7fffffff;
    visit(i, (absl::uint128(smallness) << position_bits_) + first + row.columns[i]);
  }
}

void PrunePass::Count(std::span<uint32_t> counts) const {
  const int shift = static_cast<int>(request_.shift());
  for (const Row& row : rows_) {
    ForEachRank(row, [&](size_t, absl::uint128 rank) {
      const absl::uint128 bucket = (rank - rank_) >> shift;
      if (rank >= rank_ && bucket < counts.size()) ++counts[absl::Uint128Low64(bucket)];
    });
  }
}

void PrunePass::Summarize(v1::PatternSummary& summary) const {
  int64_t nnz = summary.nnz();
  uint64_t fingerprint = summary.fingerprint();
  for (const Row& row : rows_) {
    ForEachRank(row, [&](size_t i, absl::uint128 rank) {
      if (rank >= rank_) return;
      ++nnz;
      fingerprint += EntryHash(row.id, row.columns[i]);
    });
  }
  summary.set_nnz(nnz);
  summary.set_fingerprint(fingerprint);
}

void PrunePass::Copy(const ShardTable& staged, storage::Batch& batch,
                     std::vector<int64_t>& ids) const {
  std::vector<int32_t> kept;  // The survivors' indexes, and then their columns.
  std::vector<float> floats;
  for (const Row& row : rows_) {
    kept.clear();
    ForEachRank(row, [&](size_t i, absl::uint128 rank) {
      if (rank < rank_) kept.push_back(static_cast<int32_t>(i));
    });
    if (kept.empty()) continue;
    floats.resize(layout_.Floats(kept.size()));
    float* out = floats.data();
    const float* vector = row.floats;
    for (size_t v = 0; v < layout_.vectors(); ++v, vector += row.columns.size()) {
      for (const int32_t i : kept) *out++ = vector[i];
    }
    std::copy_n(vector, layout_.scalars(), out);
    for (int32_t& i : kept) i = row.columns[i];
    PutNewRow(staged, row.id, kept, row.header, floats, batch);
    ids.push_back(row.id);
  }
}

}  // namespace rowbank::server
