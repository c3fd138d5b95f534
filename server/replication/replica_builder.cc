#include "server/replication/replica_builder.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "proto/replication_protocol.h"
#include "rocksdb/file_system.h"
#include "server/catalog/history.h"
#include "server/catalog/snapshot_files.h"
#include "server/node/manifest.h"
#include "server/replication/comparison.h"
#include "server/replication/incoming_files.h"
#include "server/replication/snapshot_comparison.h"
#include "storage/file_identity.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kCallTimeout = absl::Seconds(20);
// An Install syncs the files, and may wait for readers of the copy that it replaces.
constexpr absl::Duration kInstallTimeout = absl::Minutes(10);
// How long writes may pause: for the one under way, and for the rest of the catch-up log.
constexpr absl::Duration kPauseTimeout = absl::Milliseconds(250);
constexpr absl::Duration kLastRecordsTimeout = absl::Milliseconds(500);

}  // namespace

ReplicaBuilder::ReplicaBuilder(const MemberContext& context,
                               std::shared_ptr<ReplicatedJournal> journal, uint64_t member)
    : context_(context),
      journal_(std::move(journal)),
      store_(journal_->store()),
      began_(context.registry.state()),
      follower_(journal_->MakeFollower(member, *began_)),
      directory_(OutgoingPathIn(context.shards.directory().path(), journal_->index())),
      call_context_{kCallTimeout,
                    [this] { return !CheckWanted(*context_.registry.state()).ok(); }} {}

// A member that was not wanted for a while may have deleted what it had been sent, and one that has
// restarted may have lost some of it.
absl::Status ReplicaBuilder::CheckWanted(const ClusterState& state) const {
  const ShardState& shard = state.shards(journal_->index());
  const bool unchanged =
      !journal_->is_retired() && shard.epoch() == journal_->epoch() &&
      shard.wanted_changes() == began_->shards(journal_->index()).wanted_changes() &&
      Has(shard.wanted(), member()) && IsUp(state, member()) && IsUp(*began_, member()) &&
      FindMember(state, member())->run() == FindMember(*began_, member())->run();
  return unchanged ? absl::OkStatus() : absl::CancelledError("the plan has changed");
}

absl::Status ReplicaBuilder::Run() {
  RemoveTree(directory_);
  const absl::Status caught_up = CatchUp();
  journal_->CopyRecordsTo(nullptr);
  catch_up_log_ = nullptr;
  RemoveTree(directory_);
  RB_RETURN_IF_ERROR(caught_up);
  KillPoint("replication.attached");
  absl::Status added = AddToInSyncSet();
  if (!added.ok()) follower_->Fail(added);  // etcd may have taken it all the same.
  // The next epoch begins by matching the followers, and there this server gives way.
  if (added.ok() && primary_lacks_snapshots_) journal_->Retire();
  return added;
}

absl::Status ReplicaBuilder::CatchUp() {
  RB_RETURN_IF_ERROR(CheckWanted(*began_));
  RB_ASSIGN_OR_RETURN(theirs_, follower_->Greet(call_context_));
  RB_ASSIGN_OR_RETURN(const v1::History history, journal_->History());
  const uint64_t promoted_epoch = began_->shards(journal_->index()).promoted_epoch();
  if (theirs_.has_at() && !Supersedes(history, theirs_.history(), promoted_epoch)) {
    return DemandComparison(context_, journal_->index(), journal_->epoch(), member());
  }
  RB_RETURN_IF_ERROR(StartCatchUpLog());
  at_ = LogPoint::Of(theirs_.at());
  absl::Status sent = absl::NotFoundError("its copy has to be replaced");
  if (theirs_.has_at() && !HasOtherRecords(history, theirs_.history())) sent = SendLog();
  // A copy cannot take gradients if its rows are damaged, or if it runs release 0.1.0.
  if (absl::IsNotFound(sent) || absl::IsResourceExhausted(sent) || absl::IsDataLoss(sent)) {
    sent = SendDatabase();
  }
  RB_RETURN_IF_ERROR(sent);
  for (bool attached = false; !attached;) {
    RB_RETURN_IF_ERROR(CheckWanted(*context_.registry.state()));
    RB_ASSIGN_OR_RETURN(attached, Attach());
  }
  return absl::OkStatus();
}

