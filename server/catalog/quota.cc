#include "server/catalog/quota.h"

#include <algorithm>
#include <cmath>

#include "core/row_layout.h"
#include "core/sparse_layout.h"

namespace rowbank::server {

int64_t StoredBytes(const TableSpec& spec, int64_t rows_stored, int shards) {
  if (!spec.pattern) return rows_stored * static_cast<int64_t>(RowLayout(spec).stored_bytes());
  // No sum of the sizes that clients may claim can overflow then.
  constexpr int64_t kMostEntries = int64_t{1} << 44;
  const size_t entry_bytes =
      sizeof(int32_t) + sizeof(float) * SparseLayout(spec.optimizer).vectors();
  return std::clamp<int64_t>(spec.pattern->nnz, 0, kMostEntries) *
         static_cast<int64_t>(entry_bytes) / shards;
}

void Usage::Add(const std::string& name, bool staged, int64_t bytes) {
  Sizes& sizes = by_name_[name];
  (staged ? sizes.staged : sizes.live) += bytes;
}

int64_t Usage::bytes() const {
  int64_t sum = 0;
  for (const auto& [name, sizes] : by_name_) sum += std::max(sizes.live, sizes.staged);
  return sum;
}

int64_t Usage::live_bytes() const {
  int64_t sum = 0;
  for (const auto& [name, sizes] : by_name_) sum += sizes.live;
  return sum;
}

int64_t Usage::Replaceable(const std::string& name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return 0;
  return std::max<int64_t>(found->second.live - found->second.staged, 0);
}

int64_t RoomForRows(const Catalog& catalog, const ShardTable& table, int shards,
                    int64_t pending_bytes) {
  const v1::Quota quota = catalog.QuotaOf(table.ns);
  if (!quota.has_bytes() || table.spec.pattern) return INT64_MAX;
  Usage usage;
  size_t widest_row = 0;
  for (const std::shared_ptr<ShardTable>& one : catalog.TablesIn({table.ns})) {
    usage.Add(one->name(), one->is_staged(), StoredBytes(one->spec, one->rows_stored, shards));
    if (!one->spec.pattern) widest_row = std::max(widest_row, one->layout.stored_bytes());
  }
  // A shard's rows vary by the square root of their number.
  constexpr double kDeviations = 4;
  const double share = static_cast<double>(quota.bytes()) / shards;
  const double allowance =
      shards == 1 ? 0 : kDeviations * std::sqrt(share * static_cast<double>(widest_row));
  const auto used = static_cast<double>(usage.bytes() + pending_bytes);
  double room = catalog.IsFull(table.ns) ? 0 : std::max(share + allowance - used, 0.0);
  if (table.is_staged()) room += static_cast<double>(usage.Replaceable(table.name()));
  return static_cast<int64_t>(std::ceil(room / static_cast<double>(table.layout.stored_bytes())));
}

}  // namespace rowbank::server
