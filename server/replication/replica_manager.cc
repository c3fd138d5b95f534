#include "server/replication/member.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "proto/replication_protocol.h"
#include "rowbank/v1/rowbank.pb.h"
#include "server/cluster/planner.h"
#include "server/coordinator/peer_handshake.h"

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

void Member::Chore::Run(ThreadPool& pool, std::function<void()> work) {
  if (busy_.exchange(true)) return;
  pool.Schedule([this, work = std::move(work)] {
    work();
    busy_ = false;
  });
}

Member::Member(Enrolment enrolment, const ServerOptions& options, std::string address,
               DataDirectory& directory, LocalShards& shards, const net::Dialer& dialer)
    : registry_(std::move(enrolment.registry)),
      address_(std::move(address)),
      intact_(enrolment.intact),
      rebuild_after_(options.etcd.rebuild_after),
      directory_(directory),
      cluster_id_(ClusterIdOf(directory.identities())),
      dialer_(dialer),
      links_(*registry_, dialer),
      context_{enrolment.membership.member(),
               enrolment.run,
               options.sync,
               options.etcd.failover_after,
               *registry_,
               links_,
               shards},
      membership_(std::move(enrolment.membership)),
      steps_(shards.count()) {
  for (int index = 0; index < shards.count(); ++index) {
    replicas_.push_back(std::make_unique<Replica>(context_, index, *joiners_));
  }
}

Member::~Member() { Halt(); }

void Member::Halt() {
  for (const std::unique_ptr<Replica>& replica : replicas_) replica->StepDown(absl::ZeroDuration());
  StopThreads();
}

void Member::StopThreads() {
  if (stop_.HasBeenNotified()) return;
  stop_.Notify();
  registry_->Wake();
  for (std::thread& thread : threads_) thread.join();
  step_pool_ = nullptr;
  chore_pool_ = nullptr;
  joiners_ = nullptr;
}

