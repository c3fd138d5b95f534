#include "server/coordinator/snapshot_manager.h"

#include <algorithm>
#include <future>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "core/ids.h"
#include "core/kill_point.h"
#include "core/log.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "proto/snapshot_protocol.h"
#include "server/coordinator/audit.h"
#include "server/coordinator/shard_fan_out.h"
#include "server/coordinator/snapshot_limits.h"

namespace rowbank::server {
namespace {

using net::CallContext;

// How long a write may go without a part applying before it is taken to have stopped: while
// trainers run, and while they are held back.
constexpr absl::Duration kQuietWhileOpen = absl::Seconds(3);
constexpr absl::Duration kQuietWhileClosed = absl::Milliseconds(400);
// After so many pauses, a write that stops in the last is reported like the stuck ones.
constexpr int kMaxPauses = 3;
constexpr absl::Duration kSurveyTimeout = absl::Seconds(10);
constexpr int kTablesNamed = 16;
constexpr absl::Duration kUndoLifetime = absl::Hours(24);
constexpr absl::Duration kTemporaryLease = absl::Minutes(5);
constexpr size_t kMaxOriginBytes = 4096;

constexpr auto kKey = &UnfinishedWrites::value_type::first;

// A shard aborts a survey or a cut that has to begin anew. On Unavailable the client asks again.
absl::Status Retriable(const absl::Status& status) {
  return absl::IsAborted(status) ? absl::UnavailableError(status.message()) : status;
}

absl::Status CheckOrigin(const v1::SnapshotOrigin& origin) {
  if (std::max({origin.user().size(), origin.host().size(), origin.path().size()}) <=
          kMaxOriginBytes &&
      v1::SnapshotOrigin::Purpose_IsValid(origin.purpose())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "its purpose is unknown, or its user, host or path has more than %d bytes", kMaxOriginBytes));
}

absl::Status FindGenerations(const Catalog& catalog, const v1::AddSnapshotRequest& asked,
                             v1::CutRequest& request) {
  std::set<uint32_t> generations;
  for (const std::string& name : asked.tables()) {
    const std::shared_ptr<ShardTable> table = catalog.FindByName(asked.namespace_(), name);
    if (table == nullptr) return absl::NotFoundError("the cluster has no table " + Quoted(name));
    generations.insert(table->generation);
  }
  const std::vector<std::shared_ptr<ShardTable>> all = catalog.All();
  const auto is_own = [&](const auto& table) { return table->ns == asked.namespace_(); };
  if (generations.empty() && !std::ranges::all_of(all, is_own)) {
    // With a list, the shards can free the space of other namespaces' tables. No table has the
    // generation 0, which keeps the list from being empty.
    generations.insert(0);
    for (const std::shared_ptr<ShardTable>& table : all) {
      if (is_own(table) && !table->temporary) generations.insert(table->generation);
    }
  }
  request.mutable_generations()->Assign(generations.begin(), generations.end());
  return absl::OkStatus();
}

// No write can apply without changing it, since a client's sequence and applied parts only rise.
uint64_t MarkOf(const v1::SurveyResponse& survey) {
  uint64_t mark = 0;
  for (const v1::SurveyResponse::Client& client : survey.clients()) {
    for (const v1::SurveyResponse::Write& write : client.writes()) {
      mark += Mix64(Mix64(Mix64(client.id()) ^ write.sequence()) ^ write.applied_parts());
    }
  }
  return mark | 1;
}

}  // namespace

SnapshotManager::SnapshotManager(CatalogCommitter& committer, SnapshotHost& host)
    : committer_(committer), host_(host) {
  // A backup goes on through a restart.
  for (const v1::SnapshotEntry& entry : committer_.catalog().Snapshots()) {
    const v1::SnapshotInfo& info = entry.info();
    if (entry.lease_ms() > 0) leases_.Grant(info.id(), absl::Milliseconds(entry.lease_ms()));
    if (info.expires_unix_ms() != 0) {
      const absl::Duration left = absl::FromUnixMillis(info.expires_unix_ms()) - absl::Now();
      leases_.Grant(info.id(), std::min(left, kUndoLifetime));
    }
  }
  cleaner_.Start(absl::Seconds(1), [this] { CleanUp(); });
}

