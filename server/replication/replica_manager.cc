#include "server/replication/replica_manager.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/status.h"
#include "rowbank/v1/rowbank.pb.h"
#include "server/cluster/planner.h"
#include "server/config/placement.h"
#include "server/replication/floor.h"
#include "server/rows/gradient_record.h"

namespace rowbank::server {
namespace {

// The state is polled, as watches have been known to drop events and to hang.
constexpr absl::Duration kPollInterval = absl::Milliseconds(200);
constexpr absl::Duration kRenewInterval = absl::Milliseconds(250);
// The check is a write, so it also shows whether etcd would take the writes of a failover.
constexpr absl::Duration kKeyCheckInterval = absl::Seconds(5);
constexpr absl::Duration kKeyRetryInterval = absl::Milliseconds(500);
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

ReplicaManager::ReplicaManager(BootstrapResult bootstrap, const ServerOptions& options,
                               std::string address, DataDirectory& directory, LocalShards& shards,
                               const net::Dialer& dialer, const Watchdog& watchdog)
    : registry_(std::move(bootstrap.registry)),
      address_(std::move(address)),
      watchdog_(watchdog),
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
               shards,
               bootstrap.intact,
               [this] { return Save(/*clean=*/false); }},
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
  floor_pool_ = nullptr;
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

bool ReplicaManager::HasMoved(const ClusterState& state) const {
  const MemberState* const self = FindMember(state, context_.member);
  return self != nullptr && self->address() != address_;
}

void ReplicaManager::Register(ClusterState& state) const {
  // Members may swap addresses. Only a new directory in another's place says that its disk is lost.
  const bool is_new = FindMember(state, context_.member) == nullptr;
  for (MemberState& other : *state.mutable_members()) {
    if (other.id() == context_.member || other.address() != address_) continue;
    other.set_stopped(true);
    if (is_new) other.set_replaced(true);
    GiveUpOn(other);
  }
  MemberState* self = FindMember(state, context_.member);
  if (self == nullptr) self = state.add_members();
  const bool draining = self->draining();
  self->Clear();
  self->set_id(context_.member);
  self->set_address(address_);
  self->set_run(context_.run);
  self->set_started_ms(started_ms_);
  self->set_arithmetic(kArithmeticVersion);
  self->set_draining(draining);
  for (int index = 0; index < state.shards_size(); ++index) {
    if (context_.shards.StoreOf(index) != nullptr) continue;
    Leave(*state.mutable_shards(index), context_.member);
  }
}

absl::Status ReplicaManager::Enter() {
  RB_ASSIGN_OR_RETURN(const Registry::Liveness liveness, registry_->Poll());
  RB_RETURN_IF_ERROR(CheckNoDuplicate(liveness));
  RB_RETURN_IF_ERROR(registry_->KeepAlive(context_.member, context_.failover_after));
  RB_ASSIGN_OR_RETURN(const StatePtr entered, registry_->Update([&](ClusterState& state) {
    if (HasMoved(state)) {
      for (MemberState& other : *state.mutable_members()) {
        if (std::ranges::count(liveness.alive, other.id()) == 0) DistrustAddress(other);
      }
    }
    Register(state);
    return absl::OkStatus();
  }));
  context_.joined_version = entered->version();
  return absl::OkStatus();
}

absl::Status ReplicaManager::Join(const std::function<bool()>& interrupted) {
  ExpectCopies(*registry_->state());
  RB_RETURN_IF_ERROR(context_.shards.InParallel(
      slots_.size(), [&](size_t i) { return slots_[i]->replica.Open(); }));
  // If etcd was cloned too, it has the original servers' leases until they run out.
  if (HasMoved(*registry_->state())) {
    const absl::Time end = SteadyNow() + context_.failover_after + absl::Seconds(2);
    while (SteadyNow() < end && !(interrupted && interrupted())) absl::SleepFor(kPollInterval);
  }
  RB_RETURN_IF_ERROR(AwaitEtcd([this] { return Enter(); }, interrupted));
  keep_alive_.StartPaced(absl::ZeroDuration(), [this] {
    KeepAlive();
    return context_.failover_after / 8;
  });
  peers_ = std::make_unique<net::Channels>(map(), dialer_);
  return absl::OkStatus();
}

// A server whose disk hangs lets its lease run out, so that the others go on without it.
void ReplicaManager::KeepAlive() {
  if (!failure().ok() || watchdog_.disk_hangs()) return;
  absl::Status kept = registry_->KeepAlive(context_.member, context_.failover_after);
  const absl::MutexLock lock(&mutex_);
  lease_status_ = std::move(kept);
}

void ReplicaManager::Start(std::function<void()> on_tick) {
  on_tick_ = std::move(on_tick);
  poller_ = std::jthread([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); registry_->AwaitNews(kPollInterval)) Tick();
  });
  lease_renewer_.Start(kRenewInterval, [this] { RenewLeases(); });
}

