// A token of one namespace calls every RPC, and knows all that there is to know about the tables of
// another. Its answers must be those that it gets once the other namespace is empty.
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/ids.h"
#include "core/namespaces.h"
#include "rowbank/v1/shards.pb.h"
#include "server/services/request_scope.h"
#include "tests/support/cluster.h"
#include "tests/support/secure_client.h"
#include "tests/support/tables.h"
#include "tests/system/methods.h"

namespace rowbank::test {
namespace {

// The neighbour has the dense table "t" ($T), the sparse variable "v" ($V), a draft of each ($DT
// and $DV), the snapshot "s" ($S) and a temporary one. $ID is a row of shard 0, and $BYTES its
// bytes.
//
// These requests get another answer from the neighbour's own token, which shows that they are
// aimed.
const std::multimap<std::string, std::string>& AimedRequests() {
  static const auto* const requests = new std::multimap<std::string, std::string>{
      {"CreateTable", "spec { name: 't' dim: 2 }"},
      {"DescribeTable", "table: 't'"},
      {"ListTables", ""},
      {"DropTable", "table: 't'"},
      {"RenameTable", "table: 't' new_name: 'u'"},
      {"AlterTable", "table: 't' alteration { lr: 3 }"},
      {"SweepTable", "table: 't'"},
      {"Lookup", "tables { table: 't' ids: $ID }"},
      {"Prefetch", "tables { table: 't' ids: $ID }"},
      {"Push", "tables { table: 't' indices: $ID values: 1 }"},
      {"Assign", "tables { table: 't' indices: $ID values: 1 }"},
      {"ScatterAdd", "tables { table: 't' indices: $ID values: 1 }"},
      {"ScatterSub", "tables { table: 't' indices: $ID values: 1 }"},
      {"DeleteRows", "tables { table: 't' ids: $ID }"},
      {"ScanRows", "table: 't'"},
      {"CreateSparse", "spec { name: 'v' dim: 2 rows: 1 } entries { rows: 0 columns: 0 }"},
      {"ReadEntries", "rows { table: 'v' ids: $ID }"},
      {"Prune", "table: 't' keep_count: 1"},
      {"ReadChanges", "table: 't'"},
      {"InspectRows", "table: 't' ids: $ID"},
      {"GetTableStats", "table: 't'"},
      {"FindNearest", "table: 't' vector: 1"},
      {"Search", "table: 't' queries: 1"},
      {"Search", "table: 't' snapshot: 's' queries: 1"},
      {"ListNamespaces", ""},
      {"DescribeNamespace", ""},
      {"GetStatus", ""},
      {"CreateSnapshot", "name: 's'"},
      {"CreateSnapshot", "name: 'new'"},
      {"CreateSnapshot", "name: 'new' tables: 't'"},
      {"DescribeSnapshot", "snapshot: 's'"},
      {"ListSnapshots", ""},
      {"DeleteSnapshot", "snapshot: 's'"},
      {"RestoreSnapshot", "snapshot: 's'"},
      {"DiffSnapshot", "snapshot: 's'"},
      {"ReadParts", "payload: '$BYTES' tables { $T } parts { segments { count: 1 } }"},
      {"ReadParts", "payload: '$BYTES' tables { $IN_S } parts { segments { count: 1 } }"},
      {"WriteParts",
       "payload: '$BYTES' kind: WRITE_KIND_DELETE $STAMP tables { table { $T } } "
       "parts { segments { count: 1 } }"},
      {"WriteSparseRows", "$SPARSE_WRITE"},
      {"WriteLongRow", "$SPARSE_WRITE"},
      {"ScanShard", "table { $T }"},
      {"ScanShard", "table { $IN_S }"},
      {"CountRows", "generations: $GENERATION"},
      {"SweepShard", "table { $T }"},
      {"FindTables", ""},
      {"FindTables", "names: 't'"},
      {"AddTable", "id: 9 spec { name: 't' dim: 2 }"},
      {"AlterEntry", "table { $T } alteration { frozen: true }"},
      {"RenameEntry", "table { $T } new_name: 'u'"},
      {"FindNamespaces", "all: true"},
      {"PublishDrafts", "drafts { table { $DT } anything: true }"},
      {"ReportUse", "user { client: 3 } uses { generation: $GENERATION }"},
      {"FindUsers", "generation: $GENERATION"},
      {"AddSnapshot", "request_id: 4 name: 's' replace: true"},
      {"AddTemporarySnapshot", "request_id: 4 name: 'new' lease_ms: 1 tables: 't'"},
      {"FindSnapshots", ""},
      {"FindSnapshots", "name: 's'"},
      {"CountSnapshot", "snapshot { $S }"},
      {"ReadValues", "source { snapshot { $S } table { $T } }"},
      {"CopyValues", "source { snapshot { $S } table { $T } } draft { $DT }"},
      {"LoadValues", "draft { $DT }"},
      {"HoldTable", "table { $T } draft { $DT }"},
      {"DiffRows", "before { snapshot { $S } table { $T } } after { table { $T } }"},
      {"ReadChangePage", "table { $T } begin {}"},
      {"ReadRowStates", "table { $T } ids: $ID"},
      {"ReadRowStates", "table { $IN_S } ids: $ID"},
      {"WalkShard", "table { $T }"},
      {"SearchShard", "table { $T } queries: 1 top: 1"},
      {"SearchShard", "table { $IN_S } queries: 1 top: 1"},
      {"ReadSparseRows", "$SPARSE_ROWS table { $V }"},
      {"ReadLongRow", "$SPARSE_ROWS table { $V } longest_row: 1"},
      {"ScanPattern", "table { $V }"},
      {"FillDraft", "$SPARSE_ENTRY table { $DV }"},
      {"PruneShard", "table { $T } holder { $DT } pass: PASS_HOLD"}};
  return *requests;
}

// These give everyone the same answer, or concern no table.
const std::multimap<std::string, std::string>& OtherRequests() {
  static const auto* const requests = new std::multimap<std::string, std::string>{
      {"CreateTable", "spec { name: 't' dim: 1 } reset: true"},
      {"RemoveTable", "table { $T }"},
      {"RemoveTable", "table { $DT } only_draft: true"},
      {"RemoveSnapshot", "id: $SNAPSHOT_ID"},
      {"ReleaseSnapshot", "request_id: 77"},
      {"PrefetchParts", "payload: '$BYTES' tables { $T } parts { segments { count: 1 } }"},
      {"KeepDrafts", "generations: $DRAFT_GENERATION"},
      {"GetShardMap", ""},
      {"GetWriteMark", ""},
      {"SettleWrites", ""},
      {"SyncWrites", "parts {}"},
      {"ShareMemory", ""},
      {"GetClusterStatus", ""}};
  return *requests;
}

// These differ between any two calls. Generations and log positions are counted for all namespaces.
void ClearVaryingFields(pb::Message& message) {  // NOLINT(misc-no-recursion)
  static const auto* const varying = new std::set<std::string>{
      "id",       "generation",     "request_id", "generations", "created_unix_ms",
      "pause_us", "uptime_seconds", "position"};
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* const field : fields) {
    if (varying->contains(std::string(field->name()))) {
      reflection.ClearField(&message, field);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      ClearVaryingFields(*reflection.MutableMessage(&message, field));
    } else if (field->message_type() != nullptr && !field->is_map()) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        ClearVaryingFields(*reflection.MutableRepeatedMessage(&message, field, i));
      }
    }
  }
}

