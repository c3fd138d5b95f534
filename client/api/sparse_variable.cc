#include "absl/strings/str_format.h"
#include "client/api/access.h"
#include "client/api/session.h"
#include "client/engine/sparse_read.h"
#include "core/status.h"
#include "rowbank/sparse.h"

namespace rowbank {
namespace {

using client::Access;
using client::TableState;
using client::UnsyncedPoints;
using client::WriteKind;
using net::CallContext;

absl::StatusOr<WriteResult> WriteEntries(const Table& table, WriteKind kind,
                                         const SparseUpdate& update, const PushOptions& options,
                                         const CallOptions& call) {
  const TableState& state = Access::StateOf(table);
  const client::WriteInput input = {.table = state.table, .options = options, .sparse = update};
  return state.session->Run(kind, {&input, 1}, call);
}

}  // namespace

absl::StatusOr<SparseVariable> SparseVariable::From(const Table& table) {
  RB_RETURN_IF_ERROR(wire::CheckSparse(table.spec()));
  return SparseVariable(table);
}

absl::StatusOr<std::shared_ptr<const SparsePattern>> SparseVariable::Pattern(
    const CallOptions& call) const {
  const TableState& state = Access::StateOf(*this);
  RB_ASSIGN_OR_RETURN(const CallContext context, state.session->BeginAtOnce(call));
  RB_ASSIGN_OR_RETURN(const auto known,
                      client::LoadPattern(state.session->cluster(), *state.table, context));
  return std::shared_ptr<const SparsePattern>(known, &known->pattern);
}

absl::Status SparseVariable::Values(std::span<float> out, const CallOptions& call) const {
  const TableState& state = Access::StateOf(*this);
  RB_ASSIGN_OR_RETURN(const CallContext context, state.session->BeginAtOnce(call));
  if (out.size() != nnz()) {
    return state.table->Named(absl::InvalidArgumentError(absl::StrFormat(
        "wrong shape: the output has %d floats, but there are %d entries", out.size(), nnz())));
  }
  return state.session->ReadAfterSteps(context, [&](const UnsyncedPoints& unsynced) {
    return client::ReadAllValues(state.session->cluster(), *state.table, out, context, unsynced);
  });
}

absl::StatusOr<CsrRows> SparseVariable::Rows(std::span<const int64_t> ids,
                                             const CallOptions& call) const {
  const TableState& state = Access::StateOf(*this);
  RB_ASSIGN_OR_RETURN(const CallContext context, state.session->BeginAtOnce(call));
  absl::StatusOr<CsrRows> rows;
  RB_RETURN_IF_ERROR(state.session->ReadAfterSteps(context, [&](const UnsyncedPoints& unsynced) {
    rows = client::ReadCsr(state.session->cluster(), *state.table, ids, context, unsynced);
    return rows.status();
  }));
  return rows;
}

absl::StatusOr<WriteResult> SparseVariable::Push(const SparseUpdate& gradient,
                                                 const PushOptions& options,
                                                 const CallOptions& call) const {
  return WriteEntries(*this, WriteKind::kPush, gradient, options, call);
}

absl::StatusOr<WriteResult> SparseVariable::Assign(const SparseUpdate& entries,
                                                   const CallOptions& call) const {
  return WriteEntries(*this, WriteKind::kAssign, entries, {}, call);
}

absl::StatusOr<WriteResult> SparseVariable::ScatterAdd(const SparseUpdate& entries,
                                                       const CallOptions& call) const {
  return WriteEntries(*this, WriteKind::kAdd, entries, {}, call);
}

absl::StatusOr<WriteResult> SparseVariable::ScatterSub(const SparseUpdate& entries,
                                                       const CallOptions& call) const {
  return WriteEntries(*this, WriteKind::kSubtract, entries, {}, call);
}

}  // namespace rowbank