template <typename Request, typename Reply>
absl::StatusOr<std::vector<Reply>> SnapshotManager::Everywhere(
    const char* method, absl::StatusOr<Reply> (SnapshotHost::*here)(const Request&),
    Request request, absl::Duration timeout, const CallContext& context) const {
  request.set_cluster_id(committer_.cluster_id());
  const ShardFanOut peers = committer_.FanOut();
  auto own = std::async(peers.alone() ? std::launch::deferred : std::launch::async, here, &host_,
                        peers.Here(request));
  std::vector<Reply> replies;
  const auto decode = [&](size_t, const grpc::ByteBuffer& bytes) {
    return wire::Decode(bytes, replies.emplace_back());
  };
  const absl::Status sent = peers.Call(method, request, decode, timeout, context);
  RB_ASSIGN_OR_RETURN(replies.emplace_back(), own.get());
  RB_RETURN_IF_ERROR(sent);
  return replies;
}

std::optional<v1::SnapshotEntry> SnapshotManager::Named(const std::string& ns,
                                                        std::string_view name) const {
  for (v1::SnapshotEntry& entry : committer_.catalog().SnapshotsIn(ns)) {
    if (entry.info().name() == name) return std::move(entry);
  }
  return std::nullopt;
}

absl::Status SnapshotManager::Settle(const CallContext& context) const {
  return committer_.Transact(context, [](v1::CatalogChange&) { return absl::OkStatus(); });
}

absl::StatusOr<v1::AddSnapshotResponse> SnapshotManager::Add(const v1::AddSnapshotRequest& request,
                                                             const CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckSnapshotName(request.name()));
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.tables_size()));
  RB_RETURN_IF_ERROR(CheckOrigin(request.origin()));
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Settle(context));
  v1::AddSnapshotResponse reply;
  const std::optional<v1::SnapshotEntry> existing = Named(request.namespace_(), request.name());
  if (existing && request.request_id() != 0 && existing->request_id() == request.request_id()) {
    *reply.mutable_snapshot() = existing->info();
    return reply;
  }
  RB_ASSIGN_OR_RETURN(const std::optional<v1::SnapshotEntry> displaced,
                      MakeRoomForSnapshot(committer_.catalog(), request));
  if (needs_sweep_) RB_RETURN_IF_ERROR(Sweep(context));

  v1::SnapshotEntry entry;
  entry.set_request_id(request.request_id());
  entry.set_namespace_(request.namespace_());
  entry.set_lease_ms(request.lease_ms());
  v1::SnapshotInfo& info = *entry.mutable_info();
  info.set_partial(!request.tables().empty());
  *info.mutable_origin() = request.origin();
  info.DiscardUnknownFields();
  info.set_name(request.name());
  info.set_id(RandomId());
  info.set_temporary(request.lease_ms() > 0);
  needs_sweep_ = true;
  if (const absl::Status taken = Take(request, entry, context); !taken.ok()) {
    Survey(info.id(), v1::SurveyRequest::GATE_END, context).IgnoreError();
    return Retriable(taken);
  }
  KillPoint("snapshot.everywhere");
  if (info.temporary()) leases_.Grant(info.id(), absl::Milliseconds(request.lease_ms()));
  if (info.expires_unix_ms() != 0) leases_.Grant(info.id(), kUndoLifetime);
  RB_RETURN_IF_ERROR(committer_.Transact(context, [&](v1::CatalogChange& change) {
    if (displaced) change.add_dropped_snapshots(displaced->info().id());
    *change.mutable_added_snapshot() = entry;
    return absl::OkStatus();
  }));
  KillPoint("snapshot.recorded");
  needs_sweep_ = displaced.has_value();
  *reply.mutable_snapshot() = info;
  Audit(entry.namespace_(), context.caller,
        absl::StrFormat("took snapshot %s%s, holding back writes for %.1f ms", Quoted(info.name()),
                        displaced ? " in place of " + Quoted(displaced->info().name()) : "",
                        static_cast<double>(info.pause_us()) / 1000));
  if (info.unfinished_writes() > 0) {
    LogWarning("snapshot %s holds only a part of %d writes, whose clients had stopped",
               Quoted(info.name()), info.unfinished_writes());
  }
  return reply;
}

