// What both ends of inspection_shards.proto must agree on: its limits, and how the results of pages
// add up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/row_layout.h"
#include "proto/rpcs.h"
#include "rowbank/v1/inspection_shards.pb.h"

namespace rowbank::wire {

inline constexpr int kMaxListedRows = 1000;
inline constexpr int kMaxBins = 1000;

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

// Returns InvalidArgument, naming `what`, unless low <= value <= high.
absl::Status CheckBetween(const char* what, int64_t value, int64_t low, int64_t high);

// Keeps the `count` items of highest score. Of equal scores, the lower id wins.
template <typename Score, typename Item>
class Best {
 public:
  explicit Best(size_t count) : count_(count) {}

  // Calls `make` for the item only if it is among the best so far.
  template <typename Make>
  void Offer(Score score, int64_t id, const Make& make) {
    if (heap_.size() == count_) {
      if (count_ == 0 || !Beats({score, id}, heap_.front().first)) return;
      std::ranges::pop_heap(heap_, Beats, &Entry::first);
      heap_.pop_back();
    }
    heap_.emplace_back(Rank{score, id}, make());
    std::ranges::push_heap(heap_, Beats, &Entry::first);
  }

  // Moves the items out, best first.
  void MoveTo(google::protobuf::RepeatedPtrField<Item>& out) {
    std::ranges::sort_heap(heap_, Beats, &Entry::first);
    for (Entry& entry : std::exchange(heap_, {})) out.Add(std::move(entry.second));
  }

 private:
  struct Rank {
    Score score;
    int64_t id;
  };
  using Entry = std::pair<Rank, Item>;

  static bool Beats(const Rank& a, const Rank& b) {
    return a.score != b.score ? a.score > b.score : a.id < b.id;
  }

  size_t count_;
  std::vector<Entry> heap_;  // The worst is at the front.
};

// A stored row, without its values.
v1::RowState Summary(int64_t id, double norm, const RowHeader& header);

// Adds up rows, or the tallies of pages, in any order. It is not thread-safe.
class Tally {
 public:
  explicit Tally(size_t top) : largest_(top), most_updated_(top), stalest_(top) {}

  void Add(int64_t id, size_t bytes, double norm, const RowHeader& header);
  void Merge(const v1::RowTally& page);
  // Returns the result. The tally cannot be used afterwards.
  v1::RowTally Take();

 private:
  void Count(int64_t rows, int64_t bytes, double min_norm, double norm_sum, double max_norm);

  v1::RowTally sums_;
  absl::flat_hash_map<int32_t, int64_t> buckets_;
  Best<double, v1::RowState> largest_;
  Best<uint32_t, v1::RowState> most_updated_;
  Best<int64_t, v1::RowState> stalest_;  // By the complement of the step.
};

// Joins the tally's buckets into at most `bins`.
v1::TableStats::Norms NormsOf(const v1::RowTally& tally, int bins);

}  // namespace rowbank::wire
