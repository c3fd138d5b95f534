#include "client/ops/restoration.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/engine/pager.h"
#include "client/ops/snapshots.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/snapshot_protocol.h"

namespace rowbank::client {

absl::StatusOr<std::vector<size_t>> ChooseTables(std::span<const TableInfo> tables,
                                                 std::span<const std::string> names,
                                                 const std::string& source) {
  std::vector<size_t> chosen(names.empty() ? tables.size() : 0);
  std::iota(chosen.begin(), chosen.end(), 0);
  std::vector<std::string> missing;
  for (const std::string& name : names) {
    const auto found =
        std::ranges::find_if(tables, [&](const TableInfo& one) { return one.spec.name == name; });
    if (found == tables.end()) missing.push_back(Quoted(name));
    chosen.push_back(found - tables.begin());
  }
  if (missing.empty()) return chosen;
  return absl::NotFoundError(source + " has no table " + absl::StrJoin(missing, ", and no "));
}

absl::Status Restoration::Begin(std::span<const TableInfo> tables, const RestoreOptions& options,
                                const net::CallContext& context) {
  std::vector<std::string> names(options.tables.size());
  std::ranges::transform(options.tables, names.begin(), &RestoredTable::name);
  RB_ASSIGN_OR_RETURN(const std::vector<size_t> chosen, ChooseTables(tables, names, source_));
  undoable_ = options.undoable;
  std::vector<TableSpec> specs;
  std::set<std::string> taken;
  for (size_t i = 0; i < chosen.size(); ++i) {
    TableSpec& spec = specs.emplace_back(tables[chosen[i]].spec);
    if (!names.empty() && !options.tables[i].new_name.empty())
      spec.name = options.tables[i].new_name;
    RB_RETURN_IF_ERROR(Validate(spec));
    if (!taken.insert(spec.name).second) {
      return absl::InvalidArgumentError("two tables would be restored as " + Quoted(spec.name));
    }
  }
  for (size_t i = 0; i < chosen.size(); ++i) {
    const bool temporary = !names.empty() && options.tables[i].temporary;
    const Replaces replaces = temporary ? Replaces::Nothing() : Replaces::Anything();
    RB_ASSIGN_OR_RETURN(auto staged, staging_.Add(specs[i], replaces, context, temporary));
    targets_.push_back({chosen[i], tables[chosen[i]], std::move(staged)});
  }
  return absl::OkStatus();
}

absl::Status Restoration::SetStep(const Target& target, const net::CallContext& context) const {
  v1::LoadValuesRequest request;
  target.staged->FillRef(*request.mutable_draft());
  request.set_step(target.source.step);
  ShardPager pager(cluster_, wire::kLoadValues, request);
  return pager.FetchAll([](auto&, auto&) { return absl::StatusOr<bool>(false); }, context);
}

absl::Status Restoration::KeepReplaced(const net::CallContext& context) const {
  RB_ASSIGN_OR_RETURN(const std::vector<FoundTable> live, cluster_.FindTables({}, context));
  std::set<std::string> names;
  for (const Target& target : targets_) names.insert(target.staged->spec().name);
  std::vector<std::string> replaced;
  for (const FoundTable& found : live) {
    const TableInfo& info = found.info;
    if (names.contains(info.spec.name) && (info.rows_stored > 0 || info.step > 0)) {
      replaced.push_back(info.spec.name);
    }
  }
  if (replaced.empty()) return absl::OkStatus();
  return CreateUndoSnapshot(cluster_, std::move(replaced), context).status();
}

int64_t Restoration::rows() const {
  int64_t rows = 0;
  for (const Target& target : targets_) rows += target.source.rows_stored;
  return rows;
}

absl::StatusOr<std::vector<FoundTable>> Restoration::Publish(const net::CallContext& context) {
  std::vector<FoundTable> tables;
  if (targets_.empty()) return tables;
  tables.reserve(targets_.size());
  for (const auto& [index, source, staged] : targets_) {
    tables.push_back({staged, {staged->spec(), staged->id(), staged->generation()}});
  }
  RB_RETURN_IF_ERROR(cluster_.Count(tables, context));
  for (size_t i = 0; i < tables.size(); ++i) {
    const TableInfo& source = targets_[i].source;
    if (tables[i].info.rows_stored == source.rows_stored) continue;
    // If the staged table was dropped, or a server has restarted, a write gives a clearer error.
    RB_RETURN_IF_ERROR(SetStep(targets_[i], context));
    return absl::DataLossError(absl::StrFormat(
        "%s should have %d rows of table %s, but gave %d; nothing was restored", source_,
        source.rows_stored, Quoted(source.spec.name), tables[i].info.rows_stored));
  }
  if (undoable_) RB_RETURN_IF_ERROR(Prefixed("nothing was restored", KeepReplaced(context)));
  if (context.IsInterrupted()) {
    return absl::CancelledError("nothing was restored: interrupted");
  }
  RB_RETURN_IF_ERROR(staging_.Publish(context));
  return tables;
}

}  // namespace rowbank::client
