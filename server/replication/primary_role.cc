// What the cluster's state asks of a replica: to lead, to bring copies in and out, to hand over.
#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/replication_protocol.h"
#include "server/catalog/snapshot_files.h"
#include "server/replication/replica.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kMatchTimeout = absl::Seconds(1);
constexpr absl::Duration kHandoverPause = absl::Milliseconds(250);
constexpr absl::Duration kFirstJoinBackoff = absl::Milliseconds(500);
constexpr absl::Duration kLongestJoinBackoff = absl::Seconds(30);

absl::Status CheckStillLeads(const ClusterState& state, const ReplicatedJournal& term) {
  if (state.shards(term.index()).epoch() == term.epoch()) return absl::OkStatus();
  return absl::CancelledError("the epoch has ended");
}

// Why the primary should go on without it, if it should.
absl::Status CheckKept(const MemberContext& context, const ClusterState& state,
                       const ReplicatedJournal& term, const Follower& follower) {
  RB_RETURN_IF_ERROR(follower.failure());
  const ShardState& shard = state.shards(term.index());
  if (state.version() >= follower.listed_from) {
    if (!Has(shard.in_sync(), follower.member())) return absl::CancelledError("it has left");
    if (MayGo(state, shard, follower.member())) return absl::CancelledError("it is not needed");
  }
  if (!term.is_in_use()) return absl::OkStatus();
  if (!IsUp(state, follower.member())) return absl::UnavailableError("it is down");
  if (follower.HasBeenSilentFor(context.failover_after)) {
    return absl::UnavailableError("it does not answer");
  }
  return absl::OkStatus();
}

}  // namespace

void Replica::Observe(const ClusterState& state) {
  const std::shared_ptr<ReplicatedJournal> own = term();
  if (own != nullptr && !own->is_retired() && state.shards(index_).epoch() > own->epoch()) {
    own->Retire();
  }
}

void Replica::Step() {
  const absl::Status status = Advance();
  // What etcd or another member fails at is reported once, and not for each shard.
  const bool is_passing = absl::IsUnavailable(status) || absl::IsCancelled(status);
  const std::string trouble(is_passing ? "" : status.message());
  if (std::exchange(last_trouble_, trouble) != trouble && !trouble.empty()) {
    LogWarning("shard %d: %s", index_, trouble);
  }
}

absl::Status Replica::Advance() {
  std::shared_ptr<ReplicatedJournal> own = term();
  if (own != nullptr && own->is_retired()) {
    own = nullptr;
    const absl::MutexLock lock(&writer_);
    EndTerm();
  }
  if (stopping_) return absl::OkStatus();
  if (own == nullptr) DropObsoleteFiles();
  const StatePtr state = context_.registry.state();
  const ShardState& shard = state->shards(index_);
  if (!Has(shard.in_sync(), context_.member)) return absl::OkStatus();
  if (shard.in_sync_size() > 1) {
    if (const absl::Status sound = Copy().status(); !sound.ok()) return Resign(sound);
    if (!unservable_.ok()) {
      RB_RETURN_IF_ERROR(Resign(unservable_));
      unservable_ = absl::OkStatus();
      // Its log may be sound, and then it would be let back in as it is.
      const absl::MutexLock lock(&writer_);
      CloseCopy();
      return absl::OkStatus();
    }
  }
  RB_RETURN_IF_ERROR(unservable_);
  if (shard.in_sync(0) != context_.member) return absl::OkStatus();
  if (own == nullptr) {
    RB_ASSIGN_OR_RETURN(own, Claim());
  }
  return Lead(own);
}

absl::Status Replica::Resign(const absl::Status& cause) {
  if (const std::shared_ptr<ReplicatedJournal> own = term()) own->Retire();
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

// A term begins only at an epoch that this call has had from etcd. So no two records ever have the
// same position and epoch, and a handover whose outcome was unknown can no longer happen.
absl::StatusOr<std::shared_ptr<ReplicatedJournal>> Replica::Claim() {
  std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr) return absl::DataLossError("its only copy is missing or damaged");
  const uint64_t logged = std::exchange(store, nullptr)->committed().epoch;
  uint64_t epoch = 0;
  bool released = false;
  RB_ASSIGN_OR_RETURN(const StatePtr state, context_.registry.Update([&](ClusterState& next) {
    ShardState& shard = *next.mutable_shards(index_);
    if (stopping_ || shard.in_sync(0) != context_.member ||
        FindMember(next, context_.member)->run() != context_.run) {
      return absl::CancelledError("it is not the primary");
    }
    released = shard.released() || shard.epoch() == 0;
    shard.set_released(false);
    shard.set_epoch(epoch = std::max(shard.epoch(), logged) + 1);
    return absl::OkStatus();
  }));
  KillPoint("replication.claimed");
  // From here on no call of the last primary is under way, and none is admitted.
  const absl::MutexLock lock(&writer_);
  store = context_.shards.StoreOf(index_);
  if (store == nullptr || state->shards(index_).epoch() != epoch ||
      context_.registry.state()->shards(index_).epoch() != epoch) {
    return absl::CancelledError("the epoch has ended");
  }
  mutex_.Lock();
  const absl::Duration start = released ? absl::ZeroDuration() : promised_until_;
  mutex_.Unlock();
  auto claimed = std::make_shared<ReplicatedJournal>(context_, index_, store, *state, start);
  unservable_ = context_.shards.Serve(index_, claimed, state->shards(index_).stranded_through());
  RB_RETURN_IF_ERROR(unservable_);
  {
    const absl::MutexLock term_lock(&mutex_);
    term_ = claimed;
  }
  if (stopping_) claimed->Retire();
  LogInfo("shard %d: primary at epoch %d", index_, epoch);
  return claimed;
}

