// Bringing one more copy of a shard in sync, while its primary goes on serving.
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

//   1. From now on the term's records go to a spool too.
//   2. If the copy is at a record that the log still has, it gets those since. Otherwise it gets
//      the files of a checkpoint, which replace all that it has.
//   3. It gets the files of the snapshots that it lacks, and then the spool.
//   4. Once little is left, writes pause for the rest, and from then on wait for it too.
//   5. etcd lists it as in sync.
//
// Only the last three methods may be called beside Run.
class Joiner {
 public:
  Joiner(const MemberContext& context, std::shared_ptr<ReplicatedJournal> term, uint64_t member);

  absl::Status Run();

  uint64_t member() const { return follower_->member(); }
  uint64_t bytes_sent() const { return sent_; }
  uint64_t bytes_left() const { return left_; }

 private:
  absl::Status CatchUp();
  absl::Status StartCatchUpLog();
  // NotFound if the copy has to be replaced.
  absl::Status SendLog();
  absl::Status SendDatabase();
  absl::Status SendSnapshots();
  // Returns where the copy then is.
  absl::StatusOr<Point> SendDirectory(const std::string& path, uint64_t snapshot);
  absl::Status SendFile(const std::string& path, uint64_t number, uint64_t bytes);
  // Until at most so many bytes are left.
  absl::Status Drain(CatchUpLog& catch_up_log, uint64_t rest, const net::CallContext& call_context);
  // False if it has to be tried again.
  absl::StatusOr<bool> Attach();
  absl::Status Enlist();
  // Whether `state` still wants this.
  absl::Status CheckWanted(const ClusterState& state) const;

  const MemberContext& context_;
  const std::shared_ptr<ReplicatedJournal> term_;
  storage::Store& store_;
  const StatePtr began_;
  const std::shared_ptr<Follower> follower_;
  const std::string directory_;
  const net::CallContext call_context_;

  v1::GreetResponse theirs_;
  Point at_;           // Where the copy is.
  Point spool_start_;  // What the spool follows.
  std::shared_ptr<CatchUpLog> catch_up_log_;
  // Snapshots share files with the database and with one another, and do on the copy too. The
  // number of each that has been sent, by its inode, size and time.
  std::map<std::tuple<uint64_t, uint64_t, int64_t>, uint64_t> files_;
  uint64_t next_file_ = 1;
  std::atomic<uint64_t> sent_ = 0;
  std::atomic<uint64_t> left_ = 0;
};

}  // namespace rowbank::server