void ReplicaManager::NoteEtcd(const absl::StatusOr<Registry::Liveness>& liveness) {
  const bool is_well = liveness.ok() && etcd_status().ok() &&
                       std::ranges::count(liveness->alive, context_.member) > 0;
  if (liveness.ok() && !watchdog_.disk_hangs() &&
      SteadyNow() - key_checked_at_ >= (is_well ? kKeyCheckInterval : kKeyRetryInterval)) {
    key_checked_at_ = SteadyNow();
    checking_key_.Run(*task_pool_, [this] {
      absl::Status written = registry_->RestoreAliveKey(context_.member);
      const absl::MutexLock lock(&mutex_);
      key_status_ = std::move(written);
    });
  }
  polls_ = liveness.ok();
  absl::Status status = liveness.status();
  status.Update(registry_->write_error());
  {
    const absl::MutexLock lock(&mutex_);
    status.Update(lease_status_);
    status.Update(key_status_);
    etcd_status_ = status;
  }
  if (status.ok()) return etcd_trouble_.End();
  etcd_trouble_.Begin(absl::StrFormat("no shard can move or fail over: %s", status.message()));
}

void ReplicaManager::NoteReadiness(const ClusterState& state) {
  bool has_left = false;
  for (const auto& slot : slots_) {
    const bool in_sync = Has(state.shards(slot->replica.index()).in_sync(), context_.member);
    has_left |= std::exchange(slot->was_in_sync, in_sync) && !in_sync;
  }
  absl::Status ready;
  if (!IsUp(state, context_.member)) {
    ready = absl::UnavailableError("the cluster counts it as down");
  } else if (!readiness().ok() || CountBlocked() > 0 || has_left) {
    // A server that is ready stays so while it is given more copies. Otherwise all might be unready
    // at once, whenever the copies of one that was lost are made anew.
    ClusterState planned = state;
    Place(planned);
    const auto is_behind = [&](const std::unique_ptr<Slot>& slot) {
      const ShardState& shard = planned.shards(slot->replica.index());
      if (Has(shard.in_sync(), context_.member))
        return !slot->replica.IsConfirmed(state) && !slot->replica.AwaitsFirstWrite(state);
      const auto is_up = [&](uint64_t id) { return IsUp(state, id); };
      return Has(shard.wanted(), context_.member) &&
             std::cmp_less(std::ranges::count_if(shard.in_sync(), is_up), state.replicas());
    };
    if (const auto behind = std::ranges::count_if(slots_, is_behind); behind > 0) {
      ready = absl::UnavailableError(absl::StrFormat(
          "%d of its copies are not in sync yet: see `rowbank cluster status`", behind));
    }
  }
  const absl::MutexLock lock(&mutex_);
  readiness_ = std::move(ready);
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
        if (leaving_ || FindMember(next, context_.member) != nullptr) {
          return absl::CancelledError("");
        }
        Register(next);
        return absl::OkStatus();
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
  NoteEtcd(liveness);
  const StatePtr state = registry_->state();
  for (const auto& slot : slots_) slot->primary.Observe(*state);
  NoteReadiness(*state);
  if (!CheckListed(*state)) return;
  if (liveness.ok()) PlanIfFirst(*liveness);
  if (state->version() > peers_->version()) {
    peers_->Adopt(MapOf(*state, cluster_id_, context_.member));
    ExpectCopies(*state);
  }
  for (const auto& slot : slots_) {
    slot->stepping.Run(*step_pool_, [primary = &slot->primary] { primary->Step(); });
    const ShardState& shard = state->shards(slot->replica.index());
    if (shard.in_sync(0) != context_.member || shard.to_compare().empty()) continue;
    slot->raising_floor.Run(*floor_pool_,
                            [replica = &slot->replica] { RaiseFloor(*replica).IgnoreError(); });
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
  std::vector<std::shared_ptr<ReplicatedJournal>> journals;
  for (const auto& slot : slots_) {
    std::shared_ptr<ReplicatedJournal> journal = slot->replica.journal();
    if (journal != nullptr && !journal->is_retired()) journals.push_back(std::move(journal));
  }
  leases_.Renew(journals, *task_pool_);
}

absl::Status ReplicaManager::Save(bool clean) {
  const absl::MutexLock lock(&save_mutex_);
  const StatePtr state = registry_->state();
  membership_.set_state(state->SerializeAsString());
  if (clean || context_.sync) membership_.clear_boot_id();
  RB_RETURN_IF_ERROR(context_.shards.environment().reserve().Spend([this] {
    save_mutex_.AssertHeld();
    return directory_.RecordMembership(membership_);
  }));
  saved_version_ = state->version();
  return absl::OkStatus();
}

void ReplicaManager::Stop() {
  leaving_ = true;
  std::vector<std::optional<uint64_t>> level_at(slots_.size());
  const absl::Time deadline = SteadyNow() + kStepDownTime;
  for (size_t i = 0; i < slots_.size(); ++i) {
    level_at[i] = slots_[i]->primary.StepDown(deadline - SteadyNow());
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
  if (peers_ != nullptr && polls_) registry_->Update(leave).status().IgnoreError();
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

absl::Status ReplicaManager::readiness() const {
  const absl::MutexLock lock(&mutex_);
  return readiness_;
}

int ReplicaManager::CountBlocked() const {
  return static_cast<int>(std::ranges::count_if(
      slots_, [](const auto& slot) { return !slot->primary.blocked().ok(); }));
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