absl::Status Replica::Lead(const std::shared_ptr<ReplicatedJournal>& term) {
  const StatePtr state = context_.registry.state();
  RB_RETURN_IF_ERROR(CheckStillLeads(*state, *term));
  for (const std::shared_ptr<Follower>& follower : term->followers()) {
    if (follower->matched || !IsUp(*state, follower->member()) ||
        !CheckKept(context_, *state, *term, *follower).ok()) {
      continue;
    }
    const absl::Status matched = Match(*term, *follower);
    if (absl::IsOutOfRange(matched)) return Resign(matched);
    if (absl::IsAborted(matched)) term->Retire();
    if (term->is_retired()) return absl::OkStatus();
    if (!absl::IsDeadlineExceeded(matched)) follower->Fail(matched);
    follower->matched = matched.ok();
  }
  RB_RETURN_IF_ERROR(DropUnkept(*term));
  if (!term->is_serving()) return absl::OkStatus();
  const StatePtr latest = context_.registry.state();
  StartJoiner(term, *latest);
  return HandOverIfWanted(*term, *latest);
}

absl::Status Replica::Match(ReplicatedJournal& term, Follower& follower) {
  const net::CallContext call_context = {kMatchTimeout, [&] { return term.is_retired(); }};
  v1::GreetResponse theirs;
  RB_RETURN_IF_ERROR(follower.Call(wire::kGreet, v1::GreetRequest(), theirs, call_context));
  if (!theirs.has_at()) return absl::DataLossError("its copy is missing or damaged");
  const Point at = Point::Of(theirs.at());
  const Point head = Point::Of(term.store().committed());
  if (at.position > head.position) {
    // No follower is ever ahead of its primary, unless that has lost records.
    return absl::OutOfRangeError(absl::StrFormat("it ends at record %d, and another copy at %d",
                                                 head.position, at.position));
  }
  if (at != head) {
    mutex_.Lock();
    Records last = last_record_;
    mutex_.Unlock();
    if (last.after != at || last.last != head) {
      if (at.position + 1 != head.position) return absl::DataLossError("it lacks records");
      absl::Status read;
      term.store().WithoutCheckpoints([&](uint64_t) {
        read = term.store().log().ReadAfter(at.position, at.epoch, head.position,
                                            [&](const Buffer& record) {
                                              last = {at, head, record, record.size()};
                                              return absl::OkStatus();
                                            });
      });
      RB_RETURN_IF_ERROR(read);
    }
    RB_RETURN_IF_ERROR(follower.Append(last, {.urgent = true}, call_context));
  }
  // The last primary may have ended between a record and its sync, and a repeat is acknowledged.
  if (context_.sync) RB_RETURN_IF_ERROR(follower.Sync(call_context));
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> ours, ListWholeSnapshots(term.store()));
  return follower.RemoveStrays(theirs, ours, call_context);
}

// Until etcd has taken a follower out it gets every write, so one that is well holds nothing up.
absl::Status Replica::DropUnkept(ReplicatedJournal& term) {
  Followers followers = term.followers();
  // A copy is not spare if its replacement goes at the same time.
  std::ranges::stable_partition(followers, [&, state = context_.registry.state()](const auto& one) {
    return Has(state->shards(index_).wanted(), one->member());
  });
  std::vector<absl::Status> causes(followers.size());
  const auto drop = [&](ClusterState& state) {
    RB_RETURN_IF_ERROR(CheckStillLeads(state, term));
    for (size_t i = 0; i < followers.size(); ++i) {
      causes[i] = CheckKept(context_, state, term, *followers[i]);
      if (!causes[i].ok()) Leave(*state.mutable_shards(index_), followers[i]->member());
    }
    const bool keeps_all = std::ranges::all_of(causes, &absl::Status::ok);
    return keeps_all || term.is_retired() ? absl::CancelledError("") : absl::OkStatus();
  };
  const StatePtr before = context_.registry.state();
  if (std::ranges::all_of(followers, [&](const auto& follower) {
        return CheckKept(context_, *before, term, *follower).ok();
      })) {
    return absl::OkStatus();
  }
  RB_RETURN_IF_ERROR(context_.registry.Update(drop).status());
  for (size_t i = 0; i < followers.size(); ++i) {
    if (causes[i].ok()) continue;
    followers[i]->Fail(causes[i]);
    term.Drop(*followers[i]);
    LogLine(absl::IsCancelled(causes[i]) ? "info" : "warning",
            absl::StrFormat("shard %d: going on without the copy on %s: %s", index_,
                            AddressOf(*before, followers[i]->member()), causes[i].message()));
  }
  return absl::OkStatus();
}

