#include "server/services/verify_service.h"

#include "core/clock.h"
#include "core/log.h"
#include "core/text.h"
#include "proto/rpcs.h"
#include "server/node/verify.h"
#include "server/replication/replica_manager.h"
#include "server/services/routes.h"

namespace rowbank::server {
namespace {

// A check is given up if its client has not asked about it for this long.
constexpr absl::Duration kAbandonedAfter = absl::Seconds(30);

class OwnCopies final : public RunningCopies {
 public:
  explicit OwnCopies(const Membership& membership)
      : shards_(membership.shards()), replicas_(membership.replicas().value_or(nullptr)) {}

  void Hold(int shard, absl::FunctionRef<void(storage::Store*)> check) const override {
    // With a damaged manifest, any directory may be taken for a shard.
    if (shard >= shards_.count()) return check(nullptr);
    if (replicas_ != nullptr) return replicas_->replica(shard).Hold(check);
    check(shards_.StoreOf(shard).get());
  }

  bool IsInSync(int shard) const override {
    return replicas_ == nullptr || shard >= shards_.count() || replicas_->replica(shard).IsInSync();
  }

 private:
  const LocalShards& shards_;
  ReplicaManager* const replicas_;  // Null without etcd.
};

}  // namespace

v1::VerifyResponse VerifyService::Verify(const v1::VerifyRequest& request) {
  const absl::MutexLock lock(&mutex_);
  if (id_ != request.id()) {
    if (running_ || SteadyNow() < wanted_until_) return {};
    id_ = request.id();
    state_.Clear();
    running_ = true;
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }
  wanted_until_ = state_.done() ? absl::InfinitePast() : SteadyNow() + kAbandonedAfter;
  return state_;
}

void VerifyService::Run(const std::stop_token& stop) {
  storage::Environment::EnterBackground("verify");
  const OwnCopies copies(membership_);
  const std::string& directory = membership_.shards().directory().path();
  const storage::Findings findings = VerifyDataDirectory(directory, &copies, [&](int done, int) {
    const absl::MutexLock lock(&mutex_);
    state_.set_shards_checked(done);
    if (stop.stop_requested() || SteadyNow() > wanted_until_) id_.reset();
    return id_.has_value();
  });
  const absl::MutexLock lock(&mutex_);
  for (const std::string& problem : findings.problems) {
    LogWarning("%s", problem);
    state_.add_problems(Printable(problem));
  }
  if (!findings.problems.empty()) {
    damage_.Begin("`rowbank verify` has found damage in " + directory);
  } else if (id_.has_value()) {
    damage_.End();
  }
  state_.set_files(findings.files);
  state_.set_bytes(findings.bytes);
  state_.set_done(true);
  running_ = false;
}

void AddVerifyMethods(Routes& routes) {
  routes.AddOnShards(wire::kVerify, routes.lanes().quick, Role::kAdmin,
                     [](Services& services, const v1::VerifyRequest& request, Call& /*call*/) {
                       return services.verify_service.Verify(request);
                     });
}

}  // namespace rowbank::server