absl::StatusOr<v1::AddSnapshotResponse> SnapshotManager::AddTemporary(
    const v1::AddSnapshotRequest& request, const CallContext& context) {
  v1::AddSnapshotRequest temporary = request;
  temporary.clear_replace();
  temporary.set_lease_ms(absl::ToInt64Milliseconds(kTemporaryLease));
  temporary.mutable_origin()->clear_purpose();
  return Add(temporary, context);
}

absl::StatusOr<v1::RemoveSnapshotResponse> SnapshotManager::Release(
    const v1::ReleaseSnapshotRequest& request, const CallContext& context) {
  for (const v1::SnapshotEntry& entry : committer_.catalog().SnapshotsIn(request.namespace_())) {
    if (!entry.info().temporary() || entry.request_id() != request.request_id()) continue;
    RB_RETURN_IF_ERROR(Delete(entry.namespace_(), entry.info().id(), context).status());
  }
  return v1::RemoveSnapshotResponse();
}

absl::StatusOr<v1::WriteMarkResponse> SnapshotManager::GetWriteMark(
    const v1::WriteMarkRequest& request, const CallContext& context) {
  const absl::MutexLock lock(&mutex_);
  const uint64_t id = RandomId();
  absl::Status status = BeginSurvey(id, request.namespace_(), Room::kNeeded, context);
  const bool is_full = absl::IsResourceExhausted(status);
  if (is_full) status = BeginSurvey(id, request.namespace_(), Room::kNotNeeded, context);
  v1::WriteMarkResponse reply;
  if (is_full || AreStuck(unfinished_)) reply.set_mark(write_mark_);
  Survey(id, v1::SurveyRequest::GATE_END, context).IgnoreError();
  RB_RETURN_IF_ERROR(Retriable(status));
  return reply;
}

std::vector<uint32_t> SnapshotManager::SettlingTables(const std::string& ns) const {
  std::vector<uint32_t> generations;
  for (const std::shared_ptr<ShardTable>& table : committer_.catalog().TablesIn({ns})) {
    if (table->live()->frozen && table->settling) {
      generations.push_back(table->generation);
    }
  }
  return generations;
}

absl::StatusOr<v1::SettleWritesResponse> SnapshotManager::SettleWrites(
    const v1::SettleWritesRequest& request, const CallContext& context) {
  const absl::MutexLock lock(&mutex_);
  const std::vector<uint32_t> settling = SettlingTables(request.namespace_());
  RB_RETURN_IF_ERROR(Settle(context));  // Every shard has frozen them now.
  const uint64_t id = RandomId();
  absl::Status status = BeginSurvey(id, request.namespace_(), Room::kNotNeeded, context);
  if (status.ok()) {
    auto stopped = AwaitWrites(id, v1::SurveyRequest::GATE_OPEN, kQuietWhileOpen, context);
    status = stopped.status();
    if (stopped.ok()) stuck_ = *std::move(stopped);
  }
  Survey(id, v1::SurveyRequest::GATE_END, context).IgnoreError();
  RB_RETURN_IF_ERROR(Retriable(status));
  for (const uint32_t generation : settling) {
    RB_RETURN_IF_ERROR(committer_.Transact(context, [&](v1::CatalogChange& change) {
      if (const std::shared_ptr<ShardTable> table = committer_.catalog().Find(generation)) {
        *change.mutable_altered() = table->ToEntry();
        change.mutable_altered()->clear_settling();
      }
      return absl::OkStatus();
    }));
  }
  return v1::SettleWritesResponse();
}

