#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "absl/status/statusor.h"
#include "server/replication/replicated_journal.h"

namespace rowbank::server {

// Brings one more replica of a shard into the in-sync set, while the primary goes on serving:
//
//   1. Unless the replica has acknowledged writes that the primary lacks, the primary's records
//      also go to a CatchUpLog from now on.
//   2. If the replica ends at a record that the redo log still has, it gets the later ones.
//      Otherwise it gets the files of a checkpoint, which replace all that it has.
//   3. It gets the files of the snapshots that it lacks, and then the catch-up log.
//   4. Once little is left, writes pause for the rest. From then on they wait for the replica too.
//   5. The replica is added to the in-sync set in etcd.
//
// One thread calls Run, once. Other threads may call the three accessors meanwhile.
class ReplicaBuilder {
 public:
  ReplicaBuilder(const MemberContext& context, std::shared_ptr<ReplicatedJournal> journal,
                 uint64_t member);

  absl::Status Run();

  uint64_t member() const { return follower_->member(); }
  uint64_t bytes_sent() const { return sent_; }
  uint64_t bytes_left() const { return left_; }

 private:
  absl::Status CatchUp();
  absl::Status StartCatchUpLog();
  // Sends the records up to the catch-up log's first. Returns NotFound if the redo log lacks them.
  absl::Status SendLog();
  absl::Status SendDatabase();
  // Returns false if one was trimmed or deleted meanwhile, so that it has to be called again.
  absl::StatusOr<bool> SendSnapshots();
  // Returns the request that has the replica make a directory of the files.
  absl::StatusOr<v1::InstallRequest> SendFiles(const std::string& path);
  // Returns where the replica's log then ends.
  absl::StatusOr<LogPoint> Install(const v1::InstallRequest& request);
  absl::Status SendFile(const std::string& path, uint64_t number, uint64_t bytes);
  // Sends records until at most `rest` bytes are left.
  absl::Status Drain(CatchUpLog& catch_up_log, uint64_t rest, const net::CallContext& call_context);
  // Does steps 3 and 4. Returns false if they have to be tried again.
  absl::StatusOr<bool> Attach();
  absl::Status AddToInSyncSet();
  // Changes the shard in etcd, if the replica is still wanted, and returns the new version.
  absl::StatusOr<uint64_t> Update(absl::FunctionRef<void(ShardState&)> edit);
  // Returns Cancelled unless `state` still wants the replica.
  absl::Status CheckWanted(const ClusterState& state) const;

  const MemberContext& context_;
  const std::shared_ptr<ReplicatedJournal> journal_;
  storage::Store& store_;
  const StatePtr began_;
  const std::shared_ptr<RemoteFollower> follower_;
  const std::string directory_;
  const net::CallContext call_context_;

  v1::GreetResponse theirs_;
  LogPoint at_;              // Where the replica's log ends.
  LogPoint catch_up_start_;  // The record that the catch-up log follows.
  std::shared_ptr<CatchUpLog> catch_up_log_;
  // Snapshots share files with the database and with one another, and do on the replica too.
  // This has the number of each file that has been sent, by its inode, size and time.
  std::map<std::tuple<uint64_t, uint64_t, int64_t>, uint64_t> files_;
  uint64_t next_file_ = 1;
  bool primary_lacks_snapshots_ = false;  // Some that the replica has.
  std::atomic<uint64_t> sent_ = 0;
  std::atomic<uint64_t> left_ = 0;
};

}  // namespace rowbank::server
