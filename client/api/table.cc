#include "rowbank/table.h"

#include <utility>

#include "client/api/access.h"
#include "client/engine/lookup.h"
#include "client/engine/scan.h"
#include "client/ops/policies.h"
#include "client/ops/snapshots.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank {
namespace {

using client::TableState;
using client::WriteKind;
using net::CallContext;

absl::Status Read(const TableState& state, client::LookupInput input, const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const CallContext context, state.session->BeginAtOnce(call));
  return state.session->Lookup({&input, 1}, context);
}

absl::StatusOr<WriteResult> Write(const TableState& state, WriteKind kind,
                                  const client::WriteInput& input, const CallOptions& call) {
  return state.session->Run(kind, {&input, 1}, call);
}

}  // namespace

const TableSpec& Table::spec() const { return *state_->spec; }
uint64_t Table::id() const { return state_->table->id(); }
uint32_t Table::generation() const { return state_->table->generation(); }

absl::StatusOr<TableInfo> Table::Describe(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, state_->session->Begin(call));
  client::Cluster& cluster = state_->session->cluster();
  const auto& [snapshot_id, snapshot] = state_->table->snapshot();
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      snapshot_id == 0
                          ? cluster.FindTable(spec().name, context)
                          : client::OpenSnapshotTable(cluster, snapshot, spec().name, context));
  if (found.info.id != id()) return wire::StaleTableError(spec().name);
  return std::move(found.info);
}

absl::StatusOr<TableInfo> Table::Alter(const Alteration& alteration,
                                       const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, state_->session->BeginAfterWrites(call));
  return client::Alter(state_->session->cluster(), *state_->table, alteration, context);
}

absl::StatusOr<int64_t> Table::Sweep(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, state_->session->Begin(call));
  return client::Sweep(state_->session->cluster(), *state_->table, context);
}

absl::Status Table::Lookup(std::span<const int64_t> ids, std::span<float> out,
                           const CallOptions& call) const {
  return Read(*state_, {state_->table, ids, out}, call);
}

absl::Status Table::LookupKeys(const Keys& keys, std::span<float> out,
                               const CallOptions& call) const {
  return Read(*state_, {.table = state_->table, .ids = {}, .out = out, .keys = &keys}, call);
}

absl::Status Table::LookupPooled(std::span<const int64_t> ids, const Bags& bags,
                                 std::span<float> out, const CallOptions& call) const {
  return Read(*state_, {state_->table, ids, out, bags}, call);
}

absl::Status Table::Prefetch(std::span<const int64_t> ids) const {
  const client::PrefetchInput input = {state_->table, ids};
  return state_->session->prefetches().Add({&input, 1});
}

absl::StatusOr<WriteResult> Table::Push(const IndexedSlices& gradient, const PushOptions& options,
                                        const CallOptions& call) const {
  return Write(*state_, WriteKind::kPush, {state_->table, gradient, {}, options}, call);
}

absl::StatusOr<WriteResult> Table::PushPooled(std::span<const int64_t> ids, const Bags& bags,
                                              std::span<const float> pooled_gradient,
                                              const PushOptions& options,
                                              const CallOptions& call) const {
  return Write(*state_, WriteKind::kPush, {state_->table, {ids, pooled_gradient}, bags, options},
               call);
}

absl::StatusOr<WriteResult> Table::Assign(const IndexedSlices& rows,
                                          const CallOptions& call) const {
  return Write(*state_, WriteKind::kAssign, {state_->table, rows}, call);
}

absl::StatusOr<WriteResult> Table::ScatterAdd(const IndexedSlices& rows,
                                              const CallOptions& call) const {
  return Write(*state_, WriteKind::kAdd, {state_->table, rows}, call);
}

absl::StatusOr<WriteResult> Table::ScatterSub(const IndexedSlices& rows,
                                              const CallOptions& call) const {
  return Write(*state_, WriteKind::kSubtract, {state_->table, rows}, call);
}

absl::Status Table::Delete(std::span<const int64_t> ids, const CallOptions& call) const {
  return Write(*state_, WriteKind::kDelete, {state_->table, {ids}}, call).status();
}

absl::Status Table::DeleteKeys(const Keys& keys, const CallOptions& call) const {
  return Write(*state_, WriteKind::kDelete, {state_->table, {.keys = &keys}}, call).status();
}

absl::Status Table::Scan(const std::function<absl::Status(const RowBatch&)>& visit,
                         const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, state_->session->Begin(call));
  return client::ScanRows(state_->session->cluster(), *state_->table, visit, context);
}

}  // namespace rowbank