void Replica::StartJoiner(const std::shared_ptr<ReplicatedJournal>& term,
                          const ClusterState& state) {
  const Followers followers = term->followers();
  const auto is_missing = [&](uint64_t member) {
    return member != context_.member && IsUp(state, member) &&
           std::ranges::count(followers, member, &Follower::member) == 0;
  };
  std::vector<uint64_t> missing;
  std::ranges::copy_if(state.shards(index_).wanted(), std::back_inserter(missing), is_missing);
  const absl::MutexLock lock(&mutex_);
  // A joiner that has ended since `followers` was read may have added one.
  if (missing.empty() || joiner_ != nullptr || SinceBoot() < next_join_ ||
      term->followers() != followers) {
    return;
  }
  if (++joiners_.busy > JoinerPool::kSize) {
    --joiners_.busy;
    return;
  }
  // One that keeps failing does not hold up the others.
  const uint64_t member = missing[failed_joins_ % missing.size()];
  joiner_ = std::make_shared<Joiner>(context_, term, member);
  joiners_.threads.Schedule([this, joiner = joiner_, address = AddressOf(state, member)] {
    const absl::Time start = absl::Now();
    const absl::Status joined = joiner->Run();
    const bool failed = !joined.ok() && !absl::IsCancelled(joined) && !absl::IsAborted(joined);
    if (joined.ok()) {
      LogInfo("shard %d: the copy on %s is in sync, after %s in %.2f s", index_, address,
              FormatBytes(joiner->bytes_sent()), absl::ToDoubleSeconds(absl::Now() - start));
    } else if (failed) {
      LogWarning("shard %d: cannot bring a copy in sync: %s", index_, joined.message());
    }
    {
      const absl::MutexLock end_lock(&mutex_);
      join_backoff_ = failed ? std::clamp(2 * join_backoff_, kFirstJoinBackoff, kLongestJoinBackoff)
                             : absl::ZeroDuration();
      failed_joins_ += failed ? 1 : 0;
      next_join_ = SinceBoot() + join_backoff_;
      joiner_ = nullptr;
    }
    --joiners_.busy;
    context_.registry.Wake();
  });
}

absl::Status Replica::HandOverIfWanted(ReplicatedJournal& term, const ClusterState& state) {
  const uint64_t successor = state.shards(index_).wanted(0);
  const auto can_take_over = [&](const ClusterState& now) {
    return Has(now.shards(index_).in_sync(), successor) && IsUp(now, successor);
  };
  const auto all_well = [&] {
    return std::ranges::all_of(term.followers(), [](const auto& follower) {
      return follower->failure().ok() && follower->answers();
    });
  };
  mutex_.Lock();
  const bool joining = joiner_ != nullptr;
  mutex_.Unlock();
  if (successor == context_.member || joining || !can_take_over(state)) return absl::OkStatus();
  // Once it has stopped serving, only etcd can start it again.
  RB_RETURN_IF_ERROR(context_.registry.Poll().status());
  if (!all_well() || !term.Pause(kHandoverPause)) return absl::OkStatus();
  term.Retire();
  KillPoint("replication.released");
  RB_ASSIGN_OR_RETURN(const StatePtr next, context_.registry.Update([&](ClusterState& now) {
    RB_RETURN_IF_ERROR(CheckStillLeads(now, term));
    if (!can_take_over(now)) return absl::CancelledError("the successor has gone");
    HandOver(*now.mutable_shards(index_), successor);
    return absl::OkStatus();
  }));
  LogInfo("shard %d: handed over to %s", index_, AddressOf(*next, successor));
  v1::RenewRequest news;
  news.set_version(next->version());
  v1::RenewResponse reply;
  context_.links.Call(successor, wire::kRenew, news, reply, {kHandoverPause}).IgnoreError();
  return absl::OkStatus();
}

std::optional<uint64_t> Replica::StepDown(absl::Duration timeout) {
  stopping_ = true;
  const std::shared_ptr<ReplicatedJournal> own = term();
  if (own == nullptr) return std::nullopt;
  const bool level = own->is_serving() && own->Pause(timeout);
  own->Retire();
  return level ? std::optional(own->epoch()) : std::nullopt;
}

}  // namespace rowbank::server
