#include "server/node/snapshot_host.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/kill_point.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/snapshot_protocol.h"
#include "proto/values.h"
#include "server/node/row_diff.h"
#include "server/node/unfinished_writes.h"
#include "server/rows/expiry.h"
#include "server/rows/row_portions.h"
#include "server/rows/table_values.h"
#include "server/shard/locked_writer.h"
#include "server/shard/staged_writes.h"
#include "server/shard/table_clocks.h"

namespace rowbank::server {
namespace {

absl::Status DeletedError(const v1::SnapshotRef& ref) {
  return absl::NotFoundError("snapshot " + Quoted(ref.name()) + " has been deleted");
}

// Call it after a read too: a checkpoint may write over the files of a deleted snapshot.
absl::Status CheckKept(const Shard& shard, const v1::SnapshotRef& ref) {
  const bool kept = shard.catalog().FindSnapshot(ref.namespace_(), ref.id()).has_value();
  return kept ? absl::OkStatus() : DeletedError(ref);
}

// On Unavailable the coordinator would repeat the call, but it has to start the snapshot over.
absl::Status NotRetriable(const absl::Status& status) {
  return absl::IsUnavailable(status) ? absl::AbortedError(status.message()) : status;
}

// Runs as many checkpoints at once as Maintenance would, the fullest first. They keep the priority
// of calls, since on a busy machine a lower one would run out the caller's timeout.
absl::Status FinishCuts(const ShardList& shards, uint64_t id, std::span<const uint32_t> trim_to) {
  std::vector<std::pair<double, Shard*>> order;
  order.reserve(shards.size());
  for (const auto& shard : shards)
    order.emplace_back(-shard->store().checkpointer().pressure(), shard.get());
  std::ranges::sort(order);
  ThreadPool pool(storage::Environment::BackgroundThreads());
  return RunInParallel(pool, order.size(),
                       [&](size_t i) { return order[i].second->journal().FinishCut(id, trim_to); });
}

// Sets the shard's gate, and visits the records of the clients that the survey is about.
absl::Status SurveyShard(Shard& shard, const v1::SurveyRequest& request,
                         ClientLedger::Visitor visit) {
  // A write that stopped half way longer ago than this is no longer reported.
  constexpr absl::Duration kSurveyedAge = absl::Hours(24);
  {
    LockedWriter writer(shard);
    RB_RETURN_IF_ERROR(writer.gate().Set(request, shard.moment().steady));
    if (request.gate() != v1::SurveyRequest::GATE_BEGIN) {
      for (const uint64_t client : writer.gate().noted()) {
        RB_RETURN_IF_ERROR(shard.ledger().Visit(client, visit));
      }
      return absl::OkStatus();
    }
  }
  return shard.ledger().VisitRecent(shard.now() - kSurveyedAge, visit);
}

// Opens the gate, and cuts the store if the gate had stayed closed for this snapshot.
absl::Status CutShard(Shard& shard, uint64_t snapshot) {
  LockedWriter writer(shard);
  RB_RETURN_IF_ERROR(writer.gate().EndForCut(snapshot, shard.moment().steady));
  RB_RETURN_IF_ERROR(SaveClocks(writer, shard.catalog().TablesWithTerms()));
  return shard.journal().Cut(snapshot);
}

}  // namespace

absl::StatusOr<v1::SurveyResponse> SnapshotHost::Survey(const v1::SurveyRequest& request) {
  if (request.gate() == v1::SurveyRequest::GATE_BEGIN && !request.without_cut()) {
    // The checkpoints would use up the room that is kept for a drop.
    RB_RETURN_IF_ERROR(shards_.environment().reserve().CheckRoom());
  }
  RB_ASSIGN_OR_RETURN(const ShardList shards, shards_.Select(request.shards()));
  UnfinishedWriteFinder finder;
  for (const std::shared_ptr<Shard>& shard : shards) {
    RB_RETURN_IF_ERROR(NotRetriable(
        SurveyShard(*shard, request, [&](uint64_t client, const stored::Client& record) {
          if (record.namespace_() == request.namespace_()) finder.Add(client, record);
        })));
  }
  if (request.gate() == v1::SurveyRequest::GATE_CLOSED) KillPoint("snapshot.closed");
  return finder.ToResponse();
}

absl::StatusOr<v1::CutResponse> SnapshotHost::Cut(const v1::CutRequest& request) {
  RB_ASSIGN_OR_RETURN(const ShardList shards, shards_.Select(request.shards()));
  for (const std::shared_ptr<Shard>& shard : shards) {
    RB_RETURN_IF_ERROR(NotRetriable(CutShard(*shard, request.snapshot().id())));
    KillPoint("snapshot.cut");
  }
  return v1::CutResponse();
}

absl::StatusOr<v1::CountSnapshotResponse> SnapshotHost::KeepCut(const v1::CutRequest& request) {
  RB_ASSIGN_OR_RETURN(const ShardList shards, shards_.Select(request.shards()));
  const uint64_t id = request.snapshot().id();
  std::vector<uint32_t> trim_to;
  if (request.trim()) trim_to.assign(request.generations().begin(), request.generations().end());
  RB_RETURN_IF_ERROR(NotRetriable(FinishCuts(shards, id, trim_to)));
  v1::SnapshotEntry coming;
  coming.mutable_info()->set_id(id);
  coming.set_namespace_(request.snapshot().namespace_());
  *coming.mutable_generations() = request.generations();
  v1::CountSnapshotResponse total;
  for (const std::shared_ptr<Shard>& shard : shards) {
    RB_ASSIGN_OR_RETURN(const auto snapshot, ShardSnapshot::Open(shard->store(), coming));
    RB_ASSIGN_OR_RETURN(const v1::CountSnapshotResponse counts, snapshot->Count());
    RB_RETURN_IF_ERROR(wire::AddCounts(counts, total));
  }
  KillPoint("snapshot.kept");
  return total;
}

absl::StatusOr<v1::SweepSnapshotsResponse> SnapshotHost::Sweep(
    const v1::SweepSnapshotsRequest& request) {
  RB_ASSIGN_OR_RETURN(const ShardList shards, shards_.Select(request.shards()));
  std::set<uint64_t> strays;
  for (const std::shared_ptr<Shard>& shard : shards) {
    shard->store().checkpointer().SettleCut();
    RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> ids, ListSnapshotFiles(shard->store()));
    for (const uint64_t id : ids) {
      if (shard->catalog().HasSnapshot(id)) continue;
      if (std::ranges::count(request.ids(), id) == 0) {
        strays.insert(id);
        continue;
      }
      open_.Close(id);
      RB_RETURN_IF_ERROR(shard->journal().RemoveSnapshot(id));
    }
  }
  v1::SweepSnapshotsResponse response;
  response.mutable_ids()->Add(strays.begin(), strays.end());
  return response;
}

