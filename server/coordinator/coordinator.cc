#include "server/coordinator/coordinator.h"

#include <utility>

#include "core/status.h"

namespace rowbank::server {

Coordinator::State::State(const Coordinator& coordinator, std::shared_ptr<Shard> shard)
    : first(std::move(shard)),
      committer(coordinator.shards_, *first, coordinator.peers_, coordinator.cluster_id_),
      namespaces(committer, coordinator.shards_),
      tables(committer, namespaces),
      staged(committer, namespaces),
      snapshots(committer, coordinator.host_) {}

Coordinator::Coordinator(LocalShards& shards, const net::Channels& peers, SnapshotHost& host,
                         uint64_t cluster_id)
    : shards_(shards), peers_(peers), host_(host), cluster_id_(cluster_id) {
  Refresh();
}

std::shared_ptr<Coordinator::State> Coordinator::Current() {
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<Shard> first = shards_.Served(0);
  if (state_ != nullptr && state_->first != first) former_.push_back(std::move(state_));
  if (state_ == nullptr && first != nullptr) {
    state_ = std::make_shared<State>(*this, std::move(first));
  }
  return state_;
}

absl::StatusOr<std::shared_ptr<Coordinator::State>> Coordinator::Find() {
  RB_RETURN_IF_ERROR(shards_.Find(0).status());
  if (std::shared_ptr<State> state = Current()) return state;
  return absl::UnavailableError("it is no longer the primary of shard 0");
}

WritersByTable Coordinator::Writers(const std::string* ns) {
  const absl::MutexLock lock(&mutex_);
  return state_ != nullptr ? state_->users.Writers(ns) : WritersByTable();
}

void Coordinator::Refresh() {
  Current();
  std::vector<std::shared_ptr<State>> former;  // They end outside the lock.
  const absl::MutexLock lock(&mutex_);
  former.swap(former_);
}

void Coordinator::Stop() {
  const absl::MutexLock lock(&mutex_);
  former_.clear();
  state_ = nullptr;
}

}  // namespace rowbank::server
