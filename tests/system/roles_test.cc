// Who may call what, on real servers.
#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "rowbank/transfer.h"
#include "tests/support/cluster.h"
#include "tests/support/secure_client.h"
#include "tests/support/tables.h"
#include "tests/system/methods.h"

namespace rowbank::test {
namespace {

constexpr std::array kRoles = {"read", "train", "owner", "admin", "server"};
// The methods that each of them is the lowest to call, or whole services.
constexpr std::array kGranted = {
    "GetShardMap DescribeTable ListTables Lookup Prefetch ScanRows ReadEntries ReadParts "
    "ShareMemory "
    "PrefetchParts ScanShard CountRows FindTables ReadSparseRows ReadLongRow ScanPattern "
    "DescribeSnapshot ListSnapshots DiffSnapshot FindSnapshots CountSnapshot ReadValues DiffRows "
    "ReadChanges ReadChangePage InspectRows GetTableStats FindNearest ReadRowStates WalkShard "
    "GetStatus GetClusterStatus FindUsers AddTemporarySnapshot ReleaseSnapshot GetWriteMark "
    "Search SearchShard ListNamespaces DescribeNamespace FindNamespaces",
    "CreateTable CreateSparse Push Assign ScatterAdd ScatterSub DeleteRows SyncWrites WriteParts "
    "AddTable "
    "RemoveTable KeepDrafts PublishDrafts WriteSparseRows WriteLongRow FillDraft CreateSnapshot "
    "AddSnapshot ReportUse",
    "DropTable AlterTable SweepTable Prune AlterEntry SettleWrites SweepShard PruneShard "
    "DeleteSnapshot RestoreSnapshot RemoveSnapshot CopyValues LoadValues HoldTable RenameTable "
    "RenameEntry",
    "Checkpoint Verify DrainServer Rebalance PromoteCopies SetQuota ChangeQuota",
    "Peers SnapshotPeers Replication"};
constexpr int kServerRole = 4;

// No message, so a handler that gets it does nothing.
constexpr char kMalformed[] = "\xff";

// An index into kRoles.
int LowestRoleFor(const pb::MethodDescriptor& method) {
  for (int role = 0; role < kRoles.size(); ++role) {
    for (const absl::string_view name : absl::StrSplit(kGranted[role], ' ')) {
      if (name == method.name() || name == method.service()->name()) return role;
    }
  }
  ADD_FAILURE() << "kGranted gives no role for " << PathOf(method);
  return kServerRole;
}

bool ReachedItsHandler(const absl::Status& status) {
  return status.ok() || absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status);
}

class Roles : public testing::Test {
 protected:
  std::vector<std::string> Flags() const {
    std::vector<std::string> flags = TlsFlags(identity_, authority_.ca());
    flags.insert(flags.end(), {"--tokens", Replace(files_ / "tokens", TokenLines()), "--shards=2",
                               "--memory=128MiB"});
    return flags;
  }

  Bank As(const char* role) const {
    const Credentials credentials = {
        .tls_ca = authority_.ca(), .tls_server_name = kServerName, .token = TokenOf(role)};
    return Bank::Connect(cluster_.address(1), {.credentials = credentials}).value();
  }

  // `method` is as in "Rowbank.Lookup", and `request` is in protobuf's text format.
  absl::Status Call(const char* role, const std::string& method, const std::string& request) const {
    const pb::MethodDescriptor& found = MethodNamed(method);
    return client_.Call(PathOf(found), TokenOf(role),
                        MessageOf(found.input_type(), request)->SerializeAsString());
  }

