// One write to one or more tables, from its validation to the last shard's acknowledgement.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/engine/cluster.h"
#include "client/engine/lookup_marks.h"
#include "client/engine/outcome.h"
#include "client/engine/split.h"
#include "client/engine/unsynced_points.h"
#include "client/engine/write_input.h"
#include "net/channels.h"
#include "proto/frame.h"
#include "rowbank/call.h"

namespace rowbank::v1 {
class PartResult;
class WritePartsRequest;
}  // namespace rowbank::v1

namespace rowbank::client {

// Identifies a write, so that a shard applies it once however often it is sent. See v1::WriteStamp.
struct WriteId {
  uint64_t client = 0;
  uint64_t sequence = 0;
  uint64_t lowest_unfinished = 0;
  uint64_t fingerprint = 0;
};

// Who chose a write's id.
enum class Origin {
  kOwn,      // This process, so nobody has sent the write before.
  kRelayed,  // Some other client, which may have sent it through another server already.
};

// Call Prepare, then Stamp, then Send. A Write owns a copy of its rows, and remembers which parts
// the shards have acknowledged. One thread may use it at a time. The cluster must outlive it.
class Write : private net::Exchange {
 public:
  // Checks all of the inputs, and fixes the split into parts. Sends none of it, but may have to ask
  // for the pattern of a sparse variable.
  static absl::StatusOr<std::unique_ptr<Write>> Prepare(const Cluster& cluster, WriteKind kind,
                                                        std::span<const WriteInput> inputs,
                                                        const net::CallContext& context,
                                                        Origin origin = Origin::kOwn);
  ~Write() override;

  // Fixes the id and the tables' steps. Call it once, when the writes before it have ended.
  void Stamp(const WriteId& id);

  // Lets the shards acknowledge its parts before those are on disk. Whoever sends it must
  // then call TakeUnsynced after each Send.
  void SyncLater() { sync_later_ = true; }

  // Sends the parts that no shard has acknowledged yet, but leaves out the tail until SendTailNext.
  // After an error it may be called again. A result has the rejections that no earlier one had.
  absl::StatusOr<WriteResult> Send(const net::CallContext& context,
                                   const UnsyncedPoints& earlier = {});
  // Whether every part of the last Send has applied. It may still have returned an error, for rows
  // that were left out because their keys collide or the namespace is full.
  bool all_answered() const { return all_answered_; }
  // Returns the generations of the tables that have rows in a tail which is being left out.
  std::vector<uint32_t> TablesInTail() const;
  void SendTailNext();

  // Moves the parts that have been acknowledged as unsynced to a new Write, or returns null if
  // there are none. The next four methods are for that one.
  std::unique_ptr<Write> TakeUnsynced();
  void AddUnsyncedPoints(UnsyncedPoints& points) const;
  size_t UnsyncedBytes() const;
  // Forgets the parts at or before these positions. Returns whether that leaves none.
  bool ForgetSynced(const UnsyncedPoints::Positions& synced);
  // Returns a Write that sends the remaining parts again, and waits for the disk.
  std::unique_ptr<Write> RepeatUnsynced() const;

  WriteKind kind() const { return kind_; }
  // Returns a phrase such as "push to table 'users'".
  std::string Describe() const;

 private:
  // A message, from which parts are removed as they are acknowledged.
  struct Outgoing : Message {
    const char* sparse_method = nullptr;  // Set if the parts belong to a sparse variable.
    bool in_doubt = false;                // An attempt may have applied without an answer.
  };
  struct UnsyncedPart {
    Part part;
    LogPoint point;
    const char* sparse_method;
  };
  struct ShardRejections {
    int64_t count = 0;
    std::vector<RejectedRow> rows;
    int64_t collided = 0;
    int64_t over_quota = 0;
    // How many of the three kinds an earlier result has had.
    int64_t count_reported = 0;
    int64_t collided_reported = 0;
    int64_t over_quota_reported = 0;
  };

  Write(const Cluster& cluster, WriteKind kind, Origin origin);

  size_t size() const override { return outgoing_.size(); }
  int DestinationOf(size_t index) const override { return outgoing_[index].destination(); }
  void Unpack(size_t index) override { UnpackMessage(outgoing_, index); }
  const char* MethodOf(size_t index, const char* usual) const override {
    return outgoing_[index].sparse_method != nullptr ? outgoing_[index].sparse_method : usual;
  }
  bool WantsSlot(size_t index) const override {
    return outgoing_[index].sparse_method == nullptr && outgoing_[index].is_worth_sharing();
  }
  grpc::ByteBuffer Encode(size_t index) override;
  grpc::ByteBuffer EncodeShared(size_t index, const net::SharedSlot& slot) override;
  absl::Status Decode(size_t index, const grpc::ByteBuffer& bytes) override;
  void OnLost(size_t index) override { outgoing_[index].in_doubt = true; }

  // Returns a Write of the same rows and stamp that has no parts yet.
  std::unique_ptr<Write> WithoutParts() const;
  // Completes request_ for one message, and returns its payload.
  std::vector<wire::Piece> FillRequest(size_t index);
  // Returns the rejections that are new, or an error if some are for a collision or the quota.
  absl::StatusOr<WriteResult> TakeResult();
  // Sends each unacknowledged part until it is answered.
  absl::Status SendOnce(const net::CallContext& context);
  // Sends the longest row by itself, if there is a long one and nothing has applied yet. A server
  // that has too little memory for it then refuses the write whole.
  absl::Status SendLongestRow(const net::CallContext& context);
  void AddSparseParts(std::span<const int> owners);
  void Acknowledge(const Outgoing& out, const Part& part, const v1::PartResult& result);
  // The key that the write has for this id, if its table has keys.
  std::optional<std::string> KeyOf(uint32_t input, int64_t id) const;
  WriteOutcome Outcome() const;

  const Cluster& cluster_;
  const WriteKind kind_;
  const Origin origin_;
  const Dtype dtype_;  // Of the inputs' rows.
  std::vector<CheckedInput> inputs_;
  std::unique_ptr<v1::WritePartsRequest> request_;  // The fields that all messages share.
  std::vector<Outgoing> outgoing_;
  std::vector<Message> tail_;
  std::vector<UnsyncedPart> unsynced_;
  const UnsyncedPoints* earlier_ = nullptr;  // Set during Send.
  PushMarks marks_;
  std::vector<ShardRejections> rejections_;  // By shard; empty while there are none.
  absl::Status collision_;                   // One key collision that a shard reported.
  std::optional<std::chrono::steady_clock::time_point> first_sent_;
  bool sync_later_ = false;
  bool partly_applied_ = false;
  bool begun_ = false;  // Some shard has acknowledged a part, even an empty one.
  bool all_answered_ = false;
  absl::Status closed_;  // The refusal of a shard on which a table is frozen or renamed.
};

}  // namespace rowbank::client
