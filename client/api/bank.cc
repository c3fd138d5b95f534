#include "rowbank/bank.h"

#include <cstdlib>
#include <utility>

#include "client/api/access.h"
#include "client/api/session.h"
#include "client/engine/infos.h"
#include "client/engine/lookup.h"
#include "client/ops/backup.h"
#include "client/ops/drop_tables.h"
#include "client/ops/prune.h"
#include "client/ops/snapshots.h"
#include "client/ops/sparse_create.h"
#include "client/ops/unneeded_snapshots.h"
#include "core/pattern.h"
#include "core/status.h"

namespace rowbank {
namespace {

using client::Access;
using client::RemoteTable;
using client::Session;
using net::CallContext;

absl::StatusOr<std::vector<Table>> HandlesOf(
    const std::shared_ptr<Session>& session,
    const absl::StatusOr<std::vector<client::FoundTable>>& restored) {
  RB_RETURN_IF_ERROR(restored.status());
  std::vector<Table> tables;
  tables.reserve(restored->size());
  for (const auto& found : *restored) tables.push_back(Access::MakeTable(session, found.table));
  return tables;
}

// A handle from another connection to the same namespace is as good as one of our own.
absl::StatusOr<std::shared_ptr<RemoteTable>> RemoteOf(Session& session, const Table& table) {
  const client::TableState& state = Access::StateOf(table);
  if (state.session.get() == &session) return state.table;
  const client::Cluster& other = state.session->cluster();
  if (other.map().cluster_id != session.cluster().map().cluster_id) {
    return state.table->Named(absl::InvalidArgumentError("it belongs to another cluster"));
  }
  if (other.namespace_name() != session.cluster().namespace_name()) {
    return state.table->Named(absl::InvalidArgumentError("it belongs to another namespace"));
  }
  return state.table;
}

absl::StatusOr<std::vector<client::LookupInput>> InputsOf(Session& session,
                                                          std::span<const TableLookup> lookups) {
  std::vector<client::LookupInput> inputs;
  for (const TableLookup& lookup : lookups) {
    RB_ASSIGN_OR_RETURN(std::shared_ptr<RemoteTable> table, RemoteOf(session, lookup.table));
    auto* const saved = lookup.saved != nullptr ? &Access::StateOf(*lookup.saved) : nullptr;
    inputs.push_back({std::move(table), lookup.ids, lookup.out, lookup.bags, saved, lookup.keys});
  }
  return inputs;
}

absl::StatusOr<std::vector<client::WriteInput>> InputsOf(Session& session,
                                                         std::span<const TablePush> pushes) {
  std::vector<client::WriteInput> inputs;
  for (const TablePush& push : pushes) {
    RB_ASSIGN_OR_RETURN(std::shared_ptr<RemoteTable> table, RemoteOf(session, push.table));
    inputs.push_back({std::move(table), push.gradient, push.bags, push.options, push.sparse});
  }
  return inputs;
}

// The future that `start` returns or, if it fails, one that holds its error.
template <typename Result, typename Start>
std::future<Result> FutureOf(Start start) {
  absl::StatusOr<std::future<Result>> started = start();
  if (started.ok()) return *std::move(started);
  std::promise<Result> failed;
  failed.set_value(started.status());
  return failed.get_future();
}

}  // namespace

absl::StatusOr<Bank> Bank::Connect(std::string_view address, const ConnectOptions& options,
                                   const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const CallContext context, client::ContextFor(call, options.timeout));
  RB_ASSIGN_OR_RETURN(const Credentials credentials,
                      options.credentials ? *options.credentials : Credentials::FromEnvironment());
  RB_ASSIGN_OR_RETURN(const net::Dialer dialer, net::Dialer::From(credentials));
  std::string name = options.namespace_name;
  if (const char* const variable = std::getenv("ROWBANK_NAMESPACE");
      name.empty() && variable != nullptr) {
    name = variable;
  }
  RB_ASSIGN_OR_RETURN(auto cluster,
                      client::Cluster::Connect(address, dialer, context, options.wire_dtype, name));
  return Bank(Session::Make(std::move(cluster), options.timeout));
}

ShardMap Bank::shard_map() const { return *session_->cluster().latest_map(); }

