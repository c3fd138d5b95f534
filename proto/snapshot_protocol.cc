#include "proto/snapshot_protocol.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::wire {

absl::Status CheckSnapshotName(std::string_view name) {
  return Prefixed("snapshot " + Quoted(name), ValidateName(std::string(name)));
}

absl::Status AddCounts(const v1::CountSnapshotResponse& more, v1::CountSnapshotResponse& total) {
  if (total.tables().empty()) {
    total = more;
    return absl::OkStatus();
  }
  const auto id_of = [](const auto& table) { return table.entry().id(); };
  if (!std::ranges::equal(more.tables(), total.tables(), {}, id_of, id_of)) {
    return absl::DataLossError("the shards of a snapshot disagree about its tables");
  }
  for (int i = 0; i < more.tables_size(); ++i) {
    const v1::CountRowsResponse::Counts& counts = more.tables(i).counts();
    v1::CountRowsResponse::Counts& sum = *total.mutable_tables(i)->mutable_counts();
    sum.set_rows_stored(sum.rows_stored() + counts.rows_stored());
    sum.set_step(std::max(sum.step(), counts.step()));
  }
  return absl::OkStatus();
}

absl::Status CheckTop(int top) {
  constexpr int kMaxTop = 1000;
  if (top >= 0 && top <= kMaxTop) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("top is %d, but must be from 0 to %d", top, kMaxTop));
}

void KeepTop(int top, v1::TableDiff& diff) {
  auto& rows = *diff.mutable_moved_most();
  const int kept = std::min(top, rows.size());
  std::partial_sort(rows.pointer_begin(), rows.pointer_begin() + kept, rows.pointer_end(),
                    [](const auto* a, const auto* b) {
                      return std::pair(-a->distance(), a->id()) <
                             std::pair(-b->distance(), b->id());
                    });
  rows.DeleteSubrange(kept, rows.size() - kept);
}

}  // namespace rowbank::wire
