#include "server/node/table_meters.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "core/histogram.h"
#include "core/ids.h"
#include "core/random.h"
#include "server/rows/norm.h"

namespace rowbank::server {
namespace {

constexpr std::array<double, 23> kGradientNorms = {1e-8, 3e-8, 1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5,
                                                   1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1,  0.3,
                                                   1,    3,    10,   30,   100,  300,  1000};
constexpr std::array<double, 12> kStaleness = {0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024};

// Picks rows out of all that one thread is shown, at random gaps, so that every row is as likely as
// any other and those in between cost nothing.
class RowSampler {
 public:
  // Calls `take` with the index of each that it picks among the next `count`.
  template <typename Take>
  void Show(size_t count, const Take& take) {
    for (; next_ < count; next_ += 1 + Mix64(++state_) % (2 * kMeanGap - 1)) take(next_);
    next_ -= count;
  }

 private:
  static constexpr size_t kMeanGap = 128;

  uint64_t state_ = RandomId();
  size_t next_ = 0;
};

}  // namespace

class TableMeters::Meter {
 public:
  explicit Meter(std::string ns) : ns(std::move(ns)) {}

  // A mark is the count of pushes, from an origin that lies above any mark of an earlier process.
  uint64_t mark() const { return origin_ + pushes_; }

  void NotePush(const v1::TableWrite& push, uint64_t lookup_mark) {
    const absl::MutexLock lock(&mutex_);
    const bool same_step = push.step_given() && push.step() == given_step_;
    given_step_ = push.step_given() ? push.step() : 0;
    const uint64_t before = same_step ? mark() - 1 : origin_ + pushes_++;
    if (lookup_mark >= origin_ && lookup_mark <= mark()) {
      staleness_.Add(static_cast<double>(before - std::min(before, lookup_mark)));
    }
  }

  void Report(v1::TableStatus& table) const {
    table.set_rows_read(rows_read);
    table.set_rows_written(rows_written);
    table.set_pushes(pushes_);
    gradient_norms.CopyTo(*table.mutable_gradient_norms());
    staleness_.CopyTo(*table.mutable_staleness());
  }

  const std::string ns;
  std::atomic<uint64_t> rows_read = 0;
  std::atomic<uint64_t> rows_written = 0;
  Histogram<kGradientNorms> gradient_norms;

 private:
  const uint64_t origin_ = absl::ToUnixNanos(absl::Now());
  std::atomic<uint64_t> pushes_ = 0;
  Histogram<kStaleness> staleness_;
  absl::Mutex mutex_;
  int64_t given_step_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the last push, if it gave one.
};

TableMeters::TableMeters(Finder find) : find_(std::move(find)) {}

TableMeters::~TableMeters() = default;

void TableMeters::With(uint32_t generation, absl::FunctionRef<void(Meter&)> use) {
  {
    const absl::ReaderMutexLock lock(&mutex_);
    if (const auto found = meters_.find(generation); found != meters_.end()) {
      return use(*found->second);
    }
  }
  const std::shared_ptr<ShardTable> table = find_(generation);
  if (table == nullptr) return;
  const absl::MutexLock lock(&mutex_);
  if (meters_.size() >= cleanup_size_) {
    absl::erase_if(meters_, [&](const auto& item) { return find_(item.first) == nullptr; });
    cleanup_size_ = 2 * meters_.size() + 16;
  }
  std::unique_ptr<Meter>& meter = meters_[generation];
  if (meter == nullptr) meter = std::make_unique<Meter>(table->ns);
  use(*meter);
}

void TableMeters::NoteLookup(const v1::ReadPartsRequest& request, v1::ReadPartsResponse& reply) {
  std::vector<uint64_t> rows(request.tables_size());
  for (const v1::Part& part : request.parts()) {
    for (const v1::Segment& segment : part.segments()) rows[segment.table()] += segment.count();
  }
  reply.mutable_marks()->Resize(request.tables_size(), 0);
  for (int i = 0; i < request.tables_size(); ++i) {
    With(request.tables(i).generation(), [&](Meter& meter) {
      if (meter.ns != request.tables(i).namespace_()) return;  // Nothing has checked it yet.
      if (!request.ahead()) meter.rows_read += rows[i];        // Its lookup counts them.
      reply.set_marks(i, meter.mark());
    });
  }
}

void TableMeters::NoteRowsRead(uint32_t generation, size_t rows) {
  With(generation, [&](Meter& meter) { meter.rows_read += rows; });
}

void TableMeters::SampleGradients(const v1::WritePartsRequest& request, const v1::Part& part,
                                  const PartData& data) {
  if (request.kind() != v1::WRITE_KIND_PUSH) return;
  thread_local RowSampler sampler;
  size_t start = 0;  // Of the segment's values, or in a sparse variable of row `next_row`.
  size_t next_row = 0;
  for (const v1::Segment& segment : part.segments()) {
    const v1::TableRef& table = request.tables(static_cast<int>(segment.table())).table();
    const size_t dim = table.dim();
    sampler.Show(segment.count(), [&](size_t row) {
      for (; data.lengths && next_row < row; ++next_row) start += (*data.lengths)[next_row];
      const double norm = Norm(data.lengths ? data.values.subspan(start, (*data.lengths)[row])
                                            : data.values.subspan(start + row * dim, dim));
      With(table.generation(), [&](Meter& meter) { meter.gradient_norms.Add(norm); });
    });
    start += segment.count() * dim;
  }
}

void TableMeters::NoteWrite(const v1::WritePartsRequest& request,
                            const v1::WritePartsResponse& reply) {
  struct Share {
    uint64_t rows = 0;
    std::optional<uint64_t> lookup_mark;
  };
  std::vector<Share> shares(request.tables_size());
  for (int i = 0; i < request.parts_size(); ++i) {
    if (reply.parts(i).code() != 0) {
      ++refused_parts_;
      continue;
    }
    for (const v1::Segment& segment : request.parts(i).segments()) {
      Share& share = shares[segment.table()];
      share.rows += segment.count();
      if (segment.has_lookup_mark()) share.lookup_mark = segment.lookup_mark();
    }
  }
  for (int i = 0; i < request.tables_size(); ++i) {
    const Share& share = shares[i];
    if (share.rows == 0 && !share.lookup_mark) continue;
    With(request.tables(i).table().generation(), [&](Meter& meter) {
      meter.rows_written += share.rows;
      if (share.lookup_mark) meter.NotePush(request.tables(i), *share.lookup_mark);
    });
  }
}

void TableMeters::Report(v1::TableStatus& table) {
  With(table.generation(), [&](const Meter& meter) { meter.Report(table); });
}

}  // namespace rowbank::server
