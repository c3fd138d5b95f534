#include "server/security/roles.h"

#include <algorithm>
#include <utility>

#include "proto/frame.h"
#include "rowbank/v1/rowbank.pb.h"
#include "rowbank/v1/shards.pb.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "rowbank/v1/snapshots.pb.h"

namespace rowbank::server {
namespace {

using enum Role;

constexpr char kToReplaceTable[] = "to replace a table";
constexpr char kToReplaceSnapshot[] = "to replace a snapshot";

const char* Destroys(const v1::CreateTableRequest& request) {
  return request.reset() ? kToReplaceTable : nullptr;
}
const char* Destroys(const v1::CreateSparseRequest& request) {
  return request.reset() ? kToReplaceTable : nullptr;
}
const char* Destroys(const v1::AddTableRequest& request) {
  return request.reset() ? kToReplaceTable : nullptr;
}
const char* Destroys(const v1::RemoveTableRequest& request) {
  return request.only_draft() ? nullptr : "to drop a table";
}
const char* Destroys(const v1::PublishDraftsRequest& request) {
  const auto replaces = [](const auto& draft) { return draft.anything() || draft.has_table_id(); };
  return std::ranges::any_of(request.drafts(), replaces) ? kToReplaceTable : nullptr;
}
const char* Destroys(const v1::CreateSnapshotRequest& request) {
  return request.replace() ? kToReplaceSnapshot : nullptr;
}
const char* Destroys(const v1::AddSnapshotRequest& request) {
  if (request.lease_ms() > 0) return "to take a temporary snapshot, which is deleted afterwards";
  return request.replace() ? kToReplaceSnapshot : nullptr;
}

// For trainers, unless the request would destroy something.
template <typename Request>
constexpr Rule kTrainOrAdmin = {kTrain, [](const grpc::ByteBuffer& bytes) -> const char* {
                                  Request request;
                                  // Its handler refuses what does not decode.
                                  if (!wire::Decode(bytes, request).ok()) return nullptr;
                                  return Destroys(request);
                                }};

// A name that ends in a slash stands for all methods of its service. The C++ client calls the
// shards' methods itself, so each has the role of the plain method that it serves.
constexpr std::pair<std::string_view, Rule> kRules[] = {
    {"Rowbank/GetShardMap", {kRead}},
    {"Rowbank/DescribeTable", {kRead}},
    {"Rowbank/ListTables", {kRead}},
    {"Rowbank/Lookup", {kRead}},
    {"Rowbank/Prefetch", {kRead}},
    {"Rowbank/ScanRows", {kRead}},
    {"Rowbank/ReadEntries", {kRead}},
    {"Rowbank/Push", {kTrain}},
    {"Rowbank/Assign", {kTrain}},
    {"Rowbank/ScatterAdd", {kTrain}},
    {"Rowbank/ScatterSub", {kTrain}},
    {"Rowbank/DeleteRows", {kTrain}},
    {"Rowbank/CreateTable", kTrainOrAdmin<v1::CreateTableRequest>},
    {"Rowbank/CreateSparse", kTrainOrAdmin<v1::CreateSparseRequest>},
    {"Rowbank/DropTable", {kAdmin}},
    {"Rowbank/AlterTable", {kAdmin}},
    {"Rowbank/SweepTable", {kAdmin}},
    {"Rowbank/Prune", {kAdmin}},

    {"Shards/ReadParts", {kRead}},
    {"Shards/PrefetchParts", {kRead}},
    {"Shards/ScanShard", {kRead}},
    {"Shards/CountRows", {kRead}},
    {"Shards/FindTables", {kRead}},
    {"Shards/WriteParts", {kTrain}},
    {"Shards/KeepDrafts", {kTrain}},
    {"Shards/AddTable", kTrainOrAdmin<v1::AddTableRequest>},
    {"Shards/RemoveTable", kTrainOrAdmin<v1::RemoveTableRequest>},
    {"Shards/PublishDrafts", kTrainOrAdmin<v1::PublishDraftsRequest>},
    {"Shards/AlterEntry", {kAdmin}},
    {"Shards/SettleWrites", {kAdmin}},
    {"Shards/SweepShard", {kAdmin}},

    {"SparseShards/ReadSparseRows", {kRead}},
    {"SparseShards/ReadLongRow", {kRead}},
    {"SparseShards/ScanPattern", {kRead}},
    {"SparseShards/WriteSparseRows", {kTrain}},
    {"SparseShards/WriteLongRow", {kTrain}},
    {"SparseShards/FillDraft", {kTrain}},
    {"SparseShards/PruneShard", {kAdmin}},

    {"Snapshots/DescribeSnapshot", {kRead}},
    {"Snapshots/ListSnapshots", {kRead}},
    {"Snapshots/DiffSnapshot", {kRead}},
    {"Snapshots/CreateSnapshot", kTrainOrAdmin<v1::CreateSnapshotRequest>},
    {"Snapshots/DeleteSnapshot", {kAdmin}},
    {"Snapshots/RestoreSnapshot", {kAdmin}},

    {"SnapshotShards/FindSnapshots", {kRead}},
    {"SnapshotShards/CountSnapshot", {kRead}},
    {"SnapshotShards/ReadValues", {kRead}},
    {"SnapshotShards/DiffRows", {kRead}},
    {"SnapshotShards/AddSnapshot", kTrainOrAdmin<v1::AddSnapshotRequest>},
    {"SnapshotShards/RemoveSnapshot", {kAdmin}},
    {"SnapshotShards/CopyValues", {kAdmin}},
    {"SnapshotShards/LoadValues", {kAdmin}},

    {"Changes/ReadChanges", {kRead}},
    {"ChangeShards/ReadChangePage", {kRead}},

    {"Inspection/InspectRows", {kRead}},
    {"Inspection/GetTableStats", {kRead}},
    {"Inspection/FindNearest", {kRead}},
    {"InspectionShards/ReadRowStates", {kRead}},
    {"InspectionShards/WalkShard", {kRead}},

    {"Server/GetStatus", {kRead}},
    {"Server/Checkpoint", {kAdmin}},
    {"Verifier/Verify", {kAdmin}},

    {"Cluster/GetClusterStatus", {kRead}},
    {"Cluster/DrainServer", {kAdmin}},
    {"Cluster/Rebalance", {kAdmin}},
    {"Cluster/PromoteCopies", {kAdmin}},

    {"Peers/", {kServer}},
    {"SnapshotPeers/", {kServer}},
    {"Replication/", {kServer}},
};

}  // namespace

const char* NameOf(Role role) {
  switch (role) {
    case kRead:
      return "read";
    case kTrain:
      return "train";
    case kAdmin:
      return "admin";
    case kServer:
      break;
  }
  return "server";
}

std::optional<Role> RoleNamed(std::string_view name) {
  for (const Role role : {kRead, kTrain, kAdmin, kServer}) {
    if (name == NameOf(role)) return role;
  }
  return std::nullopt;
}

std::optional<Rule> RuleOf(std::string_view method) {
  constexpr std::string_view kPackage = "/rowbank.v1.";
  if (!method.starts_with(kPackage)) return std::nullopt;
  method.remove_prefix(kPackage.size());
  for (const auto& [name, rule] : kRules) {
    if (name.ends_with('/') ? method.starts_with(name) : method == name) return rule;
  }
  return std::nullopt;
}

}  // namespace rowbank::server
