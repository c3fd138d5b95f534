#include "storage/walk.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/status.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

constexpr size_t kBytesPeekedAtOnce = size_t{64} << 10;
constexpr size_t kMostPeekedAtOnce = 128;

void StepThroughCache(StoreState& state, CacheWalk& walk,
                      absl::FunctionRef<void(const Slot&)> visit) {
  const absl::MutexLock lock(&state.mutex);
  state.cache.Walk(walk, visit);
}

// Values taken under the store's lock, to be visited after it.
class Copies {
 public:
  explicit Copies(size_t bytes_wanted) : bytes_wanted_(bytes_wanted) {}

  void Add(int64_t id, std::string_view value) {
    entries_.push_back({id, value.size()});
    bytes_ += value.substr(0, bytes_wanted_);
  }

  void VisitAndClear(WalkVisitor visit) {
    std::string_view rest = bytes_;
    for (const auto [id, size] : entries_) {
      const std::string_view head = rest.substr(0, std::min(size, bytes_wanted_));
      visit({id, size, head});
      rest.remove_prefix(head.size());
    }
    entries_.clear();
    bytes_.clear();
  }

 private:
  struct Entry {
    int64_t id;
    size_t size;
  };

  const size_t bytes_wanted_;
  std::vector<Entry> entries_;
  std::string bytes_;
};

// The ids up to `last_id` that have been written or deleted since the last checkpoint. The database
// has the latest value of any other.
struct Unwritten {
  std::vector<int64_t> ids;
  int64_t last_id = INT64_MAX;

  void KeepLowest(size_t count) {
    if (ids.size() <= count) return;
    std::ranges::nth_element(ids, ids.begin() + static_cast<ptrdiff_t>(count - 1));
    ids.resize(count);
    last_id = ids.back();
  }
};

Unwritten FindUnwritten(const Store& store, const WalkOptions& options, int64_t first_id) {
  while (true) {
    Unwritten found;
    CacheWalk walk = {.table = options.table, .kind = options.kind, .only_unwritten = true};
    while (walk.state == CacheWalk::State::kUnderWay) {
      StepThroughCache(store.state(), walk, [&](const Slot& slot) {
        if (slot.chunk == 0 && slot.id >= first_id && slot.id <= found.last_id) {
          found.ids.push_back(slot.id);
        }
      });
      if (found.ids.size() > options.most_unwritten / 2 * 3) {
        found.KeepLowest(options.most_unwritten);
      }
    }
    if (walk.state == CacheWalk::State::kRehashed) continue;  // The index has doubled or halved.
    found.KeepLowest(options.most_unwritten);
    std::ranges::sort(found.ids);
    return found;
  }
}

absl::Status VisitLatest(const Store& store, const WalkOptions& options,
                         std::span<const int64_t> ids, WalkVisitor visit) {
  const size_t at_once =
      std::min(kBytesPeekedAtOnce / (options.bytes_wanted + 1) + 1, kMostPeekedAtOnce);
  Copies copies(options.bytes_wanted);
  std::vector<Key> keys;
  for (; !ids.empty(); ids = ids.subspan(keys.size())) {
    keys.resize(std::min(at_once, ids.size()));
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = {options.table, options.kind, ids[i]};
    RB_RETURN_IF_ERROR(store.Peek(keys, [&](size_t i, std::optional<std::string_view> value) {
      if (value) copies.Add(keys[i].id, *value);
    }));
    copies.VisitAndClear(visit);
  }
  return absl::OkStatus();
}

// Visits the database's values that are not in `unwritten`, and returns the page's last id.
absl::StatusOr<int64_t> VisitWritten(Database& database, const WalkOptions& options,
                                     int64_t first_id, const Unwritten& unwritten,
                                     WalkVisitor visit) {
  constexpr size_t kKeysBetweenClocks = 64;
  const absl::Time deadline = SteadyNow() + options.time_limit;
  int64_t last_id = unwritten.last_id;
  auto newer = unwritten.ids.begin();
  size_t count = 0;
  RB_RETURN_IF_ERROR(database.Scan(
      {options.table, options.kind, first_id}, [&](const Key& key, std::string_view value) {
        if (key.id > last_id) return false;
        while (newer != unwritten.ids.end() && *newer < key.id) ++newer;
        const bool replaced = newer != unwritten.ids.end() && *newer == key.id;
        if (key.chunk == 0 && !replaced) visit({key.id, value.size(), value});
        if (++count % kKeysBetweenClocks == 0 && SteadyNow() > deadline) last_id = key.id;
        return true;
      }));
  return last_id;
}

std::optional<int64_t> IdAfter(int64_t id) {
  return id == INT64_MAX ? std::nullopt : std::optional(id + 1);
}

}  // namespace

bool WalkCached(const Store& store, const WalkOptions& options, WalkVisitor visit) {
  const absl::Time deadline = SteadyNow() + options.time_limit;
  Copies copies(options.bytes_wanted);
  CacheWalk walk = {options.table, options.kind, options.bytes_wanted};
  while (walk.state == CacheWalk::State::kUnderWay) {
    StepThroughCache(store.state(), walk, [&](const Slot& slot) {
      if (slot.chunk == 0 && slot.state == Slot::State::kPresent) copies.Add(slot.id, slot.value());
    });
    if (!walk.saw_all || SteadyNow() > deadline) return false;
    copies.VisitAndClear(visit);
  }
  return walk.state == CacheWalk::State::kDone;
}

absl::StatusOr<std::optional<int64_t>> WalkPage(Store& store, const WalkOptions& options,
                                                int64_t first_id, WalkVisitor visit) {
  // First, so that the database has whatever a checkpoint takes out of the list meanwhile.
  const Unwritten unwritten = FindUnwritten(store, options, first_id);
  RB_ASSIGN_OR_RETURN(const int64_t last_id,
                      VisitWritten(*store.state().database, options, first_id, unwritten, visit));
  const auto end = std::ranges::upper_bound(unwritten.ids, last_id);
  RB_RETURN_IF_ERROR(VisitLatest(store, options, {unwritten.ids.begin(), end}, visit));
  return IdAfter(last_id);
}

absl::StatusOr<std::optional<int64_t>> WalkPage(Database& database, const WalkOptions& options,
                                                int64_t first_id, WalkVisitor visit) {
  RB_ASSIGN_OR_RETURN(const int64_t last_id, VisitWritten(database, options, first_id, {}, visit));
  return IdAfter(last_id);
}

std::vector<Key> UnwrittenKeys(const Store& store, uint32_t table, Kind kind) {
  StoreState& state = store.state();
  const absl::MutexLock lock(&state.mutex);
  const std::vector<Slot*> slots = state.cache.Unwritten({table, kind, INT64_MIN});
  std::vector<Key> keys(slots.size());
  std::ranges::transform(slots, keys.begin(), &Slot::key);
  return keys;
}

}  // namespace rowbank::storage