// The parameter is the neighbour's namespace.
class Isolation : public testing::TestWithParam<std::string> {
 protected:
  using Words = std::map<std::string, std::string>;

  std::vector<std::string> Flags() const {
    const std::string lines =
        absl::StrCat(TokenLines(), "owner ", TokenOf("neighbour"), " namespace=", GetParam(),
                     "\nadmin ", TokenOf("stranger"), " namespace=feed\n");
    std::vector<std::string> flags = TlsFlags(identity_, authority_.ca());
    flags.insert(flags.end(), {"--tokens", Replace(files_ / "tokens", lines), "--shards=2",
                               "--memory=128MiB", "--no-sync"});
    return flags;
  }

  Bank As(const char* who) const {
    const Credentials credentials = {
        .tls_ca = authority_.ca(), .tls_server_name = kServerName, .token = TokenOf(who)};
    return Bank::Connect(cluster_.address(1), {.credentials = credentials}).value();
  }

  // Whoever calls, the request claims the neighbour's namespace in each of its fields for that.
  absl::Status Send(const char* who, const pb::MethodDescriptor& method, std::string text,
                    std::vector<std::string>& replies) const {
    if (method.input_type()->FindFieldByName("cluster_id") != nullptr) {
      absl::StrAppend(&text, " cluster_id: ", stranger_.shard_map().cluster_id);
    }
    const auto request = MessageOf(method.input_type(), text);
    server::SetNamespace(*request, ParseNamespace(GetParam()).value());
    grpc::ClientContext context;
    return SecureClient::Finish(
        *client_.Start(context, PathOf(method), TokenOf(who), request->SerializeAsString()),
        &replies);
  }

  std::string Answer(const char* who, const pb::MethodDescriptor& method,
                     const std::string& text) const {
    std::vector<std::string> replies;
    std::string answer = Send(who, method, text, replies).ToString();
    for (const std::string& bytes : replies) {
      const auto reply = MessageOf(method.output_type());
      EXPECT_TRUE(reply->ParseFromString(bytes));
      ClearVaryingFields(*reply);
      answer += "\n" + reply->ShortDebugString();
    }
    return answer;
  }

