#include "server/catalog/quota.h"

#include <algorithm>
#include <cmath>

#include "core/row_layout.h"
#include "core/sparse_layout.h"

namespace rowbank::server {
namespace {

int KindOf(const UsageKey& key) { return (key.staged ? 2 : 0) + (key.temporary ? 1 : 0); }

}  // namespace

int64_t StoredBytes(const TableSpec& spec, int64_t rows_stored, int shards) {
  if (!spec.pattern) return rows_stored * static_cast<int64_t>(RowLayout(spec).stored_bytes());
  // No sum of the sizes that clients may claim can overflow then.
  constexpr int64_t kMostEntries = int64_t{1} << 44;
  const size_t entry_bytes =
      sizeof(int32_t) + sizeof(float) * SparseLayout(spec.optimizer).vectors();
  return std::clamp<int64_t>(spec.pattern->nnz, 0, kMostEntries) *
         static_cast<int64_t>(entry_bytes) / shards;
}

UsageKey UsageKey::Of(const std::string& name, bool staged, bool temporary) {
  return {temporary ? name.substr(0, name.rfind('~')) : name, staged, temporary};
}

void Usage::Add(const UsageKey& key, int64_t amount) { by_name_[key.name][KindOf(key)] += amount; }

int64_t Usage::total() const {
  int64_t sum = 0;
  for (const auto& [name, kinds] : by_name_) sum += std::ranges::max(kinds);
  return sum;
}

int64_t Usage::total_without_staged() const {
  int64_t sum = 0;
  for (const auto& [name, kinds] : by_name_) sum += std::max(kinds[0], kinds[1]);
  return sum;
}

int64_t Usage::Uncounted(const UsageKey& key) const {
  const auto found = by_name_.find(key.name);
  return found == by_name_.end() ? 0 : std::ranges::max(found->second) - found->second[KindOf(key)];
}

int64_t RoomForRows(const Catalog& catalog, const ShardTable& table, int shards,
                    int64_t pending_bytes) {
  const v1::Quota quota = catalog.QuotaOf(table.ns);
  if (!quota.has_bytes() || table.spec.pattern) return INT64_MAX;
  Usage usage;
  size_t row_of_each = 0;
  for (const std::shared_ptr<ShardTable>& one : catalog.TablesIn({table.ns})) {
    usage.Add(UsageKey::Of(*one), StoredBytes(one->spec, one->rows_stored, shards));
    if (!one->spec.pattern) row_of_each += one->layout.stored_bytes();
  }
  // A shard's rows vary by the square root of their number. At worst all tables have the same ids,
  // and vary together.
  constexpr double kDeviations = 4;
  const double share = static_cast<double>(quota.bytes()) / shards;
  const double allowance =
      shards == 1 ? 0 : kDeviations * std::sqrt(share * static_cast<double>(row_of_each));
  const auto used = static_cast<double>(usage.total() + pending_bytes);
  double room = catalog.IsFull(table.ns) ? 0 : std::max(share + allowance - used, 0.0);
  room += static_cast<double>(usage.Uncounted(UsageKey::Of(table)));
  return static_cast<int64_t>(std::ceil(room / static_cast<double>(table.layout.stored_bytes())));
}

}  // namespace rowbank::server