absl::Status Member::CheckNoRival(const Registry::Roll& roll) const {
  const StatePtr state = registry_->state();
  for (const MemberState& other : state->members()) {
    // With both the same it is this server's last run, since this one has the port.
    if ((other.id() == context_.member) == (other.address() == address_) || other.stopped() ||
        std::ranges::count(roll.alive, other.id()) == 0) {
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

absl::Status Member::Register(ClusterState& state, const std::vector<uint32_t>& generations) const {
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

absl::Status Member::Join(const std::function<bool()>& interrupted) {
  ExpectCopies(*registry_->state());
  std::vector<uint32_t> generations(replicas_.size());
  RB_RETURN_IF_ERROR(context_.shards.InParallel(replicas_.size(), [&](size_t i) -> absl::Status {
    RB_RETURN_IF_ERROR(replicas_[i]->Open());
    RB_ASSIGN_OR_RETURN(generations[i], replicas_[i]->LastGeneration());
    return absl::OkStatus();
  }));
  const auto enter = [&]() -> absl::Status {
    RB_ASSIGN_OR_RETURN(const Registry::Roll roll, registry_->Poll());
    RB_RETURN_IF_ERROR(CheckNoRival(roll));
    RB_RETURN_IF_ERROR(registry_->KeepAlive(context_.member, context_.failover_after));
    return registry_->Update([&](ClusterState& state) { return Register(state, generations); })
        .status();
  };
  RB_RETURN_IF_ERROR(AwaitEtcd(enter, interrupted));
  threads_.emplace_back(&Member::KeepAlive, this);
  peers_ = std::make_unique<net::Channels>(map(), dialer_);
  return absl::OkStatus();
}

void Member::Start(std::function<void()> on_tick) {
  on_tick_ = std::move(on_tick);
  threads_.emplace_back([this] {
    for (; !stop_.HasBeenNotified(); registry_->AwaitNews(kPollInterval)) Tick();
  });
  threads_.emplace_back([this] {
    while (!stop_.WaitForNotificationWithTimeout(kRenewInterval)) RenewLeases();
  });
}

void Member::KeepAlive() {
  do {
    // Tick reports what is wrong with etcd.
    if (failure().ok())
      registry_->KeepAlive(context_.member, context_.failover_after).IgnoreError();
  } while (!stop_.WaitForNotificationWithTimeout(context_.failover_after / 8));
}

void Member::NoteEtcd(const absl::Status& status) {
  const absl::MutexLock lock(&mutex_);
  if (status.code() != etcd_trouble_.code()) {
    status.ok()
        ? LogInfo("etcd answers again")
        : LogWarning("%s. Until that is mended, no shard can move or fail over", status.message());
  }
  etcd_trouble_ = status;
}

bool Member::CheckListed(const ClusterState& state) {
  const MemberState* const self = FindMember(state, context_.member);
  const bool address_taken = std::ranges::any_of(state.members(), [&](const MemberState& other) {
    return other.id() != context_.member && other.address() == address_ && !other.stopped();
  });
  if (!address_taken && self != nullptr && self->run() == context_.run) return true;
  if (self == nullptr && !address_taken) {
    // It was out of reach for so long that the others went on without it.
    planning_.Run(*chore_pool_, [this] {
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

void Member::Tick() {
  const absl::StatusOr<Registry::Roll> roll = registry_->Poll();
  NoteEtcd(roll.status());
  const StatePtr state = registry_->state();
  for (const std::unique_ptr<Replica>& replica : replicas_) replica->Observe(*state);
  if (!CheckListed(*state)) return;
  if (roll.ok()) PlanIfFirst(*roll);
  if (state->version() > peers_->version()) {
    peers_->Adopt(MapOf(*state, cluster_id_, context_.member));
    ExpectCopies(*state);
  }
  for (size_t i = 0; i < replicas_.size(); ++i) {
    steps_[i].Run(*step_pool_, [this, i] { replicas_[i]->Step(); });
  }
  ticking_.Run(*chore_pool_, on_tick_);
  if (state->version() > saved_version_) {
    saving_.Run(*chore_pool_, [this] { Save(/*clean=*/false).IgnoreError(); });
  }
}

void Member::PlanIfFirst(const Registry::Roll& roll) {
  if (roll.state == nullptr || leaving_) return;
  const auto first = std::ranges::find_if(roll.alive, [&](uint64_t id) {
    const MemberState* const member = FindMember(*roll.state, id);
    return member != nullptr && !member->stopped();
  });
  if (first == roll.alive.end() || *first != context_.member) return;
  planning_.Run(*chore_pool_, [this, roll] {
    const absl::StatusOr<StatePtr> planned = registry_->Update([&](ClusterState& state) {
      // A member that has started since is missing from the roll, but is not down.
      std::vector<uint64_t> alive = roll.alive;
      for (const MemberState& member : state.members()) {
        const MemberState* const then = FindMember(*roll.state, member.id());
        if (then == nullptr || then->run() != member.run()) alive.push_back(member.id());
      }
      const std::string before = state.SerializeAsString();
      Plan(state, alive, absl::Now(), rebuild_after_);
      return state.SerializeAsString() == before ? absl::CancelledError("") : absl::OkStatus();
    });
    if (planned.ok()) LogChanges(*roll.state, **planned);
  });
}

void Member::ExpectCopies(const ClusterState& state) {
  const auto count = std::ranges::count_if(state.shards(), [this](const ShardState& shard) {
    return Has(shard.wanted(), context_.member) || Has(shard.in_sync(), context_.member);
  });
  context_.shards.ExpectCopies(static_cast<int>(count));
}

void Member::RenewLeases() {
  using Renewal = std::pair<std::shared_ptr<ReplicatedJournal>, std::shared_ptr<Follower>>;
  std::map<uint64_t, std::vector<Renewal>> by_member;
  for (const std::unique_ptr<Replica>& replica : replicas_) {
    const std::shared_ptr<ReplicatedJournal> term = replica->term();
    if (term == nullptr || term->is_retired()) continue;
    for (const auto& follower : term->followers()) {
      by_member[follower->member()].emplace_back(term, follower);
    }
  }
  for (auto& [member, list] : by_member) {
    renewals_[member].Run(*chore_pool_, [this, member = member, renewals = std::move(list)] {
      v1::RenewRequest request;
      request.set_version(registry_->state()->version());
      for (const auto& [term, follower] : renewals) {
        *request.add_copies() = follower->ref();
        request.add_positions(follower->matched ? term->store().committed().position : 0);
      }
      v1::RenewResponse reply;
      const absl::Duration sent = SinceBoot();
      const absl::Status called =
          links_.Call(member, wire::kRenew, request, reply, {kRenewTimeout});
      for (int i = 0; i < std::ssize(renewals); ++i) {
        const auto& [term, follower] = renewals[i];
        const absl::Status status =
            called.ok() && i < reply.codes_size()
                ? absl::Status(static_cast<absl::StatusCode>(reply.codes(i)),
                               "its copy is missing, is damaged or lacks records")
                : absl::UnavailableError("");
        status.ok() ? follower->NoteAnswer(sent) : follower->NoteSilence(sent);
        if (absl::IsAborted(status)) term->Retire();
        if (absl::IsDataLoss(status)) follower->Fail(status);
      }
    });
  }
}

absl::Status Member::Save(bool clean) {
  const absl::MutexLock lock(&save_mutex_);
  const StatePtr state = registry_->state();
  membership_.set_state(state->SerializeAsString());
  if (clean || context_.sync) membership_.clear_boot_id();
  RB_RETURN_IF_ERROR(directory_.RecordMembership(membership_));
  saved_version_ = state->version();
  return absl::OkStatus();
}

void Member::Stop() {
  leaving_ = true;
  std::vector<std::optional<uint64_t>> level_at(replicas_.size());
  const absl::Time deadline = absl::Now() + kStepDownTime;
  for (size_t i = 0; i < replicas_.size(); ++i) {
    level_at[i] = replicas_[i]->StepDown(deadline - absl::Now());
  }
  const auto leave = [&](ClusterState& state) {
    MemberState* const self = FindMember(state, context_.member);
    if (self == nullptr || self->run() != context_.run) return absl::CancelledError("");
    self->set_stopped(true);
    if (self->down_since_ms() == 0) self->set_down_since_ms(absl::ToUnixMillis(absl::Now()));
    for (int i = 0; i < state.shards_size(); ++i) {
      ShardState& shard = *state.mutable_shards(i);
      const auto heir =
          std::ranges::find_if(shard.in_sync(), [&](uint64_t id) { return IsUp(state, id); });
      if (level_at[i] == shard.epoch() && heir != shard.in_sync().end()) HandOver(shard, *heir);
    }
    return absl::OkStatus();
  };
  // Otherwise its lease runs out, as after a crash.
  if (peers_ != nullptr && etcd_trouble().ok()) registry_->Update(leave).status().IgnoreError();
  StopThreads();
}

absl::Status Member::RecordCleanStop() {
  return peers_ != nullptr ? Save(/*clean=*/true) : absl::OkStatus();
}

absl::Status Member::failure() const {
  const absl::MutexLock lock(&mutex_);
  return failure_;
}

absl::Status Member::etcd_trouble() const {
  const absl::MutexLock lock(&mutex_);
  return etcd_trouble_;
}

v1::ShardMap Member::map() const {
  return MapOf(*registry_->state(), cluster_id_, context_.member);
}

absl::StatusOr<Replica*> Member::Find(uint32_t shard) const {
  if (shard < replicas_.size()) return replicas_[shard].get();
  return absl::InvalidArgumentError(absl::StrFormat("there is no shard %d", shard));
}

}  // namespace rowbank::server