  std::string Own(const std::string& method, const std::string& text, const Words& words) const {
    return Answer("neighbour", MethodNamed(method), absl::StrReplaceAll(text, words));
  }

  v1::CatalogEntry AddDraft(int id, const std::string& spec) const {
    std::vector<std::string> replies;
    EXPECT_OK(Send("neighbour", MethodNamed("Shards.AddTable"),
                   absl::StrCat("id: ", id, " draft_lease_ms: 60000 spec { ", spec, " }"),
                   replies));
    v1::AddTableResponse reply;
    EXPECT_TRUE(!replies.empty() && reply.ParseFromString(replies[0]));
    return reply.table();
  }

  // Fills the neighbour's namespace, and returns what the placeholders of the requests stand for.
  Words Furnish() const {
    int64_t id = 0;
    while (ShardOf(id, 2) != 0) ++id;
    TableSpec spec = CountingSpec("t");
    spec.rows = 100;
    spec.keep_changes_seconds = 60;
    spec.expire_after_steps = 1000;
    const Table table = neighbour_.CreateTable(spec).value();
    EXPECT_OK(table.Assign({Ids{id, 98, 99}, Floats{1, 2, 3}}));
    const Table sparse =
        neighbour_.CreateSparse({.name = "v", .dim = 4, .rows = 100}, {Ids{id}, Ids{2}, Floats{7}})
            .value();
    const uint64_t snapshot = neighbour_.CreateSnapshot("s").value().id;
    const v1::CatalogEntry draft = AddDraft(5, "name: 't' dim: 1 rows: 100 optimizer { sgd {} }");
    const v1::CatalogEntry sparse_draft =
        AddDraft(6, "name: 'v' dim: 4 rows: 100 pattern { nnz: 1 }");

    const auto ref = [](uint64_t table_id, uint32_t generation, int dim, const char* name) {
      return absl::StrCat("id: ", table_id, " generation: ", generation, " dim: ", dim, " name: '",
                          name, "'");
    };
    const auto bytes = [](auto value) {
      return absl::CHexEscape({reinterpret_cast<const char*>(&value), sizeof(value)});
    };
    const std::string stamp =
        absl::StrCat("stamp { client: 6 sequence: ", table.generation(),
                     " lowest_unfinished: ", table.generation(), " part_counts: [1, 0] }");
    const std::string row =
        "parts { segments { count: 1 } } payload: '" + bytes(id) + bytes(int32_t{1});
    const std::string of_sparse = ref(sparse.id(), sparse.generation(), 4, "v");
    const Words words = {
        {"$ID", std::to_string(id)},
        {"$BYTES", bytes(id)},
        {"$T ", ref(table.id(), table.generation(), 1, "t")},
        {"$IN_S", absl::StrCat(ref(table.id() ^ snapshot, table.generation(), 1, "t"),
                               " snapshot: ", snapshot)},
        {"$V", of_sparse},
        {"$DT", ref(draft.id(), draft.generation(), 1, "t")},
        {"$DV", ref(sparse_draft.id(), sparse_draft.generation(), 4, "v")},
        {"$S ", absl::StrCat("id: ", snapshot, " name: 's'")},
        {"$SNAPSHOT_ID", std::to_string(snapshot)},
        {"$GENERATION", std::to_string(table.generation())},
        {"$DRAFT_GENERATION", std::to_string(draft.generation())},
        {"$STAMP", stamp},
        {"$SPARSE_ROWS", row + "'"},
        {"$SPARSE_ENTRY", row + bytes(int32_t{2}) + bytes(1.0F) + "'"},
        {"$SPARSE_WRITE", row + bytes(1.0F) + "' kind: WRITE_KIND_ASSIGN tables { table { " +
                              of_sparse + " } } " + stamp}};
    Own("SnapshotShards.AddTemporarySnapshot", "request_id: 77 name: 'held' lease_ms: 60000",
        words);
    Own("Shards.ReportUse",
        "user { client: 3 description: 'job' } uses { generation: $GENERATION }", words);
    return words;
  }

  std::string NeighboursState(const Words& words) const {
    return Own("Rowbank.ScanRows", "table: 't'", words) +
           Own("Rowbank.ReadEntries", "rows { table: 'v' ids: $ID }", words) +
           Own("Rowbank.ScatterAdd", "tables { table: 't' indices: $ID values: 0 }", words) +
           Own("Shards.AlterEntry", "table { $T }", words) +
           Own("Shards.KeepDrafts", "generations: $DRAFT_GENERATION", words) +
           Own("Shards.CountRows", "generations: [$GENERATION, $DRAFT_GENERATION]", words) +
           Own("SnapshotShards.FindSnapshots", "", words);
  }

