#include "client/engine/unsynced_writes.h"

#include <vector>

#include "core/clock.h"
#include "core/status.h"
#include "proto/frame.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

constexpr size_t kMostKeptBytes = size_t{256} << 20;
// Each sync costs the disk a flush, so it waits for this much or for this long.
constexpr size_t kBytesWorthASync = size_t{48} << 20;
constexpr absl::Duration kLongestSyncDelay = absl::Milliseconds(250);
constexpr absl::Duration kBackgroundTimeout = absl::Seconds(30);

// Syncs each shard that has points, and learns how much of each term it has.
class SyncExchange : public net::Exchange {
 public:
  SyncExchange(const Cluster& cluster, const UnsyncedPoints& points)
      : cluster_id_(cluster.map().cluster_id), points_(points) {
    const std::shared_ptr<const ShardMap> map = cluster.latest_map();
    Packer packer(map->owners);
    int last = -1;
    for (const auto& [key, position] : points.positions()) {
      if (std::exchange(last, key.first) != key.first) packer.Add({.shard = key.first}, 0);
    }
    messages_ = packer.Take();
  }

  size_t size() const override { return messages_.size(); }
  int DestinationOf(size_t index) const override { return messages_[index].destination(); }
  void Unpack(size_t index) override { UnpackMessage(messages_, index); }
  grpc::ByteBuffer Encode(size_t index) override { return wire::Encode(RequestOf(index)); }

  absl::Status Decode(size_t index, const grpc::ByteBuffer& bytes) override {
    v1::SyncWritesResponse reply;
    RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
    int next = 0;
    const v1::SyncWritesRequest request = RequestOf(index);
    for (const v1::Part& part : request.parts()) {
      for (const v1::HistoryPoint& point : part.unsynced()) {
        if (next == reply.kept_positions_size()) return MalformedReply();
        synced_[{static_cast<int>(part.shard()), point.tag()}] = reply.kept_positions(next++);
      }
    }
    return absl::OkStatus();
  }

  const UnsyncedPoints::Positions& synced() const { return synced_; }

 private:
  v1::SyncWritesRequest RequestOf(size_t index) const {
    v1::SyncWritesRequest request;
    request.set_cluster_id(cluster_id_);
    for (const Part& part : messages_[index].parts) {
      v1::Part& added = *request.add_parts();
      part.Fill(added);
      points_.Fill(added);
    }
    return request;
  }

  const uint64_t cluster_id_;
  const UnsyncedPoints& points_;
  std::vector<Message> messages_;
  UnsyncedPoints::Positions synced_;
};

}  // namespace

void UnsyncedWrites::Keep(Write& write) {
  std::unique_ptr<Write> kept = write.TakeUnsynced();
  if (kept == nullptr) return;
  const absl::MutexLock lock(&mutex_);
  const auto points = std::make_shared<UnsyncedPoints>(*points_);
  kept->AddUnsyncedPoints(*points);
  points_ = points;
  bytes_ += kept->UnsyncedBytes();
  writes_.push_back(std::move(kept));
  if (!std::exchange(running_, true)) syncer_.Schedule([this] { SyncUntilEmpty(); });
}

void UnsyncedWrites::Recount() {
  const auto points = std::make_shared<UnsyncedPoints>();
  bytes_ = 0;
  for (const std::unique_ptr<Write>& write : writes_) {
    write->AddUnsyncedPoints(*points);
    bytes_ += write->UnsyncedBytes();
  }
  points_ = points;
}

absl::StatusOr<bool> UnsyncedWrites::Sync(const net::CallContext& context) {
  const std::shared_ptr<const UnsyncedPoints> asked = points();
  if (asked->positions().empty()) return false;
  SyncExchange exchange(cluster_, *asked);
  const absl::Status status = cluster_.channels().Run(wire::kSyncWrites, exchange, context);
  const absl::MutexLock lock(&mutex_);
  failing_ = !status.ok() && !absl::IsCancelled(status);
  std::erase_if(writes_, [&](const auto& write) { return write->ForgetSynced(exchange.synced()); });
  Recount();
  RB_RETURN_IF_ERROR(Prefixed("cannot sync the latest steps", status));
  return exchange.synced() != asked->positions();
}

absl::Status UnsyncedWrites::Settle(const net::CallContext& context,
                                    absl::FunctionRef<void(const absl::Status&)> give_up) {
  RB_RETURN_IF_ERROR(Sync(context).status());
  // What is left is lost. It stays listed until it has been sent, so that lookups wait for it.
  while (true) {
    mutex_.Lock();
    const Write* const lost = writes_.empty() ? nullptr : writes_.front().get();
    const std::unique_ptr<Write> repeat = lost != nullptr ? lost->RepeatUnsynced() : nullptr;
    mutex_.Unlock();
    if (repeat == nullptr) return absl::OkStatus();
    const absl::Status sent =
        Prefixed("a server has lost an earlier step", repeat->Send(context).status());
    if (MayPass(sent)) return sent;
    if (!sent.ok()) give_up(sent);
    const absl::MutexLock lock(&mutex_);
    std::erase_if(writes_, [&](const auto& write) { return write.get() == lost; });
    Recount();
  }
}

void UnsyncedWrites::SyncUntilEmpty() {
  const net::CallContext context = {kBackgroundTimeout, [this] { return stopping_.load(); }};
  const auto is_due = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || (bytes_ >= kBytesWorthASync && !failing_);
  };
  const absl::MutexLock lock(&mutex_);
  while (!writes_.empty() && !stopping_) {
    AwaitFor(mutex_, absl::Condition(&is_due), kLongestSyncDelay);
    if (stopping_) break;
    mutex_.Unlock();
    const bool lost = Sync(context).value_or(false);
    if (lost) recover_(context);
    mutex_.Lock();
    failing_ |= lost && !writes_.empty();
  }
  running_ = false;
}

bool UnsyncedWrites::MustSettle() const {
  const absl::MutexLock lock(&mutex_);
  return bytes_ > kMostKeptBytes || (failing_ && !writes_.empty());
}

bool UnsyncedWrites::empty() const {
  const absl::MutexLock lock(&mutex_);
  return writes_.empty();
}

std::shared_ptr<const UnsyncedPoints> UnsyncedWrites::points() const {
  const absl::MutexLock lock(&mutex_);
  return points_;
}

void UnsyncedWrites::Stop() {
  const absl::MutexLock lock(&mutex_);
  stopping_ = true;
  mutex_.Await(absl::Condition(
      +[](bool* running) { return !*running; }, &running_));
}

}  // namespace rowbank::client