absl::StatusOr<std::shared_ptr<ShardSnapshot>> SnapshotHost::Open(Shard& shard,
                                                                  const v1::SnapshotRef& ref) {
  const std::optional<v1::SnapshotEntry> listed =
      shard.catalog().FindSnapshot(ref.namespace_(), ref.id());
  if (!listed) return DeletedError(ref);
  auto snapshot = open_.Get(shard.store(), *listed);
  if (snapshot.ok()) return snapshot;
  RB_RETURN_IF_ERROR(CheckKept(shard, ref));
  return Prefixed("snapshot " + Quoted(ref.name()), snapshot.status());
}

absl::StatusOr<SnapshotHost::Source> SnapshotHost::Open(Shard& shard,
                                                        const v1::TableSource& source) {
  Source opened;
  if (!source.has_snapshot()) {
    RB_ASSIGN_OR_RETURN(opened.table, shard.catalog().Find(source.table()));
    return opened;
  }
  RB_ASSIGN_OR_RETURN(opened.snapshot, Open(shard, source.snapshot()));
  absl::StatusOr<std::shared_ptr<ShardTable>> found =
      opened.snapshot->Find(source.table().generation());
  RB_RETURN_IF_ERROR(CheckKept(shard, source.snapshot()));
  RB_RETURN_IF_ERROR(Prefixed("snapshot " + Quoted(source.snapshot().name()), found.status()));
  if (*found == nullptr) {
    return absl::NotFoundError("snapshot " + Quoted(source.snapshot().name()) + " has no table " +
                               Quoted(source.table().name()));
  }
  opened.table = *std::move(found);
  return opened;
}

