#include "server/replication/replica_manager.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "proto/rpcs.h"
#include "rowbank/v1/rowbank.pb.h"
#include "server/cluster/planner.h"
#include "server/config/placement.h"

namespace rowbank::server {
namespace {

// The state is polled, as watches have been known to drop events and to hang.
constexpr absl::Duration kPollInterval = absl::Milliseconds(200);
constexpr absl::Duration kRenewInterval = absl::Milliseconds(250);
constexpr absl::Duration kStepDownTime = absl::Seconds(1);

void LogChanges(const ClusterState& before, const ClusterState& after) {
  for (const MemberState& member : before.members()) {
    const bool is_up = IsUp(after, member.id());
    if (is_up == IsUp(before, member.id())) continue;
    LogLine(is_up ? "info" : "warning",
            absl::StrFormat("server %s is %s", member.address(), is_up ? "up again" : "down"));
  }
}

}  // namespace

void ReplicaManager::SingleFlight::Run(ThreadPool& pool, std::function<void()> work) {
  if (busy_.exchange(true)) return;
  pool.Schedule([this, work = std::move(work)] {
    work();
    busy_ = false;
  });
}

ReplicaManager::ReplicaManager(BootstrapResult bootstrap, const ServerOptions& options,
                               std::string address, DataDirectory& directory, LocalShards& shards,
                               const net::Dialer& dialer)
    : registry_(std::move(bootstrap.registry)),
      address_(std::move(address)),
      intact_(bootstrap.intact),
      rebuild_after_(options.etcd.rebuild_after),
      directory_(directory),
      cluster_id_(ClusterIdOf(directory.identities())),
      dialer_(dialer),
      members_(*registry_, dialer),
      context_{bootstrap.membership.member(),
               bootstrap.run,
               options.sync,
               options.etcd.failover_after,
               *registry_,
               members_,
               shards},
      membership_(std::move(bootstrap.membership)) {
  for (int index = 0; index < shards.count(); ++index) {
    slots_.push_back(std::make_unique<Slot>(context_, index, *builders_));
  }
}

void ReplicaManager::Halt() {
  for (const auto& slot : slots_) slot->primary.StepDown(absl::ZeroDuration());
  StopThreads();
}

void ReplicaManager::StopThreads() {
  poller_.request_stop();
  registry_->Wake();
  lease_renewer_.Stop();
  keep_alive_.Stop();
  if (poller_.joinable()) poller_.join();
  step_pool_ = nullptr;
  task_pool_ = nullptr;
  builders_ = nullptr;
}

absl::Status ReplicaManager::CheckNoDuplicate(const Registry::Liveness& liveness) const {
  const StatePtr state = registry_->state();
  for (const MemberState& other : state->members()) {
    // With both the same it is this server's last run, since this one has the port.
    if ((other.id() == context_.member) == (other.address() == address_) || other.stopped() ||
        std::ranges::count(liveness.alive, other.id()) == 0) {
      continue;
    }
    if (other.id() == context_.member) {
      return absl::UnavailableError(absl::StrFormat(
          "the server at %s to stop: its data directory is a copy of this one's", other.address()));
    }
    return absl::UnavailableError(absl::StrFormat(
        "another server that has the address %s to stop: check --advertise", other.address()));
  }
  return absl::OkStatus();
}

absl::Status ReplicaManager::Register(ClusterState& state,
                                      const std::vector<uint32_t>& generations) const {
  for (MemberState& other : *state.mutable_members()) {
    if (other.id() == context_.member || other.address() != address_) continue;
    other.set_stopped(true);
    GiveUpOn(other);
  }
  MemberState* self = FindMember(state, context_.member);
  if (self == nullptr) self = state.add_members();
  self->set_id(context_.member);
  self->set_address(address_);
  self->set_run(context_.run);
  self->set_down_since_ms(0);
  self->set_stopped(false);
  for (int index = 0; index < std::ssize(generations); ++index) {
    ShardState& shard = *state.mutable_shards(index);
    const bool is_whole = intact_ && context_.shards.StoreOf(index) != nullptr;
    if (is_whole || Leave(shard, context_.member)) continue;
    shard.set_stranded_through(generations[index]);
  }
  return absl::OkStatus();
}

absl::Status ReplicaManager::Join(const std::function<bool()>& interrupted) {
  ExpectCopies(*registry_->state());
  std::vector<uint32_t> generations(slots_.size());
  RB_RETURN_IF_ERROR(context_.shards.InParallel(slots_.size(), [&](size_t i) -> absl::Status {
    RB_RETURN_IF_ERROR(slots_[i]->replica.Open());
    RB_ASSIGN_OR_RETURN(generations[i], slots_[i]->replica.LastGeneration());
    return absl::OkStatus();
  }));
  const auto enter = [&]() -> absl::Status {
    RB_ASSIGN_OR_RETURN(const Registry::Liveness liveness, registry_->Poll());
    RB_RETURN_IF_ERROR(CheckNoDuplicate(liveness));
    RB_RETURN_IF_ERROR(registry_->KeepAlive(context_.member, context_.failover_after));
    return registry_->Update([&](ClusterState& state) { return Register(state, generations); })
        .status();
  };
  RB_RETURN_IF_ERROR(AwaitEtcd(enter, interrupted));
  keep_alive_.StartPaced(absl::ZeroDuration(), [this] {
    // Tick reports what is wrong with etcd.
    if (failure().ok()) {
      registry_->KeepAlive(context_.member, context_.failover_after).IgnoreError();
    }
    return context_.failover_after / 8;
  });
  peers_ = std::make_unique<net::Channels>(map(), dialer_);
  return absl::OkStatus();
}

void ReplicaManager::Start(std::function<void()> on_tick) {
  on_tick_ = std::move(on_tick);
  poller_ = std::jthread([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); registry_->AwaitNews(kPollInterval)) Tick();
  });
  lease_renewer_.Start(kRenewInterval, [this] { RenewLeases(); });
}