absl::Status SnapshotManager::Take(const v1::AddSnapshotRequest& asked, v1::SnapshotEntry& entry,
                                   const CallContext& context) {
  v1::SnapshotInfo& info = *entry.mutable_info();
  v1::CutRequest request;
  request.set_trim(!info.temporary());
  request.mutable_snapshot()->set_id(info.id());
  request.mutable_snapshot()->set_namespace_(entry.namespace_());
  RB_RETURN_IF_ERROR(BeginSurvey(info.id(), entry.namespace_(), Room::kNeeded, context));
  RB_RETURN_IF_ERROR(Cut(asked, request, info, context));
  *entry.mutable_generations() = request.generations();
  if (info.origin().purpose() == v1::SnapshotOrigin::PURPOSE_UNDO) {
    info.set_expires_unix_ms(info.created_unix_ms() + absl::ToInt64Milliseconds(kUndoLifetime));
  }
  RB_ASSIGN_OR_RETURN(const auto replies, Everywhere(wire::kKeepCut, &SnapshotHost::KeepCut,
                                                     request, context.timeout, context));
  v1::CountSnapshotResponse total;
  for (const auto& reply : replies) RB_RETURN_IF_ERROR(wire::AddCounts(reply, total));
  info.set_table_count(total.tables_size());
  for (const auto& table : total.tables()) {
    info.set_rows_stored(info.rows_stored() + table.counts().rows_stored());
  }
  return absl::OkStatus();
}