absl::Status ReplicaBuilder::StartCatchUpLog() {
  storage::Environment& environment = store_.environment();
  RB_RETURN_IF_ERROR(environment.reserve().Spend(
      [&] { return storage::ToStatus(environment.fs().CreateDir(directory_, {}, nullptr)); }));
  while (!journal_->Pause(kPauseTimeout)) {
    RB_RETURN_IF_ERROR(CheckWanted(*context_.registry.state()));
    absl::SleepFor(absl::Milliseconds(10));
  }
  const absl::Cleanup resume = [this] { journal_->Resume(); };
  catch_up_start_ = LogPoint::Of(store_.committed());
  RB_ASSIGN_OR_RETURN(catch_up_log_,
                      CatchUpLog::Create(environment, directory_ + "/spool", catch_up_start_));
  journal_->CopyRecordsTo(catch_up_log_);
  return absl::OkStatus();
}

absl::Status ReplicaBuilder::SendLog() {
  if (at_ == catch_up_start_) return absl::OkStatus();
  if (!store_.environment().reserve().CheckRoom().ok()) {
    // There is no room for a file of the records, and no checkpoint that this would hold up.
    const auto send = [&](const Buffer& record) {
      const LogPoint last = LogPoint::Of(storage::InfoOfRecord(record.data()));
      sent_ += record.size();
      return follower_->Append({std::exchange(at_, last), last, record, record.size()}, {},
                               call_context_);
    };
    return store_.checkpointer().ReadLogAfter(at_.position, at_.epoch, catch_up_start_.position,
                                              send);
  }
  RB_ASSIGN_OR_RETURN(const std::unique_ptr<CatchUpLog> missed,
                      CatchUpLog::Create(store_.environment(), directory_ + "/missed", at_));
  const auto add = [&](const Buffer& record) {
    missed->Add({record.data(), record.size()});
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(
      store_.checkpointer().ReadLogAfter(at_.position, at_.epoch, catch_up_start_.position, add));
  return Drain(*missed, 0, call_context_);
}

absl::Status ReplicaBuilder::SendDatabase() {
  const std::string path = directory_ + "/db";
  const storage::StoreStatus size = store_.status();
  const uint64_t bytes = size.database_bytes + std::min<uint64_t>(size.log_bytes, size.cache_bytes);
  RB_RETURN_IF_ERROR(follower_->Greet(call_context_, bytes + 1).status());
  // On a full disk the files stay as they are, and the redo log has what they lack.
  if (store_.environment().reserve().CheckRoom().ok()) {
    const absl::Status written = store_.checkpointer().Checkpoint();
    if (!absl::IsResourceExhausted(written)) RB_RETURN_IF_ERROR(written);
  }
  RB_RETURN_IF_ERROR(store_.checkpointer().LinkDatabase(path));
  RB_ASSIGN_OR_RETURN(const v1::InstallRequest request, SendFiles(path));
  RB_ASSIGN_OR_RETURN(at_, Install(request));
  theirs_.clear_snapshots();
  return at_.position < catch_up_start_.position ? SendLog() : absl::OkStatus();
}

absl::StatusOr<bool> ReplicaBuilder::SendSnapshots() {
  RB_ASSIGN_OR_RETURN(const SnapshotComparison snapshots, CompareSnapshots(store_, theirs_));
  RB_RETURN_IF_ERROR(follower_->RemoveSnapshots(snapshots.strays, call_context_));
  primary_lacks_snapshots_ = snapshots.primary_lacks;
  for (const uint64_t id : snapshots.to_send) {
    const std::string path = SnapshotPath(store_, id);
    const uint64_t first_file = next_file_;
    const storage::FileIdentity directory(path);
    absl::StatusOr<v1::InstallRequest> request = SendFiles(path);
    if (directory.IsGone()) {
      // Some of what was sent may have been another file of the same name.
      std::erase_if(files_, [&](const auto& file) { return file.second >= first_file; });
      return false;
    }
    RB_RETURN_IF_ERROR(request.status());
    request->set_snapshot(id);
    RB_RETURN_IF_ERROR(Install(*request).status());
    theirs_.add_snapshots(id);
  }
  return true;
}

absl::StatusOr<v1::InstallRequest> ReplicaBuilder::SendFiles(const std::string& path) {
  std::vector<std::string> names;
  RB_RETURN_IF_ERROR(
      storage::ToStatus(store_.environment().fs().GetChildren(path, {}, &names, nullptr)));
  v1::InstallRequest request;
  std::vector<decltype(files_)::key_type> keys;
  uint64_t left = 0;
  for (const std::string& name : names) {
    if (!IsDatabaseFile(name)) continue;
    struct stat file = {};
    if (stat((std::filesystem::path(path) / name).c_str(), &file) != 0) {
      return absl::DataLossError("a file of " + path + " has gone");
    }
    keys.emplace_back(file.st_ino, file.st_size,
                      absl::ToUnixNanos(absl::TimeFromTimespec(file.st_mtim)));
    v1::InstallRequest::File& listed = *request.add_files();
    listed.set_name(name);
    listed.set_bytes(file.st_size);
    if (!files_.contains(keys.back())) left += file.st_size;
  }
  left_ = left;
  for (int i = 0; i < request.files_size(); ++i) {
    v1::InstallRequest::File& file = *request.mutable_files(i);
    if (!files_.contains(keys[i])) {
      const uint64_t number = next_file_++;
      RB_RETURN_IF_ERROR(SendFile(std::filesystem::path(path) / file.name(), number, file.bytes()));
      files_[keys[i]] = number;
    }
    file.set_file(files_[keys[i]]);
  }
  return request;
}

absl::StatusOr<LogPoint> ReplicaBuilder::Install(const v1::InstallRequest& request) {
  KillPoint("replication.sent");
  v1::LogPoint at;
  RB_RETURN_IF_ERROR(
      follower_->Call(wire::kInstall, request, at, {kInstallTimeout, call_context_.interrupted}));
  return LogPoint::Of(at);
}

absl::Status ReplicaBuilder::SendFile(const std::string& path, uint64_t number, uint64_t bytes) {
  std::unique_ptr<rocksdb::FSSequentialFile> file;
  RB_RETURN_IF_ERROR(
      storage::ToStatus(store_.environment().fs().NewSequentialFile(path, {}, &file, nullptr)));
  v1::StageRequest request;
  request.set_file(number);
  do {
    const Buffer piece(std::min<uint64_t>(bytes - request.offset(), wire::kMaxShippedBytes));
    rocksdb::Slice read;
    RB_RETURN_IF_ERROR(
        storage::ToStatus(file->Read(piece.size(), {}, &read, piece.data(), nullptr)));
    if (read.size() != piece.size()) return absl::DataLossError(path + " has been cut short");
    if (!read.empty() && read.data() != piece.data()) {
      std::memcpy(piece.data(), read.data(), read.size());
    }
    const wire::Piece payload = {piece.owner(), piece.As<std::byte>()};
    v1::StageResponse reply;
    RB_RETURN_IF_ERROR(CheckWanted(*context_.registry.state()));
    RB_RETURN_IF_ERROR(catch_up_log_->error());
    RB_RETURN_IF_ERROR(follower_->Call(wire::kStage, request, reply, call_context_, {&payload, 1}));
    request.set_offset(request.offset() + piece.size());
    sent_ += piece.size();
    left_ -= piece.size();
  } while (request.offset() < bytes);
  return absl::OkStatus();
}

absl::Status ReplicaBuilder::Drain(CatchUpLog& catch_up_log, uint64_t rest,
                                   const net::CallContext& call_context) {
  do {
    RB_RETURN_IF_ERROR(CheckWanted(*context_.registry.state()));
    RB_ASSIGN_OR_RETURN(const LogRecords records, catch_up_log.Take());
    // The files may be of a later position than the catch-up log's first.
    if (records.bytes > 0 && records.last.position > at_.position) {
      RB_RETURN_IF_ERROR(follower_->Append(records, {}, call_context));
      at_ = records.last;
      sent_ += records.bytes;
    }
  } while ((left_ = catch_up_log.backlog()) > rest);
  return absl::OkStatus();
}

absl::StatusOr<bool> ReplicaBuilder::Attach() {
  const uint64_t snapshot_changes = journal_->snapshot_changes();
  catch_up_log_->ThrottleWrites(false);
  RB_ASSIGN_OR_RETURN(const bool sent_all, SendSnapshots());
  if (!sent_all) return false;
  catch_up_log_->ThrottleWrites(true);
  RB_RETURN_IF_ERROR(Drain(*catch_up_log_, wire::kMaxShippedBytes, call_context_));
  if (!journal_->Pause(kPauseTimeout)) {
    absl::SleepFor(absl::Milliseconds(10));
    return false;
  }
  const absl::Cleanup resume = [this] { journal_->Resume(); };
  if (journal_->snapshot_changes() != snapshot_changes) return false;
  const net::CallContext hurried = {kLastRecordsTimeout, call_context_.interrupted};
  RB_RETURN_IF_ERROR(Drain(*catch_up_log_, 0, hurried));
  // This checks that the follower has every record, and gets a fresh lease from it.
  const LogPoint head = LogPoint::Of(store_.committed());
  RB_RETURN_IF_ERROR(follower_->Append({.after = head, .last = head}, {}, hurried));
  RB_RETURN_IF_ERROR(follower_->Confirm(head, began_->version(), hurried));
  journal_->Attach(follower_);
  return true;
}

absl::Status ReplicaBuilder::AddToInSyncSet() {
  // The copies in sync have every change of the catalog on disk.
  RB_RETURN_IF_ERROR(follower_->Sync(call_context_));
  // Once in sync, the replica may go on without this server. So this server must first have on disk
  // a state that names it: etcd may be restored to any earlier one.
  RB_RETURN_IF_ERROR(Update([this](ShardState& shard) { AddToCompare(shard, member()); }).status());
  context_.save_state().IgnoreError();  // A full disk must not keep the shard from moving.
  KillPoint("in_sync.adding");
  RB_ASSIGN_OR_RETURN(follower_->listed_from, Update([this](ShardState& shard) {
                        if (!Has(shard.in_sync(), member())) shard.add_in_sync(member());
                        Erase(*shard.mutable_to_compare(), member());
                      }));
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ReplicaBuilder::Update(absl::FunctionRef<void(ShardState&)> edit) {
  const auto change = [&](ClusterState& next) {
    RB_RETURN_IF_ERROR(CheckWanted(next));
    if (!follower_->failure().ok()) return absl::CancelledError("it has failed since");
    edit(*next.mutable_shards(journal_->index()));
    return absl::OkStatus();
  };
  // Writes go on while etcd is away. They would not if the follower were given up on.
  absl::StatusOr<StatePtr> state = context_.registry.Update(change);
  while (!state.ok() && !absl::IsCancelled(state.status()) && !journal_->is_retired()) {
    absl::SleepFor(absl::Milliseconds(100));
    state = context_.registry.Update(change);
  }
  RB_RETURN_IF_ERROR(state.status());
  return (*state)->version();
}

}  // namespace rowbank::server
