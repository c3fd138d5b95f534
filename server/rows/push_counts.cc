#include "server/rows/push_counts.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "core/ids.h"
#include "core/policies.h"
#include "core/status.h"

namespace rowbank::server {
namespace {

constexpr int kCountBits = 10;
constexpr uint32_t kCountMask = (1 << kCountBits) - 1;
static_assert(kMaxAdmitAfter <= kCountMask);

// Its entries are a fingerprint above a count, the latest first. Those that are unused are zero.
class Bucket {
 public:
  static constexpr int kEntries = 16;
  static constexpr size_t kBytes = kEntries * sizeof(uint32_t);

  explicit Bucket(std::optional<std::string_view> stored) {
    if (stored) stored->copy(reinterpret_cast<char*>(entries_.data()), kBytes);
  }

  // Returns whether the id has now been pushed `enough` times.
  bool Count(int64_t id, int64_t enough) {
    const uint32_t fingerprint = static_cast<uint32_t>(Mix64(id)) & ~kCountMask;
    const auto is_its = [&](uint32_t entry) { return (entry & ~kCountMask) == fingerprint; };
    // If it has none, it takes the place of the oldest.
    const auto place = std::find_if(entries_.begin(), entries_.end() - 1,
                                    [&](uint32_t entry) { return entry == 0 || is_its(entry); });
    const uint32_t count = (is_its(*place) ? *place & kCountMask : 0) + 1;
    if (count >= enough) {
      *std::shift_left(place, entries_.end(), 1) = 0;
      return true;
    }
    std::shift_right(entries_.begin(), place + 1, 1);
    entries_.front() = fingerprint | count;
    return false;
  }

  void Store(const storage::Key& key, storage::Batch& batch) const {
    if (entries_.front() == 0) return batch.Delete(key);
    std::memcpy(batch.Put(key, kBytes), entries_.data(), kBytes);
  }

 private:
  std::array<uint32_t, kEntries> entries_ = {};
};

// From the half of the hash that picks the shard, so that each shard has its share of the buckets.
uint32_t BucketOf(int64_t id, uint64_t buckets) {
  return static_cast<uint32_t>((Mix64(id) >> 32) * buckets >> 32);
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> CountPushes(storage::Store& store, uint32_t generation,
                                                  const TableSpec& spec,
                                                  std::span<const int64_t> ids,
                                                  storage::Batch& batch) {
  const uint64_t buckets = (spec.admit_window + Bucket::kEntries - 1) / Bucket::kEntries;
  std::vector<std::pair<uint32_t, uint32_t>> order(ids.size());  // Buckets, and places in `ids`.
  for (uint32_t i = 0; i < ids.size(); ++i) order[i] = {BucketOf(ids[i], buckets), i};
  std::ranges::sort(order);
  std::vector<storage::Key> keys;
  std::vector<size_t> starts;  // For each key, in `order`.
  for (size_t i = 0; i < order.size(); ++i) {
    if (i > 0 && order[i].first == order[i - 1].first) continue;
    keys.push_back({generation, storage::Kind::kPushCounts, order[i].first});
    starts.push_back(i);
  }
  starts.push_back(order.size());

  std::vector<uint32_t> admitted;
  RB_RETURN_IF_ERROR(
      store.Read(keys, Bucket::kBytes, [&](size_t k, std::optional<std::string_view> stored) {
        Bucket bucket(stored);
        for (size_t i = starts[k]; i < starts[k + 1]; ++i) {
          const uint32_t place = order[i].second;
          if (bucket.Count(ids[place], spec.admit_after)) admitted.push_back(place);
        }
        bucket.Store(keys[k], batch);
      }));
  return admitted;
}

}  // namespace rowbank::server
