// The import of a sparse variable. Its spec has a summary of its pattern, so the entries are sorted
// first, and then gone through twice.
#include <cmath>
#include <utility>

#include "client/io/sorter.h"
#include "client/ops/sparse_create.h"
#include "client/transfer/import.h"
#include "core/sparse_layout.h"
#include "core/status.h"

namespace rowbank::client {
namespace {

using formats::Entry;
using formats::Fault;
using Entries = formats::Sorter<Entry>;

constexpr size_t kEntriesAtOnce = size_t{512} << 10;

// Goes through the sorted entries, and settles repeats.
class DistinctEntries {
 public:
  DistinctEntries(Entries& entries, OnRepeat rule, const formats::Contents& contents)
      : entries_(entries),
        rule_(rule),
        place_(contents.place),
        base_(contents.format == FileFormat::kMatrixMarket ? 1 : 0) {}

  // Visits each coordinate once, in CSR order.
  template <typename Visit>
  absl::Status Walk(Visit visit) const {
    std::optional<Entry> kept;
    RB_RETURN_IF_ERROR(entries_.Walk([&](const Entry& entry) {
      if (!kept) {
        kept = entry;
        return absl::OkStatus();
      }
      if (kept->row == entry.row && kept->column == entry.column) return Combine(entry, *kept);
      return visit(std::exchange(*kept, entry));
    }));
    return kept ? visit(*kept) : absl::OkStatus();
  }

  absl::StatusOr<PatternSummary> Summarize() const {
    PatternSummary summary;
    int64_t row = -1;
    size_t length = 0;
    RB_RETURN_IF_ERROR(Walk([&](const Entry& entry) {
      ++summary.nnz;
      summary.fingerprint += EntryHash(entry.row, entry.column);
      length = std::exchange(row, entry.row) == entry.row ? length + 1 : 1;
      if (length <= kMaxRowEntries) return absl::OkStatus();
      return absl::ResourceExhaustedError(
          absl::StrFormat("%s: row %d has more than %d entries, which is the limit", PlaceOf(entry),
                          row + base_, kMaxRowEntries));
    }));
    return summary;
  }

 private:
  std::string PlaceOf(const Entry& entry) const {
    return absl::StrFormat("%s %d", place_, entry.line);
  }

  absl::Status Combine(const Entry& repeat, Entry& kept) const {
    if (rule_ == OnRepeat::kRefuse) {
      return Fault(
          "%s repeats %s%s, in row %d and column %d: --on-repeat=sum adds them "
          "up, and --on-repeat=first or --on-repeat=last keeps one",
          PlaceOf(repeat), base_ == 1 ? "the entry of " : "", PlaceOf(kept), kept.row + base_,
          kept.column + base_);
    }
    if (rule_ == OnRepeat::kLast) kept.value = repeat.value;
    if (rule_ == OnRepeat::kSum) kept.value += repeat.value;
    if (std::isfinite(kept.value)) return absl::OkStatus();
    return Fault("%s: its sum with %s is too large for float32", PlaceOf(repeat), PlaceOf(kept));
  }

  Entries& entries_;
  const OnRepeat rule_;
  const char* const place_;
  const int base_;  // The number of the first row and column in the file's own terms.
};

absl::Status Send(const Import& import, const DistinctEntries& entries) {
  SparsePattern some;
  std::vector<float> values;
  int64_t done = 0;
  const auto send = [&] {
    RB_RETURN_IF_ERROR(FillSparse(*import.cluster, *import.staged, std::exchange(some, {}), values,
                                  import.context));
    import.Report(done += std::ssize(values), import.staged->spec().pattern->nnz);
    values.clear();
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(entries.Walk([&](const Entry& entry) {
    if (some.rows.empty() || some.rows.back() != entry.row) {
      if (values.size() >= kEntriesAtOnce) RB_RETURN_IF_ERROR(send());
      some.rows.push_back(entry.row);
      some.starts.push_back(some.starts.back());
    }
    ++some.starts.back();
    some.columns.push_back(entry.column);
    values.push_back(entry.value);
    return absl::OkStatus();
  }));
  return send();
}

}  // namespace

absl::Status ImportEntries(Import& import, formats::EntryReader& reader) {
  const formats::Contents& contents = reader.contents();
  TableSpec spec = import.spec;
  if (spec.rows.value_or(*contents.rows) != contents.rows) {
    return Fault("the matrix has %d rows, but --rows=%d was given", *contents.rows, *spec.rows);
  }
  spec.rows = contents.rows;
  spec.dim = contents.dim;
  spec.dtype = import.options.dtype.value_or(Dtype::kFloat32);
  spec.keys = import.options.keys.value_or(KeyType::kInteger);
  spec.init = Zeros{};
  spec.pattern = PatternSummary{};
  RB_RETURN_IF_ERROR(Validate(spec));

  Entries entries(import.reading.scratch);
  std::vector<Entry> some;
  int64_t count = 0;
  do {
    some.clear();
    RB_RETURN_IF_ERROR(reader.Read(some));
    for (const Entry& entry : some) RB_RETURN_IF_ERROR(entries.Add(entry));
    import.Report(count += std::ssize(some), std::nullopt);
  } while (!some.empty());
  const DistinctEntries distinct(entries, import.options.on_repeat, contents);
  RB_ASSIGN_OR_RETURN(spec.pattern, distinct.Summarize());
  RB_RETURN_IF_ERROR(import.Stage(spec));
  import.found.notes = contents.notes;
  import.found.rows = spec.pattern->nnz;
  return import.cluster != nullptr ? Send(import, distinct) : absl::OkStatus();
}

}  // namespace rowbank::client
