#include "client/ops/table_builder.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/engine/pager.h"
#include "client/ops/policies.h"
#include "client/ops/snapshots.h"
#include "client/ops/temporary_snapshot.h"
#include "core/ids.h"
#include "core/policies.h"
#include "core/row_layout.h"
#include "core/status.h"
#include "proto/protocol.h"
#include "proto/values.h"

namespace rowbank::client {
namespace {

absl::StatusOr<bool> IsLastPage(const auto& /*request*/, const auto& /*reply*/) { return false; }

}  // namespace

absl::Status TableBuilder::Begin(TableSpec spec, const RemoteTable* replaced, bool temporary,
                                 const net::CallContext& context) {
  temporary_ = temporary;
  if (replaced == nullptr) {
    RB_ASSIGN_OR_RETURN(staged_, staging_.Add(spec, Replaces::Nothing(), context, temporary));
    return absl::OkStatus();
  }
  RB_RETURN_IF_ERROR(replaced->CheckLive());
  spec.altered = AlteredSettings(*replaced->live(), spec);
  RB_ASSIGN_OR_RETURN(staged_, staging_.Add(spec, Replaces::Only(*replaced), context, temporary));
  return replaced->Named(Hold(*replaced, context));
}

absl::Status TableBuilder::Hold(const RemoteTable& table, const net::CallContext& context) {
  using Request = v1::HoldTableRequest;
  Request request;
  table.FillRef(*request.mutable_table());
  staged_->FillRef(*request.mutable_draft());
  ShardPager pager(cluster_, wire::kHoldTable, request);
  const auto take = IsLastPage<Request, v1::HoldTableResponse>;
  // Shard 0 first, so that two builders cannot each hold what the other waits for.
  constexpr int kFirst[] = {0};
  RB_RETURN_IF_ERROR(pager.Fetch(kFirst, take, context));
  return pager.FetchAll(take, context);
}

absl::StatusOr<int64_t> TableBuilder::Copy(const RemoteTable& source, v1::RowPortion portion,
                                           const net::CallContext& context) {
  if (source.snapshot().id != 0) return CopyFrom(source.snapshot().name, source, portion, context);
  RB_ASSIGN_OR_RETURN(const FoundTable found, cluster_.FindTable(source.spec().name, context));
  if (found.info.id != source.id()) return wire::StaleTableError(source.spec().name);
  if (found.info.rows_stored == 0) return found.info.step;
  // Or the rows that have expired would come back, with a new age.
  if (portion == v1::ROW_PORTION_VALUES && Expires(found.info.spec)) {
    RB_RETURN_IF_ERROR(Sweep(cluster_, source, context).status());
  }
  RB_ASSIGN_OR_RETURN(const auto snapshot,
                      TemporarySnapshot::Take(cluster_, "copy", {source.spec().name}, context));
  return CopyFrom(snapshot->name(), source, portion, context);
}

absl::StatusOr<int64_t> TableBuilder::CopyFrom(const std::string& snapshot,
                                               const RemoteTable& source, v1::RowPortion portion,
                                               const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const Snapshot opened, OpenSnapshot(cluster_, snapshot, context));
  RB_ASSIGN_OR_RETURN(const TableInfo info, opened.Find(source.spec().name));
  if ((info.id ^ source.snapshot().id) != source.id()) return wire::StaleTableError(info.spec.name);
  if (info.spec.dim != staged_->dim() || info.spec.dtype != staged_->spec().dtype) {
    return source.Named(
        absl::InvalidArgumentError("its rows have another dim or dtype than the copy"));
  }
  v1::PageRequest request;
  *request.mutable_source() = opened.SourceOf(info);
  staged_->FillRef(*request.mutable_draft());
  request.set_portion(portion);
  int64_t rows = 0;
  const auto count = [&](const v1::PageResponse& page) {
    rows += page.rows();
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(source.Named(WalkPages(cluster_, wire::kCopyValues, request, count, context)));
  if (rows == info.rows_stored) return info.step;
  return source.Named(absl::DataLossError(absl::StrFormat(
      "%s should have %d of its rows, but gave %d", opened.Describe(), info.rows_stored, rows)));
}

absl::Status TableBuilder::LoadState(std::span<const int64_t> ids, const Keys* keys,
                                     std::string_view rows, const net::CallContext& context) {
  constexpr uint8_t kRow = 1;
  constexpr uint8_t kKey = 9;
  const size_t row_bytes = RowLayout(staged_->spec()).stored_bytes();
  const bool keyed = staged_->spec().keys == KeyType::kString;
  if (rows.size() != ids.size() * row_bytes ||
      (keyed && (keys == nullptr || keys->size() != ids.size()))) {
    return staged_->Named(absl::InvalidArgumentError("the saved state does not fit its rows"));
  }
  std::vector<size_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  const auto place = [&](size_t i) {
    return std::pair(ShardOf(ids[i], cluster_.shard_count()), ids[i]);
  };
  std::ranges::sort(order, {}, place);

  std::vector<v1::LoadValuesRequest> requests;
  for (size_t next = 0; next < order.size();) {
    v1::LoadValuesRequest& request = requests.emplace_back();
    const int shard = place(order[next]).first;
    request.set_cluster_id(cluster_.map().cluster_id);
    request.set_shard(shard);
    request.set_portion(v1::ROW_PORTION_STATE);
    staged_->FillRef(*request.mutable_draft());
    std::string& page = *request.mutable_payload();
    std::string names;  // A page is in the order of its keys, where these follow all rows.
    for (; next < order.size() && place(order[next]).first == shard &&
           page.size() + names.size() < wire::kPageBytes;
         ++next) {
      const size_t i = order[next];
      wire::AppendValue({{kRow, ids[i]}, rows.substr(i * row_bytes, row_bytes)}, page);
      if (keyed) wire::AppendValue({{kKey, ids[i]}, (*keys)[i]}, names);
    }
    page += names;
    if (next < order.size() && requests.size() < PagesAtOnce(cluster_)) continue;
    const auto ignore = [](size_t, v1::LoadValuesResponse&) { return absl::OkStatus(); };
    RB_RETURN_IF_ERROR(staged_->Named(
        SendToShards(cluster_, wire::kLoadValues, std::exchange(requests, {}), ignore, context)));
  }
  return absl::OkStatus();
}

absl::StatusOr<FoundTable> TableBuilder::Publish(int64_t step, const net::CallContext& context) {
  using Request = v1::LoadValuesRequest;
  if (step != 0) {
    Request request;
    staged_->FillRef(*request.mutable_draft());
    request.set_step(step);
    RB_RETURN_IF_ERROR(
        staged_->Named(ShardPager(cluster_, wire::kLoadValues, request)
                           .FetchAll(IsLastPage<Request, v1::LoadValuesResponse>, context)));
  }
  FoundTable found = {staged_, {staged_->spec(), staged_->id(), staged_->generation()}};
  found.info.temporary = temporary_;
  RB_RETURN_IF_ERROR(staged_->Named(cluster_.Count({&found, 1}, context)));
  RB_RETURN_IF_ERROR(staged_->Named(staging_.Publish(context)));
  return found;
}

}  // namespace rowbank::client
