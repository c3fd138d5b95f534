#include "server/replication/primary_role.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/kill_point.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/rpcs.h"
#include "server/catalog/history.h"
#include "server/catalog/stored.h"
#include "server/replication/comparison.h"
#include "server/replication/snapshot_comparison.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kMatchTimeout = absl::Seconds(1);
constexpr absl::Duration kHandoverPause = absl::Milliseconds(250);
constexpr absl::Duration kFirstBuildBackoff = absl::Milliseconds(500);
constexpr absl::Duration kLongestBuildBackoff = absl::Seconds(30);

absl::Status CheckStillLeads(const ClusterState& state, const ReplicatedJournal& journal) {
  if (state.shards(journal.index()).epoch() == journal.epoch()) return absl::OkStatus();
  return absl::CancelledError("the epoch has ended");
}

// Returns why the follower should leave the in-sync set, or OK if it should stay.
absl::Status CheckKept(const MemberContext& context, const ClusterState& state,
                       const ReplicatedJournal& journal, const RemoteFollower& follower) {
  RB_RETURN_IF_ERROR(follower.failure());
  const ShardState& shard = state.shards(journal.index());
  if (state.version() >= follower.listed_from) {
    if (!Has(shard.in_sync(), follower.member())) return absl::CancelledError("it has left");
    if (MayGo(state, shard, follower.member())) return absl::CancelledError("it is not needed");
  }
  if (!journal.is_in_use()) return absl::OkStatus();
  if (!IsUp(state, follower.member())) return absl::UnavailableError("it is down");
  if (follower.HasBeenSilentFor(context.failover_after)) {
    return absl::UnavailableError("it does not answer");
  }
  return absl::OkStatus();
}

}  // namespace

void PrimaryRole::Observe(const ClusterState& state) {
  const std::shared_ptr<ReplicatedJournal> own = replica_.journal();
  if (own != nullptr && !own->is_retired() && state.shards(index_).epoch() > own->epoch()) {
    own->Retire();
  }
}

void PrimaryRole::Step() {
  const absl::Status status = Advance();
  // What etcd or another member fails at is reported once, and not for each shard.
  const bool is_passing =
      absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsDataLoss(blocked());
  const std::string trouble(is_passing ? "" : status.message());
  if (std::exchange(last_trouble_, trouble) != trouble && !trouble.empty()) {
    LogWarning("shard %d: %s", index_, trouble);
  }
}

absl::Status PrimaryRole::Advance() {
  std::shared_ptr<ReplicatedJournal> own = replica_.journal();
  if (own != nullptr && own->is_retired()) {
    disk_error_ = std::exchange(own, nullptr)->disk_error();
    const absl::MutexLock lock(&replica_.writer_lock());
    replica_.EndJournal();
  }
  if (stopping_) return absl::OkStatus();
  if (own == nullptr) replica_.DropObsoleteFiles();
  const StatePtr state = context_.registry.state();
  const ShardState& shard = state->shards(index_);
  if (shard.in_sync(0) != context_.member) {
    NoteBlocked(absl::OkStatus());
    unanswered_since_ = absl::InfiniteDuration();
  }
  const absl::Status disk_error = std::exchange(disk_error_, absl::OkStatus());
  if (!Has(shard.in_sync(), context_.member)) return absl::OkStatus();
  if (shard.in_sync_size() > 1) {
    if (!disk_error.ok()) return Resign(disk_error);
    if (const absl::Status sound = replica_.WritableStore().status(); !sound.ok())
      return Resign(sound);
    if (!unservable_.ok()) {
      RB_RETURN_IF_ERROR(Resign(unservable_));
      unservable_ = absl::OkStatus();
      // Its log may be sound, and then it would be let back in as it is.
      const absl::MutexLock lock(&replica_.writer_lock());
      replica_.Close();
      return absl::OkStatus();
    }
  }
  RB_RETURN_IF_ERROR(unservable_);
  if (shard.in_sync(0) != context_.member) return absl::OkStatus();
  if (own == nullptr) {
    RB_RETURN_IF_ERROR(EnsureConfirmed(*state));
    RB_ASSIGN_OR_RETURN(own, Claim());
  }
  return Lead(own);
}

