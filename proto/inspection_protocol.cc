#include "proto/inspection_protocol.h"

#include <array>
#include <cmath>

#include "absl/strings/str_format.h"

namespace rowbank::wire {
namespace {

constexpr int kOctaveBits = 6;
constexpr int kBucketsPerOctave = 1 << kOctaveBits;

// The edges from 1 up to 2. Buckets are found in this table, so a norm never lies on the wrong side
// of an edge that is reported.
const std::array<double, kBucketsPerOctave>& OctaveEdges() {
  static const auto edges = [] {
    std::array<double, kBucketsPerOctave> made = {};
    for (int i = 0; i < kBucketsPerOctave; ++i) {
      made[i] = static_cast<float>(std::exp2(1.0 * i / kBucketsPerOctave));  // Alike in any libm.
    }
    return made;
  }();
  return edges;
}

double LowerEdge(int bucket) {
  return std::ldexp(OctaveEdges()[bucket & (kBucketsPerOctave - 1)], bucket >> kOctaveBits);
}

int BucketOf(double norm) {
  int exponent = 0;
  const double mantissa = 2 * std::frexp(norm, &exponent);
  const auto above = std::ranges::upper_bound(OctaveEdges(), mantissa) - OctaveEdges().begin();
  return (exponent - 1) * kBucketsPerOctave + static_cast<int>(above) - 1;
}

}  // namespace

absl::Status CheckBetween(const char* what, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s must be from %d to %d, not %d", what, low, high, value));
}

v1::RowState Summary(int64_t id, double norm, const RowHeader& header) {
  v1::RowState row;
  row.set_id(id);
  row.set_stored(true);
  row.set_norm(norm);
  row.set_updates(header.updates);
  row.set_last_step(header.last_step);
  row.set_write_time(header.write_time);
  return row;
}

void Tally::Count(int64_t rows, int64_t bytes, double min_norm, double norm_sum, double max_norm) {
  if (rows == 0) return;
  sums_.set_min_norm(sums_.rows() == 0 ? min_norm : std::min(sums_.min_norm(), min_norm));
  sums_.set_max_norm(std::max(sums_.max_norm(), max_norm));
  sums_.set_norm_sum(sums_.norm_sum() + norm_sum);
  sums_.set_rows(sums_.rows() + rows);
  sums_.set_bytes(sums_.bytes() + bytes);
}

void Tally::Add(int64_t id, size_t bytes, double norm, const RowHeader& header) {
  Count(1, static_cast<int64_t>(bytes), norm, norm, norm);
  if (norm > 0) ++buckets_[BucketOf(norm)];
  const auto summary = [&] { return Summary(id, norm, header); };
  largest_.Offer(norm, id, summary);
  most_updated_.Offer(header.updates, id, summary);
  stalest_.Offer(~header.last_step, id, summary);
}

void Tally::Merge(const v1::RowTally& page) {
  Count(page.rows(), page.bytes(), page.min_norm(), page.norm_sum(), page.max_norm());
  for (const auto& [bucket, count] : page.norm_buckets()) buckets_[bucket] += count;
  const auto offer = [](auto& best, auto score, const v1::RowState& row) {
    best.Offer(score, row.id(), [&] { return row; });
  };
  for (const v1::RowState& row : page.largest()) offer(largest_, row.norm(), row);
  for (const v1::RowState& row : page.most_updated()) offer(most_updated_, row.updates(), row);
  for (const v1::RowState& row : page.stalest()) offer(stalest_, ~row.last_step(), row);
}

v1::RowTally Tally::Take() {
  for (const auto& [bucket, count] : buckets_) (*sums_.mutable_norm_buckets())[bucket] = count;
  largest_.MoveTo(*sums_.mutable_largest());
  most_updated_.MoveTo(*sums_.mutable_most_updated());
  stalest_.MoveTo(*sums_.mutable_stalest());
  return std::move(sums_);
}

v1::TableStats::Norms NormsOf(const v1::RowTally& tally, int bins) {
  v1::TableStats::Norms norms;
  if (tally.rows() == 0) return norms;
  norms.set_min(tally.min_norm());
  norms.set_mean(std::clamp(tally.norm_sum() / static_cast<double>(tally.rows()), tally.min_norm(),
                            tally.max_norm()));
  norms.set_max(tally.max_norm());
  norms.set_zeros(tally.rows());
  if (tally.norm_buckets().empty()) return norms;

  int low = INT32_MAX;
  int high = INT32_MIN;
  for (const auto& [bucket, count] : tally.norm_buckets()) {
    low = std::min(low, bucket);
    high = std::max(high, bucket);
  }
  const int width = (high - low) / bins + 1;
  norms.mutable_counts()->Resize((high - low) / width + 1, 0);
  for (const auto& [bucket, count] : tally.norm_buckets()) {
    (*norms.mutable_counts())[(bucket - low) / width] += count;
    norms.set_zeros(norms.zeros() - count);
  }
  for (int i = 0; i <= norms.counts_size(); ++i) norms.add_edges(LowerEdge(low + i * width));
  return norms;
}

}  // namespace rowbank::wire
