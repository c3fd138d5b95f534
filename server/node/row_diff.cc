#include "server/node/row_diff.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/status.h"
#include "proto/snapshot_protocol.h"
#include "proto/values.h"
#include "server/catalog/stored.h"
#include "server/rows/table_values.h"

namespace rowbank::server {
namespace {

// Some whole rows of one side, to be taken in order.
class RowPage {
 public:
  absl::Status Read(const DiffSide& side, int64_t first_id) {
    return side.scan({side.table.generation, RowKindOf(side.table), first_id},
                     [this](const storage::Key& key, std::string_view value) {
                       if (bytes_.size() + sizeof(Place) * places_.size() >= wire::kPageBytes &&
                           key.id != places_.back().id) {
                         next_id_ = key.id;
                         return false;
                       }
                       places_.push_back({key.id, bytes_.size(), value.size()});
                       bytes_.append(value);
                       return true;
                     });
  }

  // The first id that did not fit, if there is one.
  std::optional<int64_t> next_id() const { return next_id_; }
  std::optional<int64_t> front() const {
    return taken_ < places_.size() ? std::optional(places_[taken_].id) : std::nullopt;
  }

  // The values of the front row if it has this id, and otherwise none. They last until the next.
  std::span<const std::string_view> Take(int64_t id) {
    row_.clear();
    for (; front() == id; ++taken_) {
      row_.push_back(std::string_view(bytes_).substr(places_[taken_].offset, places_[taken_].size));
    }
    return row_;
  }

 private:
  struct Place {
    int64_t id;
    size_t offset;
    size_t size;
  };

  std::string bytes_;
  std::vector<Place> places_;
  std::optional<int64_t> next_id_;
  size_t taken_ = 0;
  std::vector<std::string_view> row_;
};

std::optional<int64_t> Lower(std::optional<int64_t> a, std::optional<int64_t> b) {
  return a && b ? std::min(a, b) : a ? a : b;
}

double Distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double difference = double{a[i]} - b[i];
    sum += difference * difference;
  }
  return std::sqrt(sum);
}

// Gives the row its key, if it has none yet and this side stores it.
absl::Status AddKey(const DiffSide& side, v1::TableDiff::MovedRow& row) {
  if (!side.table.has_keys() || row.has_key()) return absl::OkStatus();
  return side.scan(NameKey(side.table.generation, row.id()),
                   [&](const storage::Key& at, std::string_view name) {
                     if (at.id == row.id()) row.set_key(std::string(name));
                     return false;
                   });
}

}  // namespace

absl::StatusOr<v1::DiffRowsResponse> DiffRows(const DiffSide& before, const DiffSide& after,
                                              int64_t first_id, int top) {
  RowPage old_page;
  RowPage new_page;
  RB_RETURN_IF_ERROR(old_page.Read(before, first_id));
  RB_RETURN_IF_ERROR(new_page.Read(after, first_id));
  const std::optional<int64_t> end = Lower(old_page.next_id(), new_page.next_id());

  v1::DiffRowsResponse response;
  v1::TableDiff& diff = *response.mutable_diff();
  std::vector<float> old_row;
  std::vector<float> new_row;
  while (const std::optional<int64_t> id = Lower(old_page.front(), new_page.front())) {
    if (end && id >= end) break;
    const auto old_values = old_page.Take(*id);
    const auto new_values = new_page.Take(*id);
    response.set_rows(response.rows() + !old_values.empty() + !new_values.empty());
    RB_RETURN_IF_ERROR(DecodeRow(before.table, *id, old_values, old_row));
    RB_RETURN_IF_ERROR(DecodeRow(after.table, *id, new_values, new_row));
    if (old_row.size() != new_row.size())
      return absl::DataLossError("a sparse row has changed its length");
    const double distance = Distance(old_row, new_row);
    if (old_values.empty()) {
      diff.set_rows_added(diff.rows_added() + 1);
    } else if (new_values.empty()) {
      diff.set_rows_removed(diff.rows_removed() + 1);
    } else if (distance > 0) {
      diff.set_rows_changed(diff.rows_changed() + 1);
    }
    if (!(distance > 0)) continue;
    v1::TableDiff::MovedRow& moved = *diff.add_moved_most();
    moved.set_id(*id);
    moved.set_distance(distance);
  }
  wire::KeepTop(top, diff);
  for (v1::TableDiff::MovedRow& row : *diff.mutable_moved_most()) {
    RB_RETURN_IF_ERROR(AddKey(after, row));
    RB_RETURN_IF_ERROR(AddKey(before, row));
  }
  if (end) response.set_next_id(*end);
  return response;
}

}  // namespace rowbank::server