  void Empty(const char* who, const Bank& bank, const Words& words) const {
    for (const char* text : {"table { $DT } only_draft: true", "table { $DV } only_draft: true"}) {
      Answer(who, MethodNamed("Shards.RemoveTable"), absl::StrReplaceAll(text, words));
    }
    for (const char* text : {"request_id: 77", "request_id: 4"}) {
      Answer(who, MethodNamed("SnapshotShards.ReleaseSnapshot"), text);
    }
    const std::vector<TableInfo> tables = bank.ListTables().value();
    for (const TableInfo& info : tables) {
      if (info.spec.frozen) {
        EXPECT_OK(bank.OpenTable(info.spec.name)->Alter({.frozen = false}));
      }
    }
    EXPECT_OK(bank.DropTables("*", {.snapshots = true}));
  }

  void Check(const pb::MethodDescriptor& method, const std::string& request, bool aimed) const {
    SCOPED_TRACE(PathOf(method) + " " + request);
    const Words words = Furnish();
    const std::string text = absl::StrReplaceAll(request, words);
    const std::string before = NeighboursState(words);
    const std::string answer = Answer("stranger", method, text);
    EXPECT_EQ(NeighboursState(words), before);
    Empty("stranger", stranger_, words);
    if (aimed) {
      EXPECT_NE(Answer("neighbour", method, text), answer);
    }
    Empty("neighbour", neighbour_, words);
    EXPECT_EQ(Answer("stranger", method, text), answer);
    Empty("stranger", stranger_, words);
  }

  TempDir files_;
  Authority authority_;
  const Authority::Identity identity_ = authority_.Issue();
  Cluster cluster_{2, Flags()};
  const SecureClient client_{cluster_.address(0), authority_.ca()};
  const Bank neighbour_ = As("neighbour");
  const Bank stranger_ = As("stranger");
};

INSTANTIATE_TEST_SUITE_P(Of, Isolation, testing::Values("default", "ads"),
                         [](const auto& info) { return info.param; });

TEST_P(Isolation, NoRpcReadsChangesOrDetectsAnotherNamespace) {
  for (const pb::MethodDescriptor* const method : AllMethods()) {
    const std::string name(method->name());
    for (const bool aimed : {true, false}) {
      const auto [first, last] = (aimed ? AimedRequests() : OtherRequests()).equal_range(name);
      for (auto one = first; one != last; ++one) Check(*method, one->second, aimed);
    }
    if (AimedRequests().contains(name) || OtherRequests().contains(name)) continue;
    // The stranger's line in the file says admin, but a confined token has no say over the cluster.
    EXPECT_ERROR(client_.Call(PathOf(*method), TokenOf("stranger"), ""), kPermissionDenied,
                 "in one namespace")
        << name << " needs a request in this test";
  }
}

TEST_P(Isolation, NoRpcLetsAConfinedTokenAskForAnotherNamespace) {
  Furnish();
  for (const pb::MethodDescriptor* const method : AllMethods()) {
    const auto refusal = [&](const std::string& asked) {
      grpc::ClientContext context;
      context.AddMetadata("rowbank-namespace", asked);
      const absl::Status status =
          SecureClient::Finish(*client_.Start(context, PathOf(*method), TokenOf("stranger"), {}));
      EXPECT_TRUE(absl::IsPermissionDenied(status)) << PathOf(*method) << status;
      return absl::StrReplaceAll(status.message(), {{asked, "ASKED"}});
    };
    EXPECT_EQ(refusal(GetParam()), refusal("unused"));
  }
}

// Clients choose the ids of their writes, so two teams may well choose the same.
TEST_P(Isolation, AWriteIdCountsOnlyInItsNamespace) {
  const char* const push =
      "tables { table: 't' indices: [1, 2, 3] values: [1, 1, 1] } write_id { client: 'rank0' "
      "sequence: 1 }";
  const Table theirs = neighbour_.CreateTable(CountingSpec("t")).value();
  const Table own = stranger_.CreateTable(CountingSpec("t")).value();
  for (const char* who : {"neighbour", "stranger", "stranger", "neighbour"}) {
    EXPECT_THAT(Answer(who, MethodNamed("Rowbank.Push"), push), testing::StartsWith("OK"));
  }
  EXPECT_EQ(Read(theirs, {1, 2, 3}), (Floats{-1, -1, -1}));
  EXPECT_EQ(Read(own, {1, 2, 3}), (Floats{-1, -1, -1}));
}

}  // namespace
}  // namespace rowbank::test