absl::Status PrimaryRole::EnsureConfirmed(const ClusterState& state) {
  absl::Status compared;
  if (!replica_.IsConfirmed(state)) {
    RB_RETURN_IF_ERROR(replica_.History().status());
    compared = CompareCopies(replica_, state);
    may_lack_staged_rows_ = compared.ok() && !context_.intact;
  }
  if (absl::IsUnavailable(compared)) {
    unanswered_since_ = std::min(unanswered_since_, SinceBoot());
    if (SinceBoot() - unanswered_since_ < 2 * context_.failover_after) return compared;
    compared = absl::FailedPreconditionError(compared.message());
  } else {
    unanswered_since_ = absl::InfiniteDuration();
  }
  NoteBlocked(absl::IsCancelled(compared) ? absl::OkStatus() : compared);
  return compared;
}

void PrimaryRole::NoteBlocked(const absl::Status& cause) {
  absl::IsDataLoss(cause) ? fork_.Begin(absl::StrFormat("shard %d: %s", index_, cause.message()))
                          : fork_.End();
  const absl::MutexLock lock(&mutex_);
  blocked_ = cause;
}

absl::Status PrimaryRole::blocked() const {
  const absl::MutexLock lock(&mutex_);
  return blocked_;
}

absl::Status PrimaryRole::Resign(const absl::Status& cause) {
  if (const std::shared_ptr<ReplicatedJournal> own = replica_.journal()) own->Retire();
  RB_RETURN_IF_ERROR(context_.registry
                         .Update([this](ClusterState& state) {
                           return Leave(*state.mutable_shards(index_), context_.member)
                                      ? absl::OkStatus()
                                      : absl::CancelledError("it is the last");
                         })
                         .status());
  LogWarning("shard %d: the copy here is out of sync: %s", index_, cause.message());
  return absl::OkStatus();
}

// A primary begins only at an epoch that this call has had from etcd. So no two records ever have
// the same position and epoch, and a handover whose outcome was unknown can no longer happen.
absl::StatusOr<std::shared_ptr<ReplicatedJournal>> PrimaryRole::Claim() {
  std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr) return absl::DataLossError("its only copy is missing or damaged");
  const uint64_t logged = std::exchange(store, nullptr)->committed().epoch;
  RB_ASSIGN_OR_RETURN(const uint32_t last_generation, replica_.LastGeneration());
  uint64_t epoch = 0;
  bool released = false;
  RB_ASSIGN_OR_RETURN(const StatePtr state, context_.registry.Update([&](ClusterState& next) {
    ShardState& shard = *next.mutable_shards(index_);
    if (stopping_ || shard.in_sync(0) != context_.member || !replica_.IsConfirmed(next) ||
        FindMember(next, context_.member)->run() != context_.run) {
      return absl::CancelledError("it is not the primary");
    }
    released = shard.released() || shard.epoch() == 0;
    shard.set_released(false);
    if (may_lack_staged_rows_) shard.set_stranded_through(last_generation);
    shard.set_epoch(epoch = std::max(shard.epoch(), logged) + 1);
    return absl::OkStatus();
  }));
  may_lack_staged_rows_ = false;
  KillPoint("replication.claimed");
  // From here on no call of the last primary is under way, and none is admitted.
  const absl::MutexLock lock(&replica_.writer_lock());
  store = context_.shards.StoreOf(index_);
  if (store == nullptr || state->shards(index_).epoch() != epoch ||
      context_.registry.state()->shards(index_).epoch() != epoch) {
    return absl::CancelledError("the epoch has ended");
  }
  const absl::Duration start = released ? absl::ZeroDuration() : follower_role_.promised_until();
  auto claimed = std::make_shared<ReplicatedJournal>(context_, index_, store, *state, start);
  unservable_ = context_.shards.Serve(index_, claimed, state->shards(index_).stranded_through());
  RB_RETURN_IF_ERROR(unservable_);
  replica_.SetJournal(claimed);
  if (stopping_) claimed->Retire();
  LogInfo("shard %d: primary at epoch %d", index_, epoch);
  return claimed;
}

