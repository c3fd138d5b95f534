// One shard's walk over a table that is being pruned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "core/row_layout.h"
#include "core/sparse_layout.h"
#include "rowbank/v1/sparse_shards.pb.h"
#include "server/catalog/catalog.h"
#include "storage/batch.h"
#include "storage/store.h"

namespace rowbank::server {

// Does what a v1::PruneShardRequest asks, a few rows at a time. The rows of a dense table that
// were never written count with their initial values. The table must not change meanwhile. One
// thread at a time may call it.
class PrunePass {
 public:
  // The caller has checked the request. The store, the table and the request must outlive the pass.
  PrunePass(storage::Store& store, ShardTable& table, const v1::PruneShardRequest& request,
            int shard_count);

  // Loads the next rows. Returns false if the page is full or no row is left.
  absl::StatusOr<bool> Advance();
  // Returns the id at which the next page starts, or nullopt after the last page.
  std::optional<int64_t> next_id() const { return next_id_; }

  // Each of these processes the loaded rows. Copy adds to `ids` the rows that keep an entry.
  void Count(std::span<uint32_t> counts) const;
  void Summarize(v1::PatternSummary& summary) const;
  void Copy(const ShardTable& staged, storage::Batch& batch, std::vector<int64_t>& ids) const;

 private:
  struct Row {
    int64_t id;
    std::span<const int32_t> columns;
    const float* floats;  // The values and, for a copy, their state.
    RowHeader header = {};
  };

  absl::Status LoadDense();
  absl::Status LoadDenseState(std::span<const int64_t> ids);
  absl::Status LoadSparse();
  // Calls `visit` with each entry's index in the row, and its rank.
  template <typename Visit>
  void ForEachRank(const Row& row, Visit visit) const;

  storage::Store& store_;
  ShardTable& table_;
  const v1::PruneShardRequest& request_;
  const int shard_count_;
  const SparseLayout layout_;
  const int position_bits_;
  const absl::uint128 rank_;
  const bool with_state_;
  std::optional<int64_t> next_id_;
  size_t work_ = 0;

  std::vector<Row> rows_;
  std::vector<int32_t> columns_;
  std::vector<float> floats_;
};

}  // namespace rowbank::server