void ReplicaManager::NoteEtcd(const absl::Status& status) {
  const absl::MutexLock lock(&mutex_);
  if (status.code() != etcd_status_.code()) {
    status.ok()
        ? LogInfo("etcd answers again")
        : LogWarning("%s. Until that is mended, no shard can move or fail over", status.message());
  }
  etcd_status_ = status;
}

bool ReplicaManager::CheckListed(const ClusterState& state) {
  const MemberState* const self = FindMember(state, context_.member);
  const bool address_taken = std::ranges::any_of(state.members(), [&](const MemberState& other) {
    return other.id() != context_.member && other.address() == address_ && !other.stopped();
  });
  if (!address_taken && self != nullptr && self->run() == context_.run) return true;
  if (self == nullptr && !address_taken) {
    // It was out of reach for so long that the others went on without it.
    planning_.Run(*task_pool_, [this] {
      const auto enter = [this](ClusterState& next) {
        return leaving_ || FindMember(next, context_.member) != nullptr ? absl::CancelledError("")
                                                                        : Register(next, {});
      };
      registry_->Update(enter).status().IgnoreError();
    });
    return false;
  }
  const absl::MutexLock lock(&mutex_);
  failure_.Update(absl::FailedPreconditionError(
      "another server has taken this one's place in the cluster, with the same address or with a "
      "copy of its data directory"));
  return false;
}

void ReplicaManager::Tick() {
  const absl::StatusOr<Registry::Liveness> liveness = registry_->Poll();
  NoteEtcd(liveness.status());
  const StatePtr state = registry_->state();
  for (const auto& slot : slots_) slot->primary.Observe(*state);
  if (!CheckListed(*state)) return;
  if (liveness.ok()) PlanIfFirst(*liveness);
  if (state->version() > peers_->version()) {
    peers_->Adopt(MapOf(*state, cluster_id_, context_.member));
    ExpectCopies(*state);
  }
  for (const auto& slot : slots_) {
    slot->stepping.Run(*step_pool_, [primary = &slot->primary] { primary->Step(); });
  }
  ticking_.Run(*task_pool_, on_tick_);
  if (state->version() > saved_version_) {
    saving_.Run(*task_pool_, [this] { Save(/*clean=*/false).IgnoreError(); });
  }
}

void ReplicaManager::PlanIfFirst(const Registry::Liveness& liveness) {
  if (liveness.state == nullptr || leaving_) return;
  const auto first = std::ranges::find_if(liveness.alive, [&](uint64_t id) {
    const MemberState* const member = FindMember(*liveness.state, id);
    return member != nullptr && !member->stopped();
  });
  if (first == liveness.alive.end() || *first != context_.member) return;
  planning_.Run(*task_pool_, [this, liveness] {
    const absl::StatusOr<StatePtr> planned = registry_->Update([&](ClusterState& state) {
      // A member that has started since is missing from the list, but is not down.
      std::vector<uint64_t> alive = liveness.alive;
      for (const MemberState& member : state.members()) {
        const MemberState* const then = FindMember(*liveness.state, member.id());
        if (then == nullptr || then->run() != member.run()) alive.push_back(member.id());
      }
      const std::string before = state.SerializeAsString();
      Plan(state, alive, absl::Now(), rebuild_after_);
      return state.SerializeAsString() == before ? absl::CancelledError("") : absl::OkStatus();
    });
    if (planned.ok()) LogChanges(*liveness.state, **planned);
  });
}