absl::StatusOr<v1::CountSnapshotResponse> SnapshotHost::Count(
    const v1::CountSnapshotRequest& request) {
  RB_ASSIGN_OR_RETURN(const ShardList shards, shards_.Select(request.shards()));
  v1::CountSnapshotResponse total;
  for (const std::shared_ptr<Shard>& shard : shards) {
    RB_ASSIGN_OR_RETURN(const auto snapshot, Open(*shard, request.snapshot()));
    RB_ASSIGN_OR_RETURN(const v1::CountSnapshotResponse counts, snapshot->Count());
    RB_RETURN_IF_ERROR(wire::AddCounts(counts, total));
  }
  return total;
}

absl::StatusOr<v1::PageResponse> SnapshotHost::ReadValues(const v1::PageRequest& request) {
  if (!request.source().has_snapshot() || request.first().kind() > UINT8_MAX) {
    return absl::InvalidArgumentError("a page needs a snapshot, and a kind below 256");
  }
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(request.shard()));
  RB_ASSIGN_OR_RETURN(const Source source, Open(*shard, request.source()));
  const storage::Key first = {
      source.table->generation, static_cast<storage::Kind>(request.first().kind()),
      request.has_first() ? request.first().id() : INT64_MIN, request.first().chunk()};
  v1::PageResponse response;
  std::string& page = *response.mutable_payload();
  page.reserve(wire::kPageBytes + wire::kPageBytes / 16);
  int64_t rows = 0;
  const WallTimes wall_times(*source.table, source.snapshot->moment());
  std::string converted;
  std::optional<storage::Key> from = first;
  const auto add = [&](const storage::Key& key, std::string_view value) {
    if (!HoldsRows(key.kind)) {
      // A kind may have more values than a call has the time to pass one by one.
      from = {key.table, static_cast<storage::Kind>(static_cast<int>(key.kind) + 1), INT64_MIN};
      return false;
    }
    const wire::ValueKey at = {static_cast<uint8_t>(key.kind), key.id, key.chunk};
    if (page.size() >= wire::kPageBytes) {
      v1::ValueKey& next = *response.mutable_next();
      next.set_kind(at.kind);
      next.set_id(key.id);
      next.set_chunk(key.chunk);
      return false;
    }
    if (wall_times.differ() && key.kind == storage::Kind::kRow &&
        value.size() >= sizeof(RowHeader)) {
      wall_times.Convert(converted.assign(value).data());
      value = converted;
    }
    wire::AppendValue({at, value}, page);
    rows += at.begins_row() ? 1 : 0;
    return true;
  };
  absl::Status scanned;
  while (from && scanned.ok()) {
    scanned = source.snapshot->database().Scan(*std::exchange(from, std::nullopt), add,
                                               storage::Database::Scope::kTable);
  }
  RB_RETURN_IF_ERROR(CheckKept(*shard, request.source().snapshot()));
  RB_RETURN_IF_ERROR(Prefixed("snapshot " + Quoted(request.source().snapshot().name()), scanned));
  response.set_rows(rows);
  return response;
}