absl::StatusOr<Table> Bank::CreateTable(const TableSpec& spec, const CreateOptions& options,
                                        const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      session_->cluster().CreateTable(spec, options.reset, context));
  if (options.existed != nullptr) *options.existed = found.existed;
  return Access::MakeTable(session_, std::move(found.table));
}

absl::StatusOr<SparseVariable> Bank::CreateSparse(const TableSpec& spec, const Coo& entries,
                                                  const CreateOptions& options,
                                                  const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      client::CreateSparse(session_->cluster(), spec, entries, options.reset,
                                           context, options.resume));
  if (options.existed != nullptr) *options.existed = found.existed;
  return SparseVariable::From(Access::MakeTable(session_, std::move(found.table)));
}

absl::StatusOr<SparseVariable> Bank::Prune(const Table& table, const Keep& keep,
                                           const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->Begin(call));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<RemoteTable> remote, RemoteOf(*session_, table));
  RB_RETURN_IF_ERROR(Flush(call).status());
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      client::Prune(session_->cluster(), *remote, keep, context));
  return SparseVariable::From(Access::MakeTable(session_, std::move(found.table)));
}

absl::StatusOr<Table> Bank::OpenTable(std::string_view name, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(client::FoundTable found, session_->cluster().FindTable(name, context));
  return Access::MakeTable(session_, std::move(found.table));
}

absl::StatusOr<Table> Bank::OpenSnapshotTable(std::string_view snapshot, std::string_view name,
                                              const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      client::OpenSnapshotTable(session_->cluster(), snapshot, name, context));
  return Access::MakeTable(session_, std::move(found.table));
}

absl::StatusOr<std::vector<TableInfo>> Bank::ListTables(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(auto tables, session_->cluster().FindTables({}, context));
  std::vector<TableInfo> infos;
  infos.reserve(tables.size());
  for (client::FoundTable& found : tables) infos.push_back(std::move(found.info));
  return infos;
}

absl::Status Bank::DropTable(std::string_view name, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  return session_->cluster().DropTable(name, context);
}

absl::StatusOr<std::vector<TableInfo>> Bank::FindTables(std::string_view pattern,
                                                        const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(std::vector<TableInfo> infos, ListTables(call));
  std::erase_if(infos,
                [&](const TableInfo& info) { return !MatchesPattern(info.spec.name, pattern); });
  return infos;
}

absl::StatusOr<Dropped> Bank::DropTables(std::string_view pattern, const DropOptions& options,
                                         const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  return client::DropTables(session_->cluster(), pattern, options, context);
}

absl::StatusOr<Table> Bank::RenameTable(std::string_view name, std::string_view new_name,
                                        const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAfterWrites(call));
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      session_->cluster().RenameTable(name, new_name, context));
  return Access::MakeTable(session_, std::move(found.table));
}

absl::Status Bank::Lookup(std::span<const TableLookup> lookups, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAtOnce(call));
  RB_ASSIGN_OR_RETURN(auto inputs, InputsOf(*session_, lookups));
  return session_->Lookup(inputs, context);
}

absl::Status Bank::LookAhead(std::span<const TableIds> batch) const {
  std::vector<client::AheadInput> inputs;
  for (const TableIds& coming : batch) {
    RB_ASSIGN_OR_RETURN(std::shared_ptr<RemoteTable> table, RemoteOf(*session_, coming.table));
    inputs.push_back({std::move(table), coming.ids, coming.keys});
  }
  return session_->LookAhead(inputs);
}

absl::StatusOr<WriteResult> Bank::Step(std::span<const TablePush> pushes,
                                       const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(auto inputs, InputsOf(*session_, pushes));
  return session_->Step(inputs, call);
}

absl::Status Bank::Prefetch(std::span<const TablePrefetch> prefetches) const {
  std::vector<client::PrefetchInput> inputs;
  for (const TablePrefetch& prefetch : prefetches) {
    RB_ASSIGN_OR_RETURN(std::shared_ptr<RemoteTable> table, RemoteOf(*session_, prefetch.table));
    inputs.push_back({std::move(table), prefetch.ids});
  }
  return session_->prefetches().Add(inputs);
}

absl::StatusOr<WriteResult> Bank::Push(std::span<const TablePush> pushes,
                                       const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const auto inputs, InputsOf(*session_, pushes));
  return session_->Run(client::WriteKind::kPush, inputs, call);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers pass braced lists.