void ReplicaManager::ExpectCopies(const ClusterState& state) {
  const auto count = std::ranges::count_if(state.shards(), [this](const ShardState& shard) {
    return Has(shard.wanted(), context_.member) || Has(shard.in_sync(), context_.member);
  });
  context_.shards.ExpectCopies(static_cast<int>(count));
}

void ReplicaManager::RenewLeases() {
  using Renewal = std::pair<std::shared_ptr<ReplicatedJournal>, std::shared_ptr<RemoteFollower>>;
  std::map<uint64_t, std::vector<Renewal>> by_member;
  for (const auto& slot : slots_) {
    const std::shared_ptr<ReplicatedJournal> journal = slot->replica.journal();
    if (journal == nullptr || journal->is_retired()) continue;
    for (const auto& follower : journal->followers()) {
      by_member[follower->member()].emplace_back(journal, follower);
    }
  }
  for (auto& [member, list] : by_member) {
    renewals_[member].Run(*task_pool_, [this, member = member, renewals = std::move(list)] {
      v1::RenewRequest request;
      request.set_version(registry_->state()->version());
      for (const auto& [journal, follower] : renewals) {
        *request.add_copies() = follower->ref();
        request.add_positions(follower->matched ? journal->store().committed().position : 0);
      }
      v1::RenewResponse reply;
      const absl::Duration sent = SinceBoot();
      const absl::Status called =
          members_.Call(member, wire::kRenew, request, reply, {kRenewTimeout});
      for (int i = 0; i < std::ssize(renewals); ++i) {
        const auto& [journal, follower] = renewals[i];
        const absl::Status status =
            called.ok() && i < reply.codes_size()
                ? absl::Status(static_cast<absl::StatusCode>(reply.codes(i)),
                               "its copy is missing, is damaged or lacks records")
                : absl::UnavailableError("");
        status.ok() ? follower->NoteAnswer(sent) : follower->NoteSilence(sent);
        if (absl::IsAborted(status)) journal->Retire();
        if (absl::IsDataLoss(status)) follower->Fail(status);
      }
    });
  }
}

absl::Status ReplicaManager::Save(bool clean) {
  const absl::MutexLock lock(&save_mutex_);
  const StatePtr state = registry_->state();
  membership_.set_state(state->SerializeAsString());
  if (clean || context_.sync) membership_.clear_boot_id();
  RB_RETURN_IF_ERROR(directory_.RecordMembership(membership_));
  saved_version_ = state->version();
  return absl::OkStatus();
}

void ReplicaManager::Stop() {
  leaving_ = true;
  std::vector<std::optional<uint64_t>> level_at(slots_.size());
  const absl::Time deadline = absl::Now() + kStepDownTime;
  for (size_t i = 0; i < slots_.size(); ++i) {
    level_at[i] = slots_[i]->primary.StepDown(deadline - absl::Now());
  }
  const auto leave = [&](ClusterState& state) {
    MemberState* const self = FindMember(state, context_.member);
    if (self == nullptr || self->run() != context_.run) return absl::CancelledError("");
    self->set_stopped(true);
    if (self->down_since_ms() == 0) self->set_down_since_ms(absl::ToUnixMillis(absl::Now()));
    for (int i = 0; i < state.shards_size(); ++i) {
      ShardState& shard = *state.mutable_shards(i);
      const auto successor =
          std::ranges::find_if(shard.in_sync(), [&](uint64_t id) { return IsUp(state, id); });
      if (level_at[i] == shard.epoch() && successor != shard.in_sync().end())
        HandOver(shard, *successor);
    }
    return absl::OkStatus();
  };
  // Otherwise its lease runs out, as after a crash.
  if (peers_ != nullptr && etcd_status().ok()) registry_->Update(leave).status().IgnoreError();
  StopThreads();
}

absl::Status ReplicaManager::RecordCleanStop() {
  return peers_ != nullptr ? Save(/*clean=*/true) : absl::OkStatus();
}

absl::Status ReplicaManager::failure() const {
  const absl::MutexLock lock(&mutex_);
  return failure_;
}

absl::Status ReplicaManager::etcd_status() const {
  const absl::MutexLock lock(&mutex_);
  return etcd_status_;
}

v1::ShardMap ReplicaManager::map() const {
  return MapOf(*registry_->state(), cluster_id_, context_.member);
}

absl::StatusOr<FollowerRole*> ReplicaManager::FindFollower(uint32_t shard) const {
  if (shard < slots_.size()) return &slots_[shard]->follower;
  return absl::InvalidArgumentError(absl::StrFormat("there is no shard %d", shard));
}

v1::DescribeCopiesResponse ReplicaManager::Describe(
    const v1::DescribeCopiesRequest& request) const {
  v1::DescribeCopiesResponse reply;
  reply.set_member(context_.member);
  for (const auto& slot : slots_) slot->primary.Describe(request, reply);
  return reply;
}

}  // namespace rowbank::server
