#include "server/cluster/registry.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/status.h"
#include "server/cluster/lineage.h"

namespace rowbank::server {
namespace {

constexpr char kAlive[] = "alive/";
constexpr int kMostAttempts = 50;
// A restored etcd may have another value at the same revision, so the value is read this often too.
constexpr absl::Duration kRereadInterval = absl::Seconds(2);
constexpr absl::Duration kWriteErrorLasts = absl::Seconds(5);
// etcd keeps every value until it is told to compact. It is left from one to two times this many.
constexpr uint64_t kVersionsPerCompaction = 256;

bool IsSameCluster(const ClusterState& one, const ClusterState& other) {
  return std::ranges::equal(one.shards(), other.shards(), {}, &ShardState::identity,
                            &ShardState::identity);
}

}  // namespace

Registry::Registry(std::unique_ptr<Etcd> etcd, std::string prefix, StatePtr saved, bool restore)
    : etcd_(std::move(etcd)),
      prefix_(prefix.ends_with('/') ? std::move(prefix) : prefix + "/"),
      key_(prefix_ + "state"),
      restore_(restore),
      latest_(std::move(saved)) {}

StatePtr Registry::state() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return state_;
}

bool Registry::AwaitVersion(uint64_t version, absl::Duration timeout) {
  const auto reached = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return state_ != nullptr && state_->version() >= version;
  };
  const absl::MutexLock lock(&mutex_);
  if (reached()) return true;
  news_ = true;
  return AwaitFor(mutex_, absl::Condition(&reached), timeout);
}

void Registry::AwaitNews(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  AwaitFor(mutex_, absl::Condition(&news_), timeout);
  news_ = false;
}

void Registry::Wake() {
  const absl::MutexLock lock(&mutex_);
  news_ = true;
}

void Registry::Adopt(StatePtr state, std::string bytes, int64_t revision) {
  const absl::MutexLock lock(&mutex_);
  // Another thread may have read a later one meanwhile.
  if (latest_ != nullptr && !IsAncestor(*latest_, *state)) return;
  revision_ = revision;
  read_at_ = SteadyNow();
  if (bytes == bytes_) return;
  bytes_ = std::move(bytes);
  state_ = latest_ = std::move(state);
  news_ = true;
}

absl::StatusOr<ClusterState> Registry::Reconcile(const ClusterState* in_etcd,
                                                 const ClusterState& own) {
  ClusterState next;
  if (in_etcd == nullptr) {
    if (state() != nullptr) return own;
    if (!restore_) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "this server belongs to a cluster, but etcd has none at %s. Check --etcd and "
          "--etcd-prefix. If etcd has lost its data, start any of the servers with --restore-etcd",
          key_));
    }
    next = Restored(own);
  } else if (const bool same = IsSameCluster(*in_etcd, own);
             !same ||
             (own.origin() != in_etcd->origin() && own.origin() != in_etcd->previous_origin())) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "at %s etcd has another cluster%s. Check --etcd and --etcd-prefix. If that cluster is "
        "not wanted, stop its servers, and remove it with `etcdctl del --prefix %s`",
        key_,
        same ? ": a clone of this one, its original, or a backup from before it was last restored"
             : "",
        prefix_));
  } else if (own.origin() == in_etcd->origin() && IsAncestor(*in_etcd, own)) {
    return own;
  } else {
    next = Merge(*in_etcd, own);
  }
  Stamp(next, writer_);
  return next;
}