std::future<absl::Status> Bank::LookupAsync(std::vector<TableLookup> lookups,
                                            const CallOptions& call) const {
  return FutureOf<absl::Status>([&]() -> absl::StatusOr<std::future<absl::Status>> {
    RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAtOnce(call));
    RB_ASSIGN_OR_RETURN(auto inputs, InputsOf(*session_, lookups));
    const auto promise = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> future = promise->get_future();
    session_->readers().Schedule([promise, inputs, context, session = session_.get()]() mutable {
      promise->set_value(session->Lookup(inputs, context));
    });
    return future;
  });
}

std::future<absl::StatusOr<WriteResult>> Bank::PushAsync(std::span<const TablePush> pushes,
                                                         const CallOptions& call) const {
  using Result = absl::StatusOr<WriteResult>;
  return FutureOf<Result>([&]() -> absl::StatusOr<std::future<Result>> {
    RB_ASSIGN_OR_RETURN(const auto inputs, InputsOf(*session_, pushes));
    return session_->PushAsync(inputs, call);
  });
}

absl::StatusOr<WriteResult> Bank::Flush(const CallOptions& call) const {
  return session_->Flush(call);
}

const char* ToString(TableDiff::Change change) {
  constexpr const char* kNames[] = {"kept", "created", "dropped", "reshaped"};
  return kNames[static_cast<int>(change) - 1];
}

const char* ToString(SnapshotPurpose purpose) {
  constexpr const char* kNames[] = {"manual", "save", "state_dict", "undo"};
  return kNames[static_cast<int>(purpose)];
}

absl::StatusOr<SnapshotInfo> Bank::CreateSnapshot(std::string_view name,
                                                  const SnapshotOptions& options,
                                                  const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAfterWrites(call));
  RB_ASSIGN_OR_RETURN(
      const v1::SnapshotInfo info,
      client::CreateSnapshot(session_->cluster(), client::SnapshotRequest(name, options), context));
  return client::FromProto(info);
}

absl::StatusOr<std::vector<SnapshotInfo>> Bank::ListSnapshots(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(const auto found, client::ListSnapshots(session_->cluster(), context));
  std::vector<SnapshotInfo> infos;
  infos.reserve(found.size());
  for (const v1::SnapshotInfo& info : found) infos.push_back(client::FromProto(info));
  return infos;
}

absl::StatusOr<std::vector<TableInfo>> Bank::ListSnapshotTables(std::string_view name,
                                                                const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(client::Snapshot snapshot,
                      client::OpenSnapshot(session_->cluster(), name, context));
  return std::move(snapshot.tables);
}

absl::Status Bank::DeleteSnapshot(std::string_view name, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  return client::DeleteSnapshot(session_->cluster(), name, context);
}

absl::StatusOr<std::vector<SnapshotInfo>> Bank::FindUnneededSnapshots(
    const UnneededOptions& options, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(std::vector<SnapshotInfo> all, ListSnapshots(call));
  return client::FindUnneeded(std::move(all), options, context);
}

absl::StatusOr<std::vector<Table>> Bank::RestoreSnapshot(std::string_view name,
                                                         const RestoreOptions& options,
                                                         const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAfterWrites(call));
  return HandlesOf(session_, client::RestoreSnapshot(session_->cluster(), name, options, context));
}

absl::StatusOr<std::vector<TableDiff>> Bank::DiffSnapshot(std::string_view name,
                                                          const DiffOptions& options,
                                                          const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAfterWrites(call));
  RB_ASSIGN_OR_RETURN(const v1::DiffSnapshotResponse found,
                      client::DiffSnapshot(session_->cluster(), name, options, context));
  std::vector<TableDiff> diffs;
  diffs.reserve(found.tables_size());
  for (const v1::TableDiff& diff : found.tables()) diffs.push_back(client::FromProto(diff));
  return diffs;
}

absl::StatusOr<BackupInfo> Bank::Backup(const std::string& directory, const BackupOptions& options,
                                        const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAfterWrites(call));
  return client::WriteBackup(session_->cluster(), directory, options, context);
}

absl::StatusOr<std::vector<Table>> Bank::RestoreBackup(const std::string& directory,
                                                       const RestoreOptions& options,
                                                       const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->BeginAfterWrites(call));
  return HandlesOf(session_,
                   client::RestoreBackup(session_->cluster(), directory, options, context));
}

}  // namespace rowbank