absl::Status SnapshotManager::Cut(const v1::AddSnapshotRequest& asked, v1::CutRequest& request,
                                  v1::SnapshotInfo& info, const CallContext& context) {
  for (int pause = 1; info.created_unix_ms() == 0; ++pause) {
    RB_ASSIGN_OR_RETURN(
        stuck_, AwaitWrites(info.id(), v1::SurveyRequest::GATE_OPEN, kQuietWhileOpen, context));
    // No table may come or go between the first shard's cut and the last one's.
    RB_RETURN_IF_ERROR(committer_.Transact(context, [&](v1::CatalogChange&) {
      mutex_.AssertHeld();
      RB_RETURN_IF_ERROR(FindGenerations(committer_.catalog(), asked, request));
      const absl::Time start = SteadyNow();
      RB_ASSIGN_OR_RETURN(
          const UnfinishedWrites stopped,
          AwaitWrites(info.id(), v1::SurveyRequest::GATE_CLOSED, kQuietWhileClosed, context));
      if (pause == kMaxPauses || std::ranges::includes(stuck_, stopped, {}, kKey, kKey)) {
        RB_RETURN_IF_ERROR(
            Everywhere(wire::kCut, &SnapshotHost::Cut, request, kSurveyTimeout, context).status());
        info.set_created_unix_ms(absl::ToUnixMillis(absl::Now()));
        ReportUnfinished(request, info);
      }
      info.set_pause_us(std::max(info.pause_us(), absl::ToInt64Microseconds(SteadyNow() - start)));
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

absl::Status SnapshotManager::BeginSurvey(uint64_t id, const std::string& ns, Room room,
                                          const CallContext& context) {
  if (!stuck_.empty()) stuck_elsewhere_[surveyed_] = std::exchange(stuck_, {});
  if (auto known = stuck_elsewhere_.extract(ns)) stuck_ = std::move(known.mapped());
  surveyed_ = ns;
  unfinished_.clear();
  return Survey(id, v1::SurveyRequest::GATE_BEGIN, context, room);
}

absl::Status SnapshotManager::Survey(uint64_t id, Gate gate, const CallContext& context,
                                     Room room) {
  v1::SurveyRequest request;
  request.set_snapshot_id(id);
  request.set_gate(gate);
  request.set_without_cut(room == Room::kNotNeeded);
  request.set_namespace_(surveyed_);
  for (const auto& [key, write] : unfinished_) {
    request.add_clients(key.first);
    request.add_sequences(key.second);
  }
  // A closed gate does not wait for longer.
  const bool hurried =
      gate == v1::SurveyRequest::GATE_CLOSED || gate == v1::SurveyRequest::GATE_END;
  RB_ASSIGN_OR_RETURN(const auto replies,
                      Everywhere(wire::kSurvey, &SnapshotHost::Survey, std::move(request),
                                 hurried ? WriteGate::kClosedLease : kSurveyTimeout, context));
  UnfinishedWriteFinder finder;
  for (const v1::SurveyResponse& reply : replies) finder.Add(reply);
  if (gate == v1::SurveyRequest::GATE_BEGIN) write_mark_ = MarkOf(finder.ToResponse());
  unfinished_ = finder.Unfinished();
  // A write to staged tables, or to tables that have gone, leaves nothing in the snapshot.
  std::erase_if(unfinished_, [&](const auto& pair) {
    return std::ranges::none_of(pair.second.generations, [&](uint32_t generation) {
      const std::shared_ptr<ShardTable> table = committer_.catalog().Find(generation);
      return table != nullptr && !table->is_staged();
    });
  });
  return absl::OkStatus();
}

absl::StatusOr<UnfinishedWrites> SnapshotManager::AwaitWrites(uint64_t id, Gate gate,
                                                              absl::Duration quiet,
                                                              const CallContext& context) {
  RB_RETURN_IF_ERROR(Survey(id, gate, context));
  UnfinishedWrites awaited = unfinished_;
  for (absl::Time moved = SteadyNow(); SteadyNow() - moved < quiet && !AreStuck(awaited);) {
    if (context.interrupted()) return absl::UnavailableError("a long write is under way");
    absl::SleepFor(absl::Milliseconds(gate == v1::SurveyRequest::GATE_CLOSED ? 1 : 10));
    RB_RETURN_IF_ERROR(Survey(id, gate, context));
    for (auto it = awaited.begin(); it != awaited.end();) {
      const auto now = unfinished_.find(it->first);
      const uint64_t missing = now == unfinished_.end() ? 0 : now->second.missing_parts;
      if (std::exchange(it->second.missing_parts, missing) != missing) moved = SteadyNow();
      it = missing == 0 ? awaited.erase(it) : std::next(it);
    }
  }
  return awaited;
}

bool SnapshotManager::AreStuck(const UnfinishedWrites& writes) const {
  return std::ranges::all_of(writes, [this](const auto& pair) {
    mutex_.AssertHeld();
    const auto stuck = stuck_.find(pair.first);
    return stuck != stuck_.end() && stuck->second.missing_parts == pair.second.missing_parts;
  });
}

void SnapshotManager::ReportUnfinished(const v1::CutRequest& request,
                                       v1::SnapshotInfo& info) const {
  const auto is_chosen = [&](uint32_t generation) {
    return request.generations().empty() ||
           std::ranges::count(request.generations(), generation) > 0;
  };
  std::set<std::string> names;
  for (const auto& [key, write] : unfinished_) {
    if (std::ranges::none_of(write.generations, is_chosen)) continue;
    info.set_unfinished_writes(info.unfinished_writes() + 1);
    for (const uint32_t generation : write.generations) {
      const std::shared_ptr<ShardTable> table = committer_.catalog().Find(generation);
      if (table != nullptr && is_chosen(generation)) names.insert(table->name());
    }
  }
  for (const std::string& name : names) {
    if (info.unfinished_tables_size() < kTablesNamed) info.add_unfinished_tables(name);
  }
}

absl::StatusOr<v1::FindSnapshotsResponse> SnapshotManager::Find(
    const v1::FindSnapshotsRequest& request, const CallContext& context) {
  v1::FindSnapshotsResponse reply;
  RB_RETURN_IF_ERROR(committer_.Transact(context, [&](v1::CatalogChange&) {
    for (const v1::SnapshotEntry& entry : committer_.catalog().SnapshotsIn(request.namespace_())) {
      const bool named = entry.info().name() == request.name();
      if (named && entry.info().temporary()) leases_.Renew(entry.info().id());
      if (named || request.name().empty()) *reply.add_snapshots() = entry.info();
    }
    return absl::OkStatus();
  }));
  if (request.name().empty() || !reply.snapshots().empty()) return reply;
  return absl::NotFoundError("there is no snapshot " + Quoted(request.name()));
}

absl::StatusOr<v1::RemoveSnapshotResponse> SnapshotManager::Remove(
    const v1::RemoveSnapshotRequest& request, const CallContext& context) {
  RB_ASSIGN_OR_RETURN(const auto deleted, Delete(request.namespace_(), request.id(), context));
  if (deleted) {
    Audit(request.namespace_(), context.caller,
          "deleted snapshot " + Quoted(deleted->info().name()));
  }
  return v1::RemoveSnapshotResponse();
}

absl::StatusOr<std::optional<v1::SnapshotEntry>> SnapshotManager::Delete(
    const std::string& ns, uint64_t id, const CallContext& context) {
  const absl::MutexLock lock(&mutex_);
  std::optional<v1::SnapshotEntry> entry;
  needs_sweep_ = true;
  RB_RETURN_IF_ERROR(committer_.Transact(context, [&](v1::CatalogChange& change) {
    // If it is gone already, this is a repeat.
    entry = committer_.catalog().FindSnapshot(ns, id);
    if (entry) change.add_dropped_snapshots(id);
    return absl::OkStatus();
  }));
  KillPoint("snapshot.deleted");
  Sweep(context).IgnoreError();  // It is tried again.
  return entry;
}

absl::Status SnapshotManager::Sweep(const CallContext& context) {
  const auto sweep = [&](const v1::SweepSnapshotsRequest& request) {
    return Everywhere(wire::kSweepSnapshots, &SnapshotHost::Sweep, request, context.timeout,
                      context);
  };
  v1::SweepSnapshotsRequest strays;
  RB_ASSIGN_OR_RETURN(const auto replies, sweep(strays));
  for (const auto& reply : replies) strays.mutable_ids()->MergeFrom(reply.ids());
  if (!strays.ids().empty()) {
    // A shard that is one change behind takes the newest snapshot for a stray. So does a former
    // primary of shard 0 with the one that its successor is taking.
    RB_RETURN_IF_ERROR(Settle(context));
    RB_RETURN_IF_ERROR(sweep(strays).status());
  }
  needs_sweep_ = false;
  return absl::OkStatus();
}

void SnapshotManager::CleanUp() {
  const CallContext context = {absl::Seconds(60), [this] { return cleaner_.stopping(); }};
  // The client that froze them may have died before it asked for this.
  for (const std::shared_ptr<ShardTable>& table : committer_.catalog().All()) {
    if (!table->settling || !table->live()->frozen) continue;
    v1::SettleWritesRequest request;
    request.set_namespace_(table->ns);
    if (!SettleWrites(request, context).ok()) break;
  }
  DropObsoleteSnapshots(context);
}

void SnapshotManager::DropObsoleteSnapshots(const CallContext& context) {
  leases_.Expire();
  for (const v1::SnapshotEntry& entry : committer_.catalog().Snapshots()) {
    const int64_t expires = entry.info().expires_unix_ms();
    const bool expired = expires != 0 && absl::FromUnixMillis(expires) < absl::Now();
    if ((!expired && entry.lease_ms() == 0) || leases_.Has(entry.info().id())) continue;
    if (!Delete(entry.namespace_(), entry.info().id(), context).ok()) break;
    Audit(entry.namespace_(), "",
          absl::StrFormat(
              "deleted snapshot %s, %s", Quoted(entry.info().name()),
              expired ? "which had expired" : "whose backup, export or copy was abandoned"));
  }
  const absl::MutexLock lock(&mutex_);
  if (needs_sweep_) Sweep(context).IgnoreError();
}

}  // namespace rowbank::server