  TempDir files_;
  Authority authority_;
  const Authority::Identity identity_ = authority_.Issue();
  Cluster cluster_{2, Flags()};
  const SecureClient client_{cluster_.address(), authority_.ca()};
};

// A call that is to be refused sends no request, so its refusal cannot have waited for one.
TEST_F(Roles, EveryRpcRefusesAllBelowItsRoleBeforeItReadsTheRequest) {
  for (const pb::MethodDescriptor* const method : AllMethods()) {
    const std::string path = PathOf(*method);
    SCOPED_TRACE(path);
    EXPECT_ERROR(client_.Call(path, "", {}), kUnauthenticated, "a token is required");
    EXPECT_ERROR(client_.Call(path, TokenOf("nobody"), {}), kUnauthenticated, "not one that");
    const int lowest = LowestRoleFor(*method);
    for (int role = 0; role < lowest; ++role) {
      EXPECT_ERROR(client_.Call(path, TokenOf(kRoles[role]), {}), kPermissionDenied,
                   std::string("takes the ") + kRoles[lowest], std::string(method->name()),
                   std::string("has the ") + kRoles[role]);
    }
    for (int role = lowest; role < kRoles.size(); ++role) {
      EXPECT_PRED1(ReachedItsHandler, client_.Call(path, TokenOf(kRoles[role]), kMalformed));
    }
  }
}

TEST_F(Roles, AMethodWithoutARuleIsNotServed) {
  for (const char* path : {"/rowbank.v1.Rowbank/LookupMore", "/rowbank.v1.PeersToo/Meet",
                           "/other.v1.Rowbank/Lookup"}) {
    EXPECT_TRUE(absl::IsUnimplemented(client_.Call(path, TokenOf("server"), ""))) << path;
  }
}

TEST(RolesWithoutTokens, OnlyAServersCertificateMakesTheCallsOfServers) {
  Authority authority;
  const Authority::Identity of_server = authority.Issue();
  std::vector<std::string> flags = TlsFlags(of_server, authority.ca());
  flags.insert(flags.end(), {"--tls-require-client-cert", "--shards=2", "--memory=128MiB"});
  const Cluster cluster(2, flags);
  const SecureClient server(cluster.address(), authority.ca(), of_server);
  const SecureClient client(cluster.address(), authority.ca(),
                            authority.Issue("DNS:trainer", "clientAuth"));
  for (const pb::MethodDescriptor* const method : AllMethods()) {
    const std::string path = PathOf(*method);
    SCOPED_TRACE(path);
    EXPECT_PRED1(ReachedItsHandler, server.Call(path, "", kMalformed));
    if (LowestRoleFor(*method) == kServerRole) {
      EXPECT_ERROR(client.Call(path, "", {}), kPermissionDenied, "a server's certificate");
    } else {
      EXPECT_PRED1(ReachedItsHandler, client.Call(path, "", kMalformed));
    }
  }
}

TEST_F(Roles, HealthAndReflectionNeedNoToken) {
  EXPECT_OK(client_.Call("/grpc.health.v1.Health/Check", "", ""));
  const std::string list_services = {7 << 3 | 2, 0};
  EXPECT_OK(client_.Call("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "",
                         list_services));
}

TEST_F(Roles, ARequestThatWouldDestroySomethingNeedsAnOwner) {
  struct Case {
    const char* method;
    const char* harmless;
    const char* destructive;
  };
  for (const auto& [method, harmless, destructive] : std::vector<Case>{
           {"Rowbank.CreateTable", "", "reset: true"},
           {"Rowbank.CreateSparse", "", "reset: true"},
           {"Shards.AddTable", "draft_lease_ms: 1", "reset: true"},
           {"Shards.RemoveTable", "only_draft: true", ""},
           {"Shards.PublishDrafts", "drafts {}", "drafts {} drafts { anything: true }"},
           {"Shards.PublishDrafts", "drafts { anything: false }", "drafts { table_id: 0 }"},
           {"Snapshots.CreateSnapshot", "", "replace: true"},
           {"SnapshotShards.AddSnapshot", "", "replace: true"},
           {"SnapshotShards.AddSnapshot", "", "lease_ms: 1"}}) {
    SCOPED_TRACE(std::string(method) + " " + destructive);
    EXPECT_PRED1(ReachedItsHandler, Call("train", method, harmless));
    EXPECT_ERROR(Call("train", method, destructive), kPermissionDenied, "the owner role");
    EXPECT_PRED1(ReachedItsHandler, Call("owner", method, destructive));
  }
}

// Each id is on either server, whose calls to one another have the server role.
TEST_F(Roles, AForwardedCallHasOnlyItsCallersRights) {
  ASSERT_OK_AND_ASSIGN(const Table table, As("admin").CreateTable(CountingSpec("t")));
  const char* const push = "tables { table: 't' indices: [1,2,3,4,5,6] values: [1,2,3,4,5,6] }";
  EXPECT_ERROR(Call("read", "Rowbank.Push", push), kPermissionDenied, "train");
  EXPECT_OK(Call("train", "Rowbank.Push", push));
  EXPECT_OK(Call("read", "Rowbank.Lookup", "tables { table: 't' ids: [1,2,3,4,5,6] }"));
  EXPECT_ERROR(Call("train", "Rowbank.DropTable", "table: 't'"), kPermissionDenied, "owner");
  EXPECT_EQ(Read(table, {1, 2, 3, 4, 5, 6}), (Floats{-1, -2, -3, -4, -5, -6}));
}

TEST_F(Roles, TheClientCanDoWhatItsRoleIsFor) {
  const Bank reader = As("read");
  const Bank trainer = As("train");
  const Bank owner = As("owner");
  const Ids ids = {1, 2, 3, 4};
  const Floats gradients = {1, 2, 3, 4};
  TableSpec spec = CountingSpec("t");
  spec.rows = 5;

  EXPECT_ERROR(reader.CreateTable(spec), kPermissionDenied, "the train role");
  ASSERT_OK_AND_ASSIGN(const Table table, trainer.CreateTable(spec));
  ASSERT_OK(table.Push({ids, gradients}));
  ASSERT_OK(trainer.CreateSnapshot("s"));

  ASSERT_OK_AND_ASSIGN(const Table seen, reader.OpenTable("t"));
  const auto pushed = seen.Push({ids, gradients});
  EXPECT_ERROR(pushed, kPermissionDenied, "the train role", "the read role");
  EXPECT_EQ(OutcomeOf(pushed.status()), WriteOutcome::kNotApplied);
  EXPECT_EQ(ScanAll(seen).size(), 4);
  EXPECT_OK(reader.DiffSnapshot("s"));
  EXPECT_OK(reader.Backup(files_ / "backup", {.snapshot = "s"}));
  ASSERT_OK(ExportTable(seen, files_ / "t.npy"));

  EXPECT_OK(ImportTable(trainer, {.name = "copy"}, files_ / "t.npy"));
  const auto refused = [](const absl::Status& status) {
    return HasError(status, absl::StatusCode::kPermissionDenied, {"the owner role"});
  };
  EXPECT_TRUE(refused(trainer.CreateTable(spec, {.reset = true}).status()));
  EXPECT_TRUE(refused(trainer.DropTable("t")));
  EXPECT_TRUE(
      refused(ImportTable(trainer, {.name = "t"}, files_ / "t.npy", {.replace = true}).status()));
  EXPECT_TRUE(refused(trainer.Prune(table, {}).status()));
  EXPECT_TRUE(refused(trainer.CreateSnapshot("s", {.replace = true}).status()));
  EXPECT_TRUE(refused(trainer.DeleteSnapshot("s")));
  EXPECT_TRUE(refused(trainer.RestoreSnapshot("s").status()));
  EXPECT_TRUE(refused(trainer.RestoreBackup(files_ / "backup").status()));
  EXPECT_EQ(Read(seen, ids), (Floats{-1, -2, -3, -4}));

  EXPECT_OK(reader.Backup(files_ / "other"));
  EXPECT_OK(owner.RestoreSnapshot("s"));
  EXPECT_OK(owner.RestoreBackup(files_ / "backup"));
  EXPECT_OK(owner.DeleteSnapshot("s"));
  EXPECT_OK(owner.RenameTable("t", "u"));
  EXPECT_OK(owner.DropTable("u"));
  EXPECT_ERROR(owner.SetQuota({}), kPermissionDenied, "the admin role");
}

TEST_F(Roles, NoNameInARequestBecomesAPath) {
  const Bank admin = As("admin");
  for (const std::string& name : {files_ / "marker", std::string("../marker"), {"marker"}}) {
    ASSERT_OK(admin.CreateTable(CountingSpec(name)));
    ASSERT_OK(admin.CreateSnapshot(name));
    ASSERT_OK(admin.RestoreSnapshot(name));
  }
  for (const std::string& folder : {cluster_.data() + "/..", files_.path()}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      EXPECT_EQ(entry.path().string().find("marker"), std::string::npos) << entry;
    }
  }
}

}  // namespace
}  // namespace rowbank::test
