// Pairs the tables of two sides by name, and has the shards compare their rows.
#include <map>
#include <utility>

#include "client/engine/pager.h"
#include "client/ops/progress_counter.h"
#include "client/ops/snapshots.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/snapshot_protocol.h"

namespace rowbank::client {
namespace {

struct TablePair {
  const TableInfo* before = nullptr;
  const TableInfo* after = nullptr;

  v1::TableDiff::Change change() const {
    if (before == nullptr) return v1::TableDiff::CHANGE_CREATED;
    if (after == nullptr) return v1::TableDiff::CHANGE_DROPPED;
    return wire::AreComparable(before->spec, after->spec) ? v1::TableDiff::CHANGE_KEPT
                                                          : v1::TableDiff::CHANGE_RESHAPED;
  }
};

absl::StatusOr<std::map<std::string, TablePair>> PairUp(const Snapshot& before,
                                                        const Snapshot& after,
                                                        const std::vector<std::string>& names) {
  std::map<std::string, TablePair> all;
  for (const TableInfo& table : before.tables) all[table.spec.name].before = &table;
  for (const TableInfo& table : after.tables) all[table.spec.name].after = &table;
  if (names.empty()) return all;
  std::map<std::string, TablePair> chosen;
  for (const std::string& name : names) {
    const auto found = all.find(name);
    if (found == all.end()) return absl::NotFoundError("neither side has a table " + Quoted(name));
    chosen.insert(*found);
  }
  return chosen;
}

absl::Status CompareRows(const Cluster& cluster, const v1::DiffRowsRequest& request,
                         v1::TableDiff& diff, ProgressCounter& done,
                         const net::CallContext& context) {
  const auto add = [&](v1::DiffRowsRequest& next, const v1::DiffRowsResponse& page) {
    diff.set_rows_added(diff.rows_added() + page.diff().rows_added());
    diff.set_rows_removed(diff.rows_removed() + page.diff().rows_removed());
    diff.set_rows_changed(diff.rows_changed() + page.diff().rows_changed());
    diff.mutable_moved_most()->MergeFrom(page.diff().moved_most());
    wire::KeepTop(request.top(), diff);
    done.Add(page.rows());
    return ContinueAtNextId(next, page);
  };
  ShardPager pager(cluster, wire::kDiffRows, request);
  return pager.FetchAll(add, context);
}

}  // namespace

absl::StatusOr<v1::DiffSnapshotResponse> DiffSnapshot(Cluster& cluster, std::string_view name,
                                                      const DiffOptions& options,
                                                      const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckTop(options.top));
  RB_ASSIGN_OR_RETURN(Snapshot before, OpenSnapshot(cluster, name, context));
  Snapshot after;
  if (options.to) {
    RB_ASSIGN_OR_RETURN(after, OpenSnapshot(cluster, *options.to, context));
  } else {
    RB_ASSIGN_OR_RETURN(std::vector<FoundTable> live, cluster.FindTables({}, context));
    for (FoundTable& found : live) {
      if (!found.info.temporary) after.tables.push_back(std::move(found.info));
    }
  }
  // A snapshot of some tables does not say whether the others existed.
  const auto keep_known = [](Snapshot& side, const Snapshot& other) {
    if (!other.info.partial()) return;
    std::erase_if(side.tables,
                  [&](const TableInfo& one) { return !other.Find(one.spec.name).ok(); });
  };
  keep_known(after, before);
  keep_known(before, after);
  RB_ASSIGN_OR_RETURN(const auto pairs, PairUp(before, after, options.tables));
  int64_t rows = 0;
  for (const auto& [table, pair] : pairs) {
    if (pair.change() != v1::TableDiff::CHANGE_KEPT) continue;
    rows += pair.before->rows_stored + pair.after->rows_stored;
  }
  ProgressCounter done(options.progress, rows);

  v1::DiffSnapshotResponse response;
  for (const auto& [table, pair] : pairs) {
    v1::TableDiff& diff = *response.add_tables();
    diff.set_table(table);
    diff.set_change(pair.change());
    if (diff.change() != v1::TableDiff::CHANGE_KEPT) {
      if (pair.before != nullptr) diff.set_rows_removed(pair.before->rows_stored);
      if (pair.after != nullptr) diff.set_rows_added(pair.after->rows_stored);
      continue;
    }
    v1::DiffRowsRequest request;
    *request.mutable_before() = before.SourceOf(*pair.before);
    *request.mutable_after() = after.SourceOf(*pair.after);
    if (!options.to) request.mutable_after()->clear_snapshot();
    request.set_top(options.top);
    RB_RETURN_IF_ERROR(CompareRows(cluster, request, diff, done, context));
  }
  return response;
}

}  // namespace rowbank::client