absl::Status PrimaryRole::Lead(const std::shared_ptr<ReplicatedJournal>& journal) {
  const StatePtr state = context_.registry.state();
  RB_RETURN_IF_ERROR(CheckStillLeads(*state, *journal));
  for (const std::shared_ptr<RemoteFollower>& follower : journal->followers()) {
    if (follower->matched || !IsUp(*state, follower->member()) ||
        !CheckKept(context_, *state, *journal, *follower).ok()) {
      continue;
    }
    const absl::Status matched = Match(*journal, *follower);
    if (absl::IsOutOfRange(matched)) {
      return DemandComparison(context_, index_, journal->epoch(), follower->member());
    }
    if (absl::IsAborted(matched)) journal->Retire();
    if (journal->is_retired()) return absl::OkStatus();
    if (!absl::IsDeadlineExceeded(matched)) follower->Fail(matched);
    follower->matched = matched.ok();
  }
  RB_RETURN_IF_ERROR(DropUnkept(*journal));
  if (!journal->is_serving()) return absl::OkStatus();
  const StatePtr latest = context_.registry.state();
  StartBuilder(journal, *latest);
  return HandOverIfWanted(*journal, *latest);
}

absl::Status PrimaryRole::Match(ReplicatedJournal& journal, RemoteFollower& follower) {
  const net::CallContext call_context = {kMatchTimeout, [&] { return journal.is_retired(); }};
  RB_ASSIGN_OR_RETURN(const v1::GreetResponse theirs, follower.Greet(call_context));
  if (!theirs.has_at()) return absl::DataLossError("its copy is missing or damaged");
  const LogPoint at = LogPoint::Of(theirs.at());
  const LogPoint head = LogPoint::Of(journal.store().committed());
  RB_ASSIGN_OR_RETURN(const v1::History history, journal.History());
  const StatePtr state = context_.registry.state();
  if (!Supersedes(history, theirs.history(), state->shards(index_).promoted_epoch())) {
    return absl::OutOfRangeError("it has writes that the primary lacks");
  }
  if (HasOtherRecords(history, theirs.history())) {
    return absl::DataLossError("it has records that were never acknowledged");
  }
  if (at != head) {
    LogRecords last = replica_.last_record();
    if (last.after != at || last.last != head) {
      if (at.position + 1 != head.position) return absl::DataLossError("it lacks records");
      const auto keep = [&](const Buffer& record) {
        last = {at, head, record, record.size()};
        return absl::OkStatus();
      };
      RB_RETURN_IF_ERROR(
          journal.store().checkpointer().ReadLogAfter(at.position, at.epoch, head.position, keep));
    }
    RB_RETURN_IF_ERROR(follower.Append(last, {.urgent = true}, call_context));
  }
  // The last primary may have ended between a record and its sync, and a repeat is acknowledged.
  if (context_.sync) RB_RETURN_IF_ERROR(follower.Sync(call_context));
  RB_ASSIGN_OR_RETURN(const SnapshotComparison snapshots,
                      CompareSnapshots(journal.store(), theirs));
  if (snapshots.follower_lacks) return absl::DataLossError("it lacks a snapshot");
  RB_RETURN_IF_ERROR(follower.RemoveSnapshots(snapshots.strays, call_context));
  RB_RETURN_IF_ERROR(follower.Confirm(head, state->version(), call_context));
  if (snapshots.primary_lacks) return Resign(absl::DataLossError("it lacks a snapshot"));
  return absl::OkStatus();
}