absl::Status SnapshotHost::Load(uint32_t shard, const v1::TableRef& staged, const std::string& page,
                                v1::RowPortion portion, int64_t step, int64_t saved_unix_ms) {
  // With fresh state a row can be several times as large, so a page is taken in slices.
  constexpr size_t kSliceBytes = wire::kPageBytes / 2;
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> target, shards_.Find(shard));
  RB_ASSIGN_OR_RETURN(const std::vector<wire::Value> values, wire::ParseValues(page));
  const absl::Time saved = absl::FromUnixMillis(saved_unix_ms);
  if (portion == v1::ROW_PORTION_WHOLE) return StageValues(*target, staged, values, step, saved);
  RB_ASSIGN_OR_RETURN(const auto table, target->catalog().Find(staged));
  const size_t most = kSliceBytes / (table->layout.stored_bytes() + wire::kValueHeaderBytes) + 1;
  for (size_t start = 0; start < values.size(); start += most) {
    const auto slice = std::span(values).subspan(start, std::min(most, values.size() - start));
    RB_ASSIGN_OR_RETURN(const std::string whole,
                        CompleteRows(target->store(), *table, slice, portion));
    RB_ASSIGN_OR_RETURN(const std::vector<wire::Value> rows, wire::ParseValues(whole));
    RB_RETURN_IF_ERROR(StageValues(*target, staged, rows, step, saved));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::PageResponse> SnapshotHost::CopyValues(const v1::PageRequest& request) {
  RB_ASSIGN_OR_RETURN(v1::PageResponse response, ReadValues(request));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(request.shard()));
  const v1::SnapshotRef& ref = request.source().snapshot();
  const auto listed = shard->catalog().FindSnapshot(ref.namespace_(), ref.id());
  if (!listed) return DeletedError(ref);
  RB_RETURN_IF_ERROR(Load(request.shard(), request.draft(), response.payload(), request.portion(),
                          request.step(), listed->info().created_unix_ms()));
  response.clear_payload();
  return response;
}

absl::StatusOr<v1::LoadValuesResponse> SnapshotHost::LoadValues(
    const v1::LoadValuesRequest& request) {
  RB_RETURN_IF_ERROR(Load(request.shard(), request.draft(), request.payload(), request.portion(),
                          request.step(), request.saved_unix_ms()));
  return v1::LoadValuesResponse();
}

absl::StatusOr<v1::HoldTableResponse> SnapshotHost::Hold(const v1::HoldTableRequest& request) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(request.shard()));
  RB_ASSIGN_OR_RETURN(const auto table, shard->catalog().Find(request.table()));
  LockedWriter writer(*shard);
  RB_RETURN_IF_ERROR(HoldTable(*shard, writer, *table, request.draft()));
  return v1::HoldTableResponse();
}

absl::Status SnapshotHost::Read(Shard& shard, const v1::TableRef& table,
                                absl::FunctionRef<absl::Status(ShardSnapshot*)> read) {
  if (table.snapshot() == 0) return read(nullptr);
  v1::SnapshotRef ref;
  ref.set_id(table.snapshot());
  ref.set_namespace_(table.namespace_());
  const absl::StatusOr<std::shared_ptr<ShardSnapshot>> snapshot = Open(shard, ref);
  absl::Status status = snapshot.ok() ? read(snapshot->get()) : snapshot.status();
  if (CheckKept(shard, ref).ok()) return status;
  return absl::NotFoundError("table " + Quoted(table.name()) +
                             " was opened in a snapshot that has been deleted since");
}

absl::StatusOr<v1::DiffRowsResponse> SnapshotHost::Diff(const v1::DiffRowsRequest& request) {
  RB_RETURN_IF_ERROR(wire::CheckTop(request.top()));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(request.shard()));
  RB_ASSIGN_OR_RETURN(const Source before, Open(*shard, request.before()));
  RB_ASSIGN_OR_RETURN(const Source after, Open(*shard, request.after()));
  if (before.snapshot == nullptr || !wire::AreComparable(before.table->spec, after.table->spec)) {
    return absl::InvalidArgumentError("a diff starts from a snapshot, and keeps to one shape");
  }
  const bool live = after.snapshot == nullptr;
  if (live) shard->PrepareScan(/*first_page=*/!request.has_first_id());
  const auto side_of = [shard](const Source& source) {
    const auto scan = [shard, &source](const storage::Key& first, storage::ScanVisitor visit) {
      return source.snapshot != nullptr ? source.snapshot->database().Scan(first, visit)
                                        : shard->store().ScanCheckpoint(first, visit);
    };
    return DiffSide{scan, *source.table};
  };
  auto response = DiffRows(side_of(before), side_of(after),
                           request.has_first_id() ? request.first_id() : INT64_MIN, request.top());
  RB_RETURN_IF_ERROR(CheckKept(*shard, request.before().snapshot()));
  if (!live) RB_RETURN_IF_ERROR(CheckKept(*shard, request.after().snapshot()));
  RB_RETURN_IF_ERROR(after.table->CheckNotDropped());
  return response;
}

}  // namespace rowbank::server
