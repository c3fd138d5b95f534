#include "server/coordinator/coordinator.h"

#include <utility>

#include "core/status.h"

namespace rowbank::server {

Chair::Office::Office(const Chair& chair, std::shared_ptr<Shard> shard)
    : first(std::move(shard)),
      decider(chair.shards_, *first, chair.peers_, chair.cluster_id_),
      snapshots({chair.cluster_id_, chair.shards_, chair.peers_, first->catalog(), decider,
                 chair.host_}) {}

Chair::Chair(LocalShards& shards, const client::Channels& peers, SnapshotHost& host,
             uint64_t cluster_id)
    : shards_(shards), peers_(peers), host_(host), cluster_id_(cluster_id) {
  Refresh();
}

std::shared_ptr<Chair::Office> Chair::Current() {
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<Shard> first = shards_.Served(0);
  if (office_ != nullptr && office_->first != first) former_.push_back(std::move(office_));
  if (office_ == nullptr && first != nullptr) {
    office_ = std::make_shared<Office>(*this, std::move(first));
  }
  return office_;
}

absl::StatusOr<std::shared_ptr<Chair::Office>> Chair::Find() {
  RB_RETURN_IF_ERROR(shards_.Find(0).status());
  if (std::shared_ptr<Office> office = Current()) return office;
  return absl::UnavailableError("it is no longer the primary of shard 0");
}

void Chair::Refresh() {
  Current();
  std::vector<std::shared_ptr<Office>> former;  // They end outside the lock.
  const absl::MutexLock lock(&mutex_);
  former.swap(former_);
}

void Chair::Stop() {
  const absl::MutexLock lock(&mutex_);
  former_.clear();
  office_ = nullptr;
}

}  // namespace rowbank::server