// A follower gets every write until etcd has removed it, so a healthy one never delays writes.
absl::Status PrimaryRole::DropUnkept(ReplicatedJournal& journal) {
  Followers followers = journal.followers();
  // A copy is not spare if its replacement goes at the same time.
  std::ranges::stable_partition(followers, [&, state = context_.registry.state()](const auto& one) {
    return Has(state->shards(index_).wanted(), one->member());
  });
  std::vector<absl::Status> causes(followers.size());
  std::vector<bool> may_join(followers.size());
  const auto drop = [&](ClusterState& state) {
    RB_RETURN_IF_ERROR(CheckStillLeads(state, journal));
    for (size_t i = 0; i < followers.size(); ++i) {
      may_join[i] = followers[i]->failure().ok() && state.version() < followers[i]->listed_from;
      causes[i] = CheckKept(context_, state, journal, *followers[i]);
      if (!causes[i].ok()) Leave(*state.mutable_shards(index_), followers[i]->member());
    }
    const bool keeps_all = std::ranges::all_of(causes, &absl::Status::ok);
    return keeps_all || journal.is_retired() ? absl::CancelledError("") : absl::OkStatus();
  };
  const StatePtr before = context_.registry.state();
  if (std::ranges::all_of(followers, [&](const auto& follower) {
        return CheckKept(context_, *before, journal, *follower).ok();
      })) {
    return absl::OkStatus();
  }
  RB_RETURN_IF_ERROR(context_.registry.Update(drop).status());
  KillPoint("in_sync.removed");
  for (size_t i = 0; i < followers.size(); ++i) {
    if (causes[i].ok()) continue;
    followers[i]->Fail(causes[i]);
    // The builder may have added the follower since. After Fail it cannot, so the next step drops
    // it.
    if (may_join[i]) continue;
    journal.Drop(*followers[i]);
    LogLine(absl::IsCancelled(causes[i]) ? "info" : "warning",
            absl::StrFormat("shard %d: going on without the copy on %s: %s", index_,
                            AddressOf(*before, followers[i]->member()), causes[i].message()));
  }
  return absl::OkStatus();
}

void PrimaryRole::StartBuilder(const std::shared_ptr<ReplicatedJournal>& journal,
                               const ClusterState& state) {
  const Followers followers = journal->followers();
  const auto is_missing = [&](uint64_t member) {
    return member != context_.member && IsUp(state, member) &&
           !Has(state.shards(index_).to_compare(), member) &&
           std::ranges::count(followers, member, &RemoteFollower::member) == 0;
  };
  std::vector<uint64_t> missing;
  std::ranges::copy_if(state.shards(index_).wanted(), std::back_inserter(missing), is_missing);
  const absl::MutexLock lock(&mutex_);
  if (missing.empty()) build_error_.clear();
  // A builder that has ended since `followers` was read may have added one.
  if (missing.empty() || builder_ != nullptr || SinceBoot() < next_build_ ||
      journal->followers() != followers) {
    return;
  }
  if (++builders_.busy > BuilderPool::kSize) {
    --builders_.busy;
    return;
  }
  // One that keeps failing does not hold up the others.
  const uint64_t member = missing[failed_builds_ % missing.size()];
  builder_ = std::make_shared<ReplicaBuilder>(context_, journal, member);
  builders_.threads.Schedule([this, builder = builder_, address = AddressOf(state, member)] {
    const absl::Time start = SteadyNow();
    const absl::Status built = builder->Run();
    const bool failed = !built.ok() && !absl::IsCancelled(built) && !absl::IsAborted(built);
    if (built.ok()) {
      LogInfo("shard %d: the copy on %s is in sync, after %s in %.2f s", index_, address,
              FormatBytes(builder->bytes_sent()), absl::ToDoubleSeconds(SteadyNow() - start));
    } else if (failed) {
      LogWarning("shard %d: cannot bring a copy in sync: %s", index_, built.message());
    }
    {
      const absl::MutexLock end_lock(&mutex_);
      build_backoff_ =
          failed ? std::clamp(2 * build_backoff_, kFirstBuildBackoff, kLongestBuildBackoff)
                 : absl::ZeroDuration();
      build_error_ =
          failed ? absl::StrFormat("cannot copy it to %s: %s", address, built.message()) : "";
      failed_builds_ += failed ? 1 : 0;
      next_build_ = SinceBoot() + build_backoff_;
      builder_ = nullptr;
    }
    --builders_.busy;
    context_.registry.Wake();
  });
}

