#include "client/batch/plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

// Hands out arrays from one block. Ask for the wider types first, which keeps them all aligned.
template <typename T>
std::span<T> Carve(char*& next, size_t count) {
  const std::span<T> array(reinterpret_cast<T*>(next), count);
  next += array.size_bytes();
  return array;
}

// Lists the distinct ids in `seen`, in order of first appearance, and returns their count. Writes
// each id's index among them to `numbers`. `table` is scratch for open addressing: its size is a
// power of two above the number of distinct ids.
size_t NumberIds(std::span<const int64_t> ids, std::span<uint32_t> table, int64_t* seen,
                 uint32_t* numbers, bool* firsts) {
  constexpr uint32_t kEmpty = UINT32_MAX;
  constexpr size_t kAhead = 16;
  std::memset(table.data(), 0xff, table.size_bytes());
  const size_t mask = table.size() - 1;
  // The result does not depend on the salt, which keeps any fixed set of ids from colliding.
  const auto salt = reinterpret_cast<uintptr_t>(table.data());
  for (size_t i = 0; i < ids.size(); ++i) {
    numbers[i] = static_cast<uint32_t>(Mix64(static_cast<uint64_t>(ids[i]) ^ salt) & mask);
  }
  uint32_t count = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size()) __builtin_prefetch(&table[numbers[i + kAhead]]);
    const int64_t id = ids[i];
    // An empty bucket reads as the next number, under which this id already stands. So a new id and
    // a repeated one take the same path, and only a collision takes a branch.
    seen[count] = id;
    size_t bucket = numbers[i];
    uint32_t number = std::min(table[bucket], count);
    while (seen[number] != id) {
      bucket = (bucket + 1) & mask;
      number = std::min(table[bucket], count);
    }
    const bool first = table[bucket] == kEmpty;
    table[bucket] = number;
    numbers[i] = number;
    firsts[i] = first;
    count += first ? 1 : 0;
  }
  return count;
}

}  // namespace

absl::Status Plan::CheckIds(const TableSpec& spec, std::span<const int64_t> ids) {
  if (ids.size() > kMaxIds) {
    return absl::InvalidArgumentError(
        absl::StrFormat("table %s: the call has %d ids, but the limit is %d", Quoted(spec.name),
                        ids.size(), kMaxIds));
  }
  if (!spec.rows) return absl::OkStatus();
  const auto rows = static_cast<uint64_t>(*spec.rows);
  const auto outside =
      std::ranges::find_if(ids, [rows](int64_t id) { return static_cast<uint64_t>(id) >= rows; });
  if (outside == ids.end()) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrFormat("table %s: id %d, at position %d, is out of range [0, %d)", Quoted(spec.name),
                      *outside, outside - ids.begin(), rows));
}

absl::StatusOr<std::shared_ptr<const Plan>> Plan::Make(const TableSpec& spec, int shards,
                                                       std::span<const int64_t> ids) {
  if (absl::Status status = CheckIds(spec, ids); !status.ok()) return status;
  const size_t listed = ids.size();
  const size_t most = std::min<size_t>(listed, spec.rows.value_or(INT64_MAX));
  const size_t buckets = std::min(std::bit_ceil(2 * most), size_t{1} << 32);

  auto plan = std::make_shared<Plan>();
  plan->padding_id_ = spec.padding_id;
  plan->memory_ =
      Buffer(most * sizeof(int64_t) + (shards + 1 + listed) * sizeof(uint32_t) + listed);
  char* next = plan->memory_.data();
  const auto distinct = Carve<int64_t>(next, most);
  const auto starts = plan->shard_starts_ = Carve<uint32_t>(next, shards + 1);
  const auto slots = plan->slots_ = Carve<uint32_t>(next, listed);
  const auto firsts = plan->firsts_ = Carve<bool>(next, listed);

  const Buffer scratch((most + 1) * sizeof(int64_t) + (buckets + shards) * sizeof(uint32_t));
  next = scratch.data();
  const auto seen = Carve<int64_t>(next, most + 1);
  const auto table = Carve<uint32_t>(next, buckets);
  const auto ends = Carve<uint32_t>(next, shards);
  const size_t count = NumberIds(ids, table, seen.data(), slots.data(), firsts.data());

  // A counting sort by shard. `places` holds each id's shard, and then its slot.
  const std::span<uint32_t> places = table;
  const std::optional<int64_t> padding_id = spec.padding_id;
  std::ranges::fill(starts, 0);
  for (size_t i = 0; i < count; ++i) {
    places[i] = seen[i] == padding_id ? kPadding : ShardOf(seen[i], shards);
    if (places[i] != kPadding) ++starts[places[i] + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::copy(starts.begin(), starts.end() - 1, ends.begin());
  for (size_t i = 0; i < count; ++i) {
    if (places[i] == kPadding) continue;
    places[i] = ends[places[i]]++;
    distinct[places[i]] = seen[i];
  }
  plan->distinct_ = distinct.first(starts.back());
  for (uint32_t& slot : slots) slot = places[slot];
  if (plan->distinct_.size() < count) {
    firsts[std::ranges::find(slots, kPadding) - slots.begin()] = false;
  }
  return plan;
}

std::shared_ptr<const Plan> Plan::WithTail(
    std::span<const std::shared_ptr<const IdFilter>> filters) const {
  const size_t shards = shard_starts_.size() - 1;
  auto plan = std::make_shared<Plan>();
  plan->padding_id_ = padding_id_;
  plan->memory_ = Buffer(distinct_.size_bytes() + (2 * shards + 1) * sizeof(uint32_t) +
                         slots_.size_bytes() + firsts_.size_bytes());
  char* next = plan->memory_.data();
  plan->distinct_ = Carve<int64_t>(next, distinct_.size());
  const auto starts = Carve<uint32_t>(next, 2 * shards + 1);
  plan->shard_starts_ = starts.first(shards + 1);
  plan->tail_starts_ = starts.last(shards + 1);
  plan->slots_ = Carve<uint32_t>(next, slots_.size());
  plan->firsts_ = Carve<bool>(next, firsts_.size());
  std::copy_n(firsts_.data(), firsts_.size(), plan->firsts_.data());

  // `places` holds whether each id comes first, and then its slot.
  const Buffer scratch(distinct_.size() * sizeof(uint32_t));
  const std::span<uint32_t> places = scratch.As<uint32_t>();
  std::ranges::fill(places, 0);
  for (const std::shared_ptr<const IdFilter>& filter : filters) {
    for (size_t i = 0; i < places.size(); ++i) places[i] |= filter->MayHave(distinct_[i]) ? 1 : 0;
  }
  std::array<uint32_t, 2> ends = {std::reduce(places.begin(), places.end()), 0};
  for (size_t shard = 0; shard < shards; ++shard) {
    starts[shard] = ends[1];
    starts[shards + shard] = ends[0];
    for (uint32_t i = shard_starts_[shard]; i < shard_starts_[shard + 1]; ++i) {
      places[i] = ends[places[i]]++;
      plan->distinct_[places[i]] = distinct_[i];
    }
  }
  starts.back() = ends[0];
  std::ranges::transform(slots_, plan->slots_.begin(),
                         [&](uint32_t slot) { return slot == kPadding ? slot : places[slot]; });
  return plan;
}

bool Plan::IsFor(std::span<const int64_t> ids) const {
  return std::ranges::equal(ids, slots_, [this](int64_t id, uint32_t slot) {
    return slot == kPadding ? id == padding_id_ : id == distinct_[slot];
  });
}

}  // namespace rowbank::client
