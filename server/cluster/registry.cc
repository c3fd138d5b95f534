#include "server/cluster/registry.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"

namespace rowbank::server {
namespace {

constexpr char kAlive[] = "alive/";
constexpr int kMostAttempts = 50;

}  // namespace

Registry::Registry(std::unique_ptr<Etcd> etcd, std::string prefix, uint64_t oldest)
    : etcd_(std::move(etcd)),
      prefix_(prefix.ends_with('/') ? std::move(prefix) : prefix + "/"),
      key_(prefix_ + "state"),
      version_(oldest) {}

StatePtr Registry::state() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return state_;
}

bool Registry::AwaitVersion(uint64_t version, absl::Duration timeout) {
  const auto reached = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return version_ >= version; };
  const absl::MutexLock lock(&mutex_);
  if (reached()) return true;
  news_ = true;
  return mutex_.AwaitWithTimeout(absl::Condition(&reached), timeout);
}

void Registry::AwaitNews(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&news_), timeout);
  news_ = false;
}

void Registry::Wake() {
  const absl::MutexLock lock(&mutex_);
  news_ = true;
}

void Registry::Adopt(ClusterState state, int64_t revision) {
  const absl::MutexLock lock(&mutex_);
  if (state.version() < version_) return;  // Another thread has read a later one meanwhile.
  version_ = state.version();
  revision_ = revision;
  state_ = std::make_shared<ClusterState>(std::move(state));
  news_ = true;
}

absl::Status Registry::Refusal(const absl::Status& status) {
  const absl::MutexLock lock(&mutex_);
  refusal_.Update(status);
  return refusal_;
}

absl::Status Registry::Read() {
  mutex_.Lock();
  const uint64_t seen = version_;
  const StatePtr known = state_;
  mutex_.Unlock();
  RB_ASSIGN_OR_RETURN(const std::optional<Etcd::Entry> entry, etcd_->Get(key_));
  ClusterState state;
  if (entry) {
    RB_ASSIGN_OR_RETURN(state, ParseState(entry->value));
  }
  if (state.version() < seen) {
    return Refusal(absl::DataLossError(absl::StrFormat(
        "this server has seen version %d of the cluster's state, but at %s etcd has %s. Check "
        "--etcd and --etcd-prefix. If etcd has lost data, start the server that has seen the "
        "highest version with --restore-etcd",
        seen, key_, entry ? absl::StrFormat("version %d", state.version()) : "none")));
  }
  if (known != nullptr && !std::ranges::equal(state.shards(), known->shards(), {},
                                              &ShardState::identity, &ShardState::identity)) {
    return Refusal(absl::DataLossError("at " + key_ + " etcd now has another cluster's state"));
  }
  if (entry) Adopt(std::move(state), entry->changed);
  return absl::OkStatus();
}

absl::StatusOr<Registry::Liveness> Registry::Poll() {
  RB_RETURN_IF_ERROR(Refusal());
  RB_ASSIGN_OR_RETURN(std::vector<Etcd::Entry> entries, etcd_->List(prefix_));
  std::ranges::sort(entries, {}, &Etcd::Entry::created);
  Liveness liveness;
  int64_t revision = -1;
  const std::string alive = prefix_ + kAlive;
  for (const Etcd::Entry& entry : entries) {
    if (entry.key == key_) revision = entry.changed;
    if (!entry.key.starts_with(alive)) continue;
    std::from_chars(entry.key.data() + alive.size(), entry.key.data() + entry.key.size(),
                    liveness.alive.emplace_back(), 16);
  }
  const auto state_then = [&] {
    const absl::MutexLock lock(&mutex_);
    return revision == revision_ ? state_ : nullptr;
  };
  if (state_then() == nullptr) RB_RETURN_IF_ERROR(Read());
  liveness.state = state_then();
  return liveness;
}

absl::StatusOr<bool> Registry::TryCommit(const std::vector<Pending*>& batch) {
  RB_RETURN_IF_ERROR(Refusal());
  mutex_.Lock();
  ClusterState next = *state_;
  const int64_t revision = revision_;
  mutex_.Unlock();
  std::vector<Pending*> taken;
  for (Pending* const pending : batch) {
    ClusterState trial = next;
    if (absl::Status refusal = pending->change(trial); !refusal.ok()) {
      pending->result = std::move(refusal);
      continue;
    }
    next.Swap(&trial);
    taken.push_back(pending);
  }
  if (taken.empty()) return true;
  next.set_version(next.version() + 1);
  RB_ASSIGN_OR_RETURN(const std::optional<int64_t> written,
                      etcd_->Swap(key_, revision, next.SerializeAsString()));
  if (!written) {
    RB_RETURN_IF_ERROR(Read());
    return false;
  }
  const StatePtr result = std::make_shared<ClusterState>(next);
  Adopt(std::move(next), *written);
  for (Pending* const pending : taken) pending->result = result;
  return true;
}

absl::StatusOr<StatePtr> Registry::Update(Change change) {
  Pending own = {std::move(change), absl::UnknownError("")};
  mutex_.Lock();
  pending_.push_back(&own);
  mutex_.Unlock();
  const absl::MutexLock lock(&commit_mutex_);
  if (own.done) return own.result;
  mutex_.Lock();
  const std::vector<Pending*> batch = std::exchange(pending_, {});
  mutex_.Unlock();
  absl::StatusOr<bool> settled = false;
  for (int attempt = 0; attempt < kMostAttempts && settled.ok() && !*settled; ++attempt) {
    settled = TryCommit(batch);
  }
  if (settled.ok() && !*settled) settled = absl::UnavailableError("others keep changing the state");
  for (Pending* const pending : batch) {
    if (!settled.ok()) pending->result = settled.status();
    pending->done = true;
  }
  return own.result;
}

absl::Status Registry::PutIfNewer(const ClusterState& state) {
  RB_ASSIGN_OR_RETURN(const std::optional<Etcd::Entry> entry, etcd_->Get(key_));
  if (entry) {
    RB_ASSIGN_OR_RETURN(const ClusterState there, ParseState(entry->value));
    const bool same_cluster = there.shards(0).identity() == state.shards(0).identity();
    if (!same_cluster || there.version() >= state.version()) return absl::OkStatus();
  }
  return etcd_->Swap(key_, entry ? entry->changed : 0, state.SerializeAsString()).status();
}

absl::Status Registry::KeepAlive(uint64_t member, absl::Duration lease) {
  if (lease_ != 0) {
    RB_ASSIGN_OR_RETURN(const bool held, etcd_->Renew(lease_, lease / 3));
    if (held) return absl::OkStatus();
  }
  RB_ASSIGN_OR_RETURN(lease_,
                      etcd_->Hold(absl::StrFormat("%s%s%016x", prefix_, kAlive, member), lease));
  return absl::OkStatus();
}

}  // namespace rowbank::server