absl::Status PrimaryRole::HandOverIfWanted(ReplicatedJournal& journal, const ClusterState& state) {
  const uint64_t successor = state.shards(index_).wanted(0);
  const auto can_take_over = [&](const ClusterState& now) {
    return Has(now.shards(index_).in_sync(), successor) && IsUp(now, successor);
  };
  const auto all_well = [&] {
    return std::ranges::all_of(journal.followers(), [](const auto& follower) {
      return follower->failure().ok() && follower->answers();
    });
  };
  mutex_.Lock();
  const bool building = builder_ != nullptr;
  mutex_.Unlock();
  if (successor == context_.member || building || !can_take_over(state)) return absl::OkStatus();
  // Once it has stopped serving, only etcd can start it again.
  RB_RETURN_IF_ERROR(context_.registry.Poll().status());
  if (!all_well() || !journal.Pause(kHandoverPause)) return absl::OkStatus();
  journal.Retire();
  KillPoint("replication.released");
  RB_ASSIGN_OR_RETURN(const StatePtr next, context_.registry.Update([&](ClusterState& now) {
    RB_RETURN_IF_ERROR(CheckStillLeads(now, journal));
    if (!can_take_over(now)) return absl::CancelledError("the successor has gone");
    HandOver(*now.mutable_shards(index_), successor);
    return absl::OkStatus();
  }));
  LogInfo("shard %d: handed over to %s", index_, AddressOf(*next, successor));
  v1::RenewRequest news;
  news.set_version(next->version());
  v1::RenewResponse reply;
  context_.members.Call(successor, wire::kRenew, news, reply, {kHandoverPause}).IgnoreError();
  return absl::OkStatus();
}

std::optional<uint64_t> PrimaryRole::StepDown(absl::Duration timeout) {
  stopping_ = true;
  const std::shared_ptr<ReplicatedJournal> own = replica_.journal();
  if (own == nullptr) return std::nullopt;
  const bool level = own->is_serving() && own->Pause(timeout);
  own->Retire();
  return level ? std::optional(own->epoch()) : std::nullopt;
}

void PrimaryRole::Describe(const v1::DescribeCopiesRequest& request,
                           v1::DescribeCopiesResponse& reply) const {
  const std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr || (request.has_history_of() && request.history_of() != index_)) return;
  v1::DescribeCopiesResponse::Copy& out = *reply.add_copies();
  out.set_shard(index_);
  const LogPoint at = LogPoint::Of(store->committed());
  out.set_position(at.position);
  out.set_epoch(at.epoch);
  if (stored::Catalog catalog; request.catalogs() && Load(*store, kCatalogKey, catalog).ok()) {
    out.set_catalog_version(catalog.last_change().version());
    out.set_last_generation(catalog.last_generation());
  }
  const std::shared_ptr<ReplicatedJournal> own = replica_.journal();
  out.set_serving(own != nullptr && own->is_serving());
  if (request.has_history_of()) {
    *out.mutable_history() = ReadHistory(*store).value_or(v1::History());
  }
  const absl::MutexLock lock(&mutex_);
  out.set_blocked(!blocked_.ok());
  out.set_forked(absl::IsDataLoss(blocked_));
  out.set_problem(Printable(out.serving() ? build_error_ : std::string(blocked_.message())));
  if (builder_ != nullptr) {
    out.set_joiner(builder_->member());
    out.set_bytes_sent(builder_->bytes_sent());
    out.set_bytes_left(builder_->bytes_left());
  }
}

}  // namespace rowbank::server
