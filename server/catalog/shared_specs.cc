#include "server/catalog/shared_specs.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace rowbank::server {
namespace {

struct SharedSpecs {
  absl::Mutex mutex;
  absl::flat_hash_map<uint64_t, std::weak_ptr<const TableSpec>> latest ABSL_GUARDED_BY(mutex);
  size_t cleanup_size ABSL_GUARDED_BY(mutex) = 0;
};

}  // namespace

std::shared_ptr<const TableSpec> ShareSpec(uint64_t table_id, TableSpec spec) {
  static auto* const specs = new SharedSpecs;
  const absl::MutexLock lock(&specs->mutex);
  if (specs->latest.size() >= specs->cleanup_size) {
    absl::erase_if(specs->latest, [](const auto& item) { return item.second.expired(); });
    specs->cleanup_size = 2 * specs->latest.size() + 16;
  }
  std::weak_ptr<const TableSpec>& latest = specs->latest[table_id];
  std::shared_ptr<const TableSpec> shared = latest.lock();
  if (shared == nullptr || *shared != spec) {
    latest = shared = std::make_shared<const TableSpec>(std::move(spec));
  }
  return shared;
}

}  // namespace rowbank::server
