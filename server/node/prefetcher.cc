#include "server/node/prefetcher.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "server/rows/row_keys.h"

namespace rowbank::server {
namespace {

// What a thread holds, and what it copies under the shard's lock at one time.
constexpr size_t kBytesAtOnce = size_t{64} << 10;
constexpr size_t kKeysAtOnce = 4096;
constexpr size_t kNamesAtOnce = 64;  // Of string keys, which are seldom long.

void Prefetch(storage::Store& store, const ShardTable& table, std::span<int64_t> ids,
              const std::atomic<bool>& stop) {
  std::ranges::sort(ids);  // Neighbours share the database's blocks.
  // Of a sparse variable it takes each row's first chunk, which for most rows is all.
  const storage::Kind kind = table.spec.pattern ? storage::Kind::kSparseRow : storage::Kind::kRow;
  const size_t row_bytes = table.spec.pattern ? kChunkBytes : table.layout.stored_bytes();
  const size_t at_once = std::max<size_t>(1, kBytesAtOnce / (row_bytes + 64));
  std::vector<storage::Key> keys;
  for (; !ids.empty() && !table.dropped; ids = ids.subspan(keys.size())) {
    keys.resize(std::min(kKeysAtOnce, ids.size()));
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = {table.generation, kind, ids[i]};
    // The lookup will meet the same error, and has someone to tell.
    if (!store.Prefetch(keys, at_once, stop).ok()) return;
    if (!HasKeys(table)) continue;
    for (storage::Key& key : keys) key.kind = storage::Kind::kKey;
    if (!store.Prefetch(keys, kNamesAtOnce, stop).ok()) return;
  }
}

}  // namespace

absl::Status Prefetcher::Add(const std::shared_ptr<Shard>& shard, const v1::TableRef& ref,
                             std::vector<int64_t> ids) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, shard->catalog().Find(ref));
  if (const absl::Status checked = shard->CheckIds(*table, ids); !checked.ok()) {
    return Prefixed("table " + Quoted(table->spec.name), checked);
  }
  if (ids.empty()) return absl::OkStatus();
  const size_t bytes = ids.size() * sizeof(int64_t);
  queue_.Add(bytes, [shard, table, ids = std::move(ids)](const std::atomic<bool>& stop) mutable {
    Prefetch(shard->store(), *table, ids, stop);
  });
  return absl::OkStatus();
}

}  // namespace rowbank::server