absl::Status Registry::Read() {
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    mutex_.Lock();
    const StatePtr own = latest_;
    mutex_.Unlock();
    RB_ASSIGN_OR_RETURN(std::optional<Etcd::Entry> entry, etcd_->Get(key_));
    if (!entry && own == nullptr) return absl::OkStatus();
    StatePtr found;
    if (entry) {
      RB_ASSIGN_OR_RETURN(ClusterState parsed, ParseState(entry->value));
      found = std::make_shared<ClusterState>(std::move(parsed));
      if (own == nullptr || (IsSameCluster(*own, *found) && IsAncestor(*own, *found))) {
        Adopt(std::move(found), std::move(entry->value), entry->changed);
        return absl::OkStatus();
      }
    }
    const absl::MutexLock lock(&write_mutex_);
    RB_ASSIGN_OR_RETURN(const ClusterState next, Reconcile(found.get(), *own));
    RB_ASSIGN_OR_RETURN(const std::optional<int64_t> written,
                        Write(entry ? std::optional(entry->value) : std::nullopt, next));
    if (!written) continue;
    LogWarning("etcd had lost version %d of the cluster's state, and this server has %s",
               own->version(),
               found != nullptr && next.version() > own->version()
                   ? absl::StrFormat("merged that with etcd's version %d", found->version())
                   : "put that back");
    return absl::OkStatus();
  }
  return absl::UnavailableError("others keep changing the state");
}

absl::StatusOr<std::optional<int64_t>> Registry::Write(const std::optional<std::string>& expected,
                                                       const ClusterState& next) {
  std::string bytes = next.SerializeAsString();
  absl::StatusOr<std::optional<int64_t>> written = etcd_->Swap(key_, expected, bytes);
  {
    const absl::MutexLock lock(&mutex_);
    write_error_ = written.status();
    written_at_ = SteadyNow();
  }
  if (!written.ok()) {
    writer_ = RandomId();  // etcd may have taken it, and may yet lose it.
  } else if (const std::optional<int64_t> revision = *written) {
    Adopt(std::make_shared<ClusterState>(next), std::move(bytes), *revision);
  }
  return written;
}

absl::Status Registry::write_error() const {
  const absl::MutexLock lock(&mutex_);
  return SteadyNow() - written_at_ < kWriteErrorLasts ? write_error_ : absl::OkStatus();
}

absl::StatusOr<Registry::Liveness> Registry::Poll() {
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
    return revision == revision_ && SteadyNow() - read_at_ < kRereadInterval ? state_ : nullptr;
  };
  if (state_then() == nullptr) RB_RETURN_IF_ERROR(Read());
  liveness.state = state_then();
  return liveness;
}

absl::StatusOr<bool> Registry::TryCommit(const std::vector<Pending*>& batch) {
  absl::ReleasableMutexLock lock(&write_mutex_);
  mutex_.Lock();
  ClusterState next = *state_;
  const std::string expected = bytes_;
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
  Stamp(next, writer_);
  const bool compacts = next.version() % kVersionsPerCompaction == 0;
  const int64_t compactable = next.compactable_revision();
  if (compacts) next.set_compactable_revision(revision);
  RB_ASSIGN_OR_RETURN(const std::optional<int64_t> written, Write(expected, next));
  lock.Release();
  if (!written) {
    RB_RETURN_IF_ERROR(Read());
    return false;
  }
  const StatePtr result = std::make_shared<ClusterState>(std::move(next));
  for (Pending* const pending : taken) pending->result = result;
  // It fails if etcd, or another of its clients, has compacted further already.
  if (compacts && compactable > 0) etcd_->Compact(compactable).IgnoreError();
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

absl::Status Registry::Found(ClusterState state) {
  const absl::MutexLock lock(&write_mutex_);
  Stamp(state, writer_);
  return Write(std::nullopt, state).status();
}

std::string Registry::AliveKey(uint64_t member) const {
  return absl::StrFormat("%s%s%016x", prefix_, kAlive, member);
}

absl::Status Registry::KeepAlive(uint64_t member, absl::Duration lease) {
  if (lease_ != 0) {
    RB_ASSIGN_OR_RETURN(const bool held, etcd_->Renew(lease_, lease / 3));
    if (held) return absl::OkStatus();
  }
  RB_ASSIGN_OR_RETURN(lease_, etcd_->Hold(AliveKey(member), lease));
  return absl::OkStatus();
}

absl::Status Registry::RestoreAliveKey(uint64_t member) {
  return etcd_->PutIfMissing(AliveKey(member), lease_);
}

}  // namespace rowbank::server
