#include "server/node/prefetcher.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "core/sparse_layout.h"
#include "core/status.h"
#include "storage/prefetch.h"

namespace rowbank::server {
namespace {

// What a thread holds, and what it copies under the shard's lock at one time.
constexpr size_t kBytesAtOnce = size_t{64} << 10;
constexpr size_t kKeysAtOnce = 4096;
constexpr size_t kNamesAtOnce = 64;  // Of string keys, which are seldom long.

void PrefetchRows(storage::Store& store, const ShardTable& table, std::span<int64_t> ids,
                  const std::atomic<bool>& stop) {
  std::ranges::sort(ids);  // Neighbours share the database's blocks.
  // Of a sparse variable it takes each row's first chunk, which for most rows is all.
  const storage::Kind kind = table.spec.pattern ? storage::Kind::kSparseRow : storage::Kind::kRow;
  const size_t row_bytes = table.spec.pattern ? kChunkBytes : table.layout.stored_bytes();
  const size_t at_once = std::max<size_t>(1, kBytesAtOnce / (row_bytes + 64));
  std::vector<storage::Key> keys;
  for (; !ids.empty() && !table.dropped; ids = ids.subspan(keys.size())) {
    keys = table.KeysFor(kind, ids.first(std::min(kKeysAtOnce, ids.size())));
    // The lookup will meet the same error, and has someone to tell.
    if (!storage::PrefetchKeys(store, keys, at_once, stop).ok()) return;
    if (!table.has_keys()) continue;
    for (storage::Key& key : keys) key.kind = storage::Kind::kKey;
    if (!storage::PrefetchKeys(store, keys, kNamesAtOnce, stop).ok()) return;
  }
}

}  // namespace

absl::Status Prefetcher::Add(const std::shared_ptr<Shard>& shard, const v1::TableRef& ref,
                             std::vector<int64_t> ids) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, shard->catalog().Find(ref));
  RB_RETURN_IF_ERROR(shard->CheckIds(*table, ids));
  if (ids.empty()) return absl::OkStatus();
  const size_t bytes = ids.size() * sizeof(int64_t);
  queue_.Add(bytes, [shard, table, ids = std::move(ids)](const std::atomic<bool>& stop) mutable {
    PrefetchRows(shard->store(), *table, ids, stop);
  });
  return absl::OkStatus();
}

}  // namespace rowbank::server
