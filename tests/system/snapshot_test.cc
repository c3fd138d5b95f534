// Snapshots on real servers: what they hold, what they cost trainers, and what kills leave of them.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <future>
#include <set>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/ops/snapshots.h"
#include "core/ids.h"
#include "proto/protocol.h"
#include "proto/snapshot_protocol.h"
#include "proto/values.h"
#include "tests/support/cluster.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

constexpr int kShards = 4;
const std::vector<std::string> kSmall = {"--shards", "4", "--memory", "128MiB"};

// Adds `amount` to every value of these rows of a counting table.
absl::Status Add(const Table& table, const Ids& ids, float amount = 1,
                 const CallOptions& call = {}) {
  return table.Push({ids, Floats(ids.size() * table.dim(), -amount)}, {}, call).status();
}

std::vector<std::string> Names(const Bank& bank) {
  std::vector<std::string> names;
  for (const SnapshotInfo& info : bank.ListSnapshots().value_or(std::vector<SnapshotInfo>(1))) {
    names.push_back(info.name);
  }
  return names;
}

// Over all shards.
int SnapshotDirectories(const Cluster& cluster) {
  int count = 0;
  for (int shard = 0; shard < kShards; ++shard) {
    std::error_code none;
    const std::string path =
        absl::StrFormat("%s/shard-%04d/snapshots", cluster.data(shard % cluster.size()), shard);
    count += static_cast<int>(std::distance(fs::directory_iterator(path, none), {}));
  }
  return count;
}

// The values of a table in a snapshot.
Floats Peek(const Bank& bank, const std::string& snapshot, const std::string& table,
            const Ids& ids) {
  const auto forks =
      bank.RestoreSnapshot(snapshot, {.tables = {{table, "peek"}}, .undoable = false});
  EXPECT_OK(forks);
  return forks.ok() ? Read(forks->front(), ids) : Floats();
}

class Snapshots : public testing::TestWithParam<int> {
 protected:
  Cluster cluster_{GetParam(), kSmall};
  Bank bank_ = cluster_.Connect(GetParam() - 1);
};

INSTANTIATE_TEST_SUITE_P(Servers, Snapshots, testing::Values(1, 3));

TEST_P(Snapshots, BringBackRowsAndStepsAndShutOutOlderHandles) {
  const Table a = *bank_.CreateTable(CountingSpec("a", 2));
  const Table b = *bank_.CreateTable(CountingSpec("b"));
  ASSERT_OK(Add(a, {INT64_MIN, -1, 7, INT64_MAX}, 2));
  ASSERT_OK(Add(a, {7}));
  const Rows saved = ScanAll(a);
  const std::string name = "../ein Schnappschuß/\"1\"";
  ASSERT_OK_AND_ASSIGN(const SnapshotInfo info, bank_.CreateSnapshot(name));
  EXPECT_EQ(info.table_count, 2);
  EXPECT_EQ(info.rows_stored, 4);
  EXPECT_EQ(info.unfinished_writes, 0);
  EXPECT_ERROR(bank_.CreateSnapshot(name), kAlreadyExists, "Schnappschuß");

  ASSERT_OK(Add(a, {7, 8}));
  ASSERT_OK(a.Delete(Ids{-1}));
  ASSERT_OK(bank_.DropTable("b"));
  const Table later = *bank_.CreateTable(CountingSpec("later"));
  ASSERT_OK(Add(later, {1}));
  for (int server = 0; server < cluster_.size(); ++server) {
    cluster_.Kill(server);
    cluster_.Start(server);
  }

  ASSERT_OK_AND_ASSIGN(const std::vector<Table> restored, bank_.RestoreSnapshot(name));
  ASSERT_EQ(restored.size(), 2);
  EXPECT_EQ(ScanAll(restored[0]), saved);
  EXPECT_EQ(restored[0].Describe()->rows_stored, 4);
  EXPECT_EQ(restored[0].Describe()->step, 2);
  EXPECT_THAT(ScanAll(restored[1]), IsEmpty());
  EXPECT_THAT(Read(later, {1}), ElementsAre(1));
  EXPECT_ERROR(Add(a, {7}), kNotFound, "'a'", "restore");
  ASSERT_OK(Add(restored[0], {7}));
  EXPECT_EQ(restored[0].Describe()->step, 3);
  EXPECT_THAT(Peek(bank_, name, "a", {7}), ElementsAre(3, 3));

  const SnapshotInfo undo = bank_.ListSnapshots()->back();
  EXPECT_EQ(undo.expires, undo.created + absl::Hours(24));
  EXPECT_EQ(undo.table_count, 1);
  EXPECT_THAT(Read(*bank_.OpenSnapshotTable(undo.name, "a"), {-1, 8}), ElementsAre(0, 0, 1, 1));
  ASSERT_OK(bank_.DeleteSnapshot(undo.name));

  ASSERT_OK(bank_.CreateSnapshot(name, {.replace = true}));
  EXPECT_THAT(Names(bank_), ElementsAre(name));
  EXPECT_THAT(Peek(bank_, name, "a", {7}), ElementsAre(4, 4));
  ASSERT_OK(bank_.DeleteSnapshot(name));
  EXPECT_EQ(SnapshotDirectories(cluster_), 0);
  EXPECT_ERROR(bank_.RestoreSnapshot(name), kNotFound, "no snapshot");
}

// Every push adds one to all rows of two tables, in several messages for each server.
TEST_P(Snapshots, HoldEachPushWholeOrNotAtAllWhileTrainersRun) {
  const Ids ids = Range(0, 6000);
  std::atomic<int> acknowledged = 0;
  std::atomic<int> begun = 0;
  std::vector<std::jthread> trainers(3);
  for (std::jthread& trainer : trainers) {
    trainer = std::jthread([&](const std::stop_token& stop) {
      const Bank bank = cluster_.Connect();
      const Floats wide(ids.size() * 128, -1);
      const TablePush pushes[] = {
          {*bank.CreateTable(CountingSpec("wide", 128)), {ids, wide}},
          {*bank.CreateTable(CountingSpec("narrow")), {ids, std::span(wide).first(ids.size())}}};
      while (!stop.stop_requested()) {
        ++begun;
        EXPECT_OK(bank.Push(pushes));
        ++acknowledged;
      }
    });
  }
  std::vector<std::pair<int, int>> bounds;
  for (int i = 0; i < 5; ++i) {
    const int last = acknowledged;
    ASSERT_TRUE(Eventually([&] { return acknowledged > last; }, absl::Seconds(30)));
    const int least = acknowledged;
    ASSERT_OK_AND_ASSIGN(const SnapshotInfo info, bank_.CreateSnapshot(std::to_string(i)));
    EXPECT_EQ(info.unfinished_writes, 0);
    bounds.emplace_back(least, begun);
  }
  trainers.clear();

  EXPECT_THAT(Read(*bank_.OpenTable("narrow"), ids), Each(acknowledged.load()));
  for (int i = 0; i < 5; ++i) {
    const Floats narrow = Peek(bank_, std::to_string(i), "narrow", ids);
    const Floats wide = Peek(bank_, std::to_string(i), "wide", ids);
    std::set<float> values(narrow.begin(), narrow.end());
    for (size_t at = 0; at < wide.size(); at += 128) values.insert(wide[at]);
    ASSERT_THAT(values, testing::SizeIs(1));
    EXPECT_GE(*values.begin(), bounds[i].first);
    EXPECT_LE(*values.begin(), bounds[i].second);
  }
}

TEST_P(Snapshots, TellWhichRowsWereAddedRemovedAndMovedMost) {
  // Several pages on each shard.
  const Table table = *bank_.CreateTable(CountingSpec("t", 100));
  ASSERT_OK(Add(table, Range(0, 24'000)));
  ASSERT_OK(Add(*bank_.CreateTable(CountingSpec("gone")), {1, 2}));
  ASSERT_OK(Add(*bank_.CreateTable(CountingSpec("wider")), {1, 2}));
  ASSERT_OK(bank_.CreateSnapshot("before"));
  ASSERT_OK(Add(table, Range(20'000, 9000), 0.5));
  ASSERT_OK(Add(table, {5}, 0));
  ASSERT_OK(Add(table, {23'999, 17}, 3));
  ASSERT_OK(Add(table, {INT64_MAX}, -2));
  ASSERT_OK(table.Delete(Range(100, 3000)));
  ASSERT_OK(bank_.DropTable("gone"));
  ASSERT_OK(Add(*bank_.CreateTable(CountingSpec("new")), {1}));
  ASSERT_OK(Add(*bank_.CreateTable(CountingSpec("wider", 2), {.reset = true}), {1}));

  using Change = TableDiff::Change;
  const auto expected = ElementsAre(
      FieldsAre("gone", Change::kDropped, 0, 2, 0, IsEmpty()),
      FieldsAre("new", Change::kCreated, 1, 0, 0, IsEmpty()),
      FieldsAre("t", Change::kKept, 5001, 3000, 4001,
                ElementsAre(FieldsAre(23'999, 35, std::nullopt), FieldsAre(17, 30, std::nullopt),
                            FieldsAre(INT64_MAX, 20, std::nullopt),
                            FieldsAre(100, 10, std::nullopt), FieldsAre(101, 10, std::nullopt))),
      FieldsAre("wider", Change::kReshaped, 1, 2, 0, IsEmpty()));
  EXPECT_THAT(*bank_.DiffSnapshot("before", {.top = 5}), expected);
  ASSERT_OK(bank_.CreateSnapshot("after"));
  ASSERT_OK(Add(table, {1}, 100));
  EXPECT_THAT(*bank_.DiffSnapshot("before", {.to = "after", .top = 5}), expected);
  EXPECT_THAT(*bank_.DiffSnapshot("after", {.tables = {"t"}}),
              ElementsAre(FieldsAre("t", Change::kKept, 0, 0, 1,
                                    ElementsAre(FieldsAre(1, 1000, std::nullopt)))));
  EXPECT_ERROR(bank_.DiffSnapshot("after", {.tables = {"x"}}), kNotFound, "'x'");
  EXPECT_ERROR(bank_.DiffSnapshot("after", {.top = -1}), kInvalidArgument, "top");
}

// Two servers, a table 't', and a client that sends the parts of a push one at a time.
class Cuts : public testing::Test {
 protected:
  void SetUp() override {
    for (int64_t id = 0; ids_.size() < kShards; ++id) {
      if (ShardOf(id, kShards) == ids_.size()) ids_.push_back(id);
    }
  }

  template <typename Reply, typename Request>
  absl::StatusOr<Reply> Call(int server, const char* method, const std::string& text,
                             const std::string& payload = "") const {
    auto request = Parse<Request>(text);
    request.set_cluster_id(bank_.shard_map().cluster_id);
    if constexpr (requires { request.payload(); }) request.set_payload(payload);
    return PlainClient(cluster_.address(server)).Call<Reply>(method, request);
  }

  static std::string RefOf(const Table& table) {
    return absl::StrFormat("{id: %d generation: %d dim: 1}", table.id(), table.generation());
  }

  // Of a push that adds one to each of ids_.
  absl::Status SendPart(int shard, int client = 9) const {
    const float gradient = -1;
    std::string payload(reinterpret_cast<const char*>(&ids_[shard]), sizeof(int64_t));
    payload.append(reinterpret_cast<const char*>(&gradient), sizeof(gradient));
    RB_ASSIGN_OR_RETURN(
        const auto reply,
        Call<v1::WritePartsResponse, v1::WritePartsRequest>(
            shard % 2, wire::kWriteParts,
            absl::StrFormat("kind: WRITE_KIND_PUSH tables {table %s step: 1} "
                            "stamp {client: %d sequence: 1 part_counts: [1, 1, 1, 1]} "
                            "parts {shard: %d segments {count: 1}}",
                            RefOf(table_), client, shard),
            payload));
    return {static_cast<absl::StatusCode>(reply.parts(0).code()), reply.parts(0).message()};
  }

  absl::Status Survey(int server, const std::string& text) const {
    return Call<v1::SurveyResponse, v1::SurveyRequest>(server, wire::kSurvey,
                                                       "snapshot_id: 5 " + text)
        .status();
  }

  Cluster cluster_{2, kSmall};
  Bank bank_ = cluster_.Connect();
  Table table_ = *bank_.CreateTable(CountingSpec("t"));
  Ids ids_;  // One for each shard.
};

TEST_F(Cuts, WaitForAPushThatOnlyARestartedServerKnowsOf) {
  ASSERT_OK(SendPart(1));
  ASSERT_OK(SendPart(3));
  cluster_.Kill(1);
  cluster_.Start(1);
  auto taken = std::async(std::launch::async, [&] { return bank_.CreateSnapshot("s"); });
  absl::SleepFor(absl::Milliseconds(700));
  ASSERT_OK(SendPart(0));
  ASSERT_OK(SendPart(2));
  EXPECT_EQ(taken.get()->unfinished_writes, 0);
  EXPECT_THAT(Peek(bank_, "s", "t", ids_), Each(1));
}

TEST_F(Cuts, ReportThePushOfADeadTrainerUntilItIsWholeOrItsTableHasGone) {
  ASSERT_OK(SendPart(0));
  ASSERT_OK(SendPart(1));
  ASSERT_OK(SendPart(2, /*client=*/10));
  for (const char* name : {"from the cache", "from the database"}) {
    ASSERT_OK_AND_ASSIGN(const SnapshotInfo info, bank_.CreateSnapshot(name));
    EXPECT_EQ(info.unfinished_writes, 2);
    EXPECT_THAT(info.unfinished_tables, ElementsAre("t"));
  }
  EXPECT_EQ(bank_.ListSnapshots()->front().unfinished_writes, 2);
  ASSERT_OK(SendPart(2));
  ASSERT_OK(SendPart(3));
  EXPECT_EQ(bank_.CreateSnapshot("one is whole")->unfinished_writes, 1);
  ASSERT_OK(bank_.DropTable("t"));
  EXPECT_EQ(bank_.CreateSnapshot("no table")->unfinished_writes, 0);
}

TEST_F(Cuts, HoldBackOnlyNewWritesAndOnlyWhileTheirLeaderLives) {
  ASSERT_OK(SendPart(0));
  ASSERT_OK(Survey(1, "gate: GATE_BEGIN"));
  const std::string close = "gate: GATE_CLOSED clients: 9 sequences: 1";
  ASSERT_OK(Survey(1, close));
  EXPECT_ERROR(SendPart(1, /*client=*/10), kUnavailable, "snapshot");
  ASSERT_OK(Survey(1, close));
  EXPECT_OK(SendPart(1));
  EXPECT_THAT(Read(table_, ids_), ElementsAre(1, 1, 0, 0));
  // No further survey comes, and the client tries until the gate opens.
  ASSERT_OK(Add(table_, ids_));
  EXPECT_THAT(Read(table_, ids_), ElementsAre(2, 2, 1, 1));
  EXPECT_ERROR((Call<v1::CutResponse, v1::CutRequest>(1, wire::kCut, "snapshot {id: 5}")), kAborted,
               "stopped waiting");
}

TEST_F(Cuts, ShareTheirFilesWithTheLiveDatabase) {
  ASSERT_OK(Add(table_, ids_));
  ASSERT_OK(bank_.CreateSnapshot("s"));
  int files = 0;
  for (const auto& file :
       fs::recursive_directory_iterator(cluster_.data() + "/shard-0000/snapshots")) {
    if (file.path().extension() != ".sst") continue;
    EXPECT_EQ(file.hard_link_count(), 2);
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST_F(Cuts, ThatAreDamagedAreNamedRestoreNothingAndCanBeDeleted) {
  ASSERT_OK(Add(table_, ids_));
  ASSERT_OK(bank_.CreateSnapshot("s"));
  ASSERT_OK(Add(table_, ids_));
  fs::remove_all(cluster_.data(1) + "/shard-0003/snapshots");
  EXPECT_ERROR(bank_.RestoreSnapshot("s"), kDataLoss, "snapshot 's'", "shard-0003", "missing");
  EXPECT_THAT(Read(table_, ids_), Each(2));
  EXPECT_OK(bank_.DeleteSnapshot("s"));
}

TEST_F(Cuts, ForABackupGoOnceNobodyRenewsThem) {
  const net::CallContext context = {absl::Seconds(60)};
  const auto cluster = *client::Cluster::Connect(cluster_.address(), net::Dialer(), context);
  ASSERT_OK(bank_.CreateSnapshot("kept"));
  v1::AddSnapshotRequest request = client::SnapshotRequest("abandoned", {});
  request.set_lease_ms(1000);
  ASSERT_OK(client::CreateSnapshot(*cluster, request, context));
  EXPECT_TRUE(
      Eventually([&] { return SnapshotDirectories(cluster_) == kShards; }, absl::Seconds(30)));
  EXPECT_THAT(Names(bank_), ElementsAre("kept"));
}

TEST_F(Cuts, ForAReaderReplaceNothingAndAreReleasedOnlyByTheirTaker) {
  const auto take = [&](const std::string& text) {
    return Call<v1::AddSnapshotResponse, v1::AddSnapshotRequest>(0, wire::kAddTemporarySnapshot,
                                                                 text);
  };
  const auto release = [&](const std::string& text) {
    return Call<v1::RemoveSnapshotResponse, v1::ReleaseSnapshotRequest>(0, wire::kReleaseSnapshot,
                                                                        text);
  };
  ASSERT_OK((Call<v1::AddSnapshotResponse, v1::AddSnapshotRequest>(0, wire::kAddSnapshot,
                                                                   "name: 'kept' request_id: 1")));
  EXPECT_ERROR(take("name: 'kept' replace: true request_id: 2"), kAlreadyExists, "'kept'");
  ASSERT_OK_AND_ASSIGN(const auto taken, take("name: 'read' request_id: 3"));
  EXPECT_TRUE(taken.snapshot().temporary());
  ASSERT_OK(release("request_id: 1"));
  ASSERT_OK(release("request_id: 2"));
  EXPECT_THAT(Names(bank_), ElementsAre("kept", "read"));
  ASSERT_OK(release("request_id: 3"));
  EXPECT_THAT(Names(bank_), ElementsAre("kept"));
}

TEST_F(Cuts, LoadNoPageIntoATableThatHasBeenPublished) {
  const std::string row(20, '\0');
  std::string page;
  wire::AppendValue({{1, ids_[0], 0}, row}, page);
  ASSERT_OK(Add(table_, ids_));
  EXPECT_ERROR((Call<v1::LoadValuesResponse, v1::LoadValuesRequest>(
                   0, wire::kLoadValues, "draft " + RefOf(table_), page)),
               kFailedPrecondition, "not a draft");
  EXPECT_THAT(Read(table_, ids_), Each(1));
}

TEST_F(Cuts, AreOpenToAPlainClientOfAnyServer) {
  const PlainClient plain(cluster_.address(1));
  const auto call = [&]<typename Reply, typename Request>(const std::string& method,
                                                          const Reply& reply, const Request&,
                                                          const std::string& text) {
    const auto answer = plain.Call<Reply>("/rowbank.v1.Snapshots/" + method, Parse<Request>(text));
    EXPECT_OK(answer);
    return answer.value_or(reply);
  };
#define RB_CALL(method, text) call(#method, v1::method##Response(), v1::method##Request(), text)
  ASSERT_OK(Add(table_, ids_));
  EXPECT_EQ(RB_CALL(CreateSnapshot, "name: 's'").snapshot().rows_stored(), kShards);
  ASSERT_OK(Add(table_, {ids_[2]}));
  EXPECT_EQ(RB_CALL(ListSnapshots, "").snapshots(0).name(), "s");
  EXPECT_EQ(RB_CALL(DescribeSnapshot, "snapshot: 's'").tables(0).step(), 1);
  EXPECT_EQ(RB_CALL(DiffSnapshot, "snapshot: 's'").tables(0).moved_most(0).id(), ids_[2]);
  EXPECT_EQ(RB_CALL(RestoreSnapshot, "snapshot: 's' tables {name: 't' new_name: 'fork'}")
                .tables(0)
                .rows_stored(),
            kShards);
  RB_CALL(DeleteSnapshot, "snapshot: 's'");
#undef RB_CALL
  EXPECT_THAT(Read(*bank_.OpenTable("fork"), ids_), Each(1));
  EXPECT_THAT(Names(bank_), IsEmpty());
  for (const std::string& name : {std::string(), std::string("a\nb"), std::string(256, 'x')}) {
    EXPECT_ERROR(bank_.CreateSnapshot(name), kInvalidArgument, "snapshot", "the name");
  }
}

// Has one server die at a named point of `work`, and come back.
void KillDuring(Cluster& cluster, int server, const std::string& point,
                const std::function<void()>& work) {
  cluster.Kill(server);
  cluster.Launch(server, {"ROWBANK_TEST_KILL_AT=" + point});
  const std::jthread worker(work);
  EXPECT_EQ(cluster.process(server).Wait(), 128 + SIGKILL);
  cluster.Start(server);
}

TEST_F(Cuts, AreTakenOnceAndLeaveNothingBehindWhereverAServerDies) {
  const std::pair<int, std::string> kills[] = {
      {0, "closed:1"}, {1, "closed:1"},     {1, "cut:1"},     {0, "linked:1"},
      {1, "kept:1"},   {0, "everywhere:1"}, {0, "recorded:1"}};
  int pushes = 0;
  for (const auto& kill : kills) {
    SCOPED_TRACE(kill.second);
    ASSERT_OK(Add(table_, ids_));
    const std::string name = std::to_string(++pushes);
    KillDuring(cluster_, kill.first, "snapshot." + kill.second,
               [&] { EXPECT_OK(bank_.CreateSnapshot(name)); });
    EXPECT_THAT(Peek(bank_, name, "t", ids_), Each(pushes));
    EXPECT_TRUE(Eventually([&] { return SnapshotDirectories(cluster_) == pushes * kShards; },
                           absl::Seconds(30)));
  }
  KillDuring(cluster_, 1, "snapshot.removing:2", [&] { EXPECT_OK(bank_.DeleteSnapshot("1")); });
  EXPECT_TRUE(Eventually([&] { return SnapshotDirectories(cluster_) == (pushes - 1) * kShards; },
                         absl::Seconds(30)));
}

TEST_F(Cuts, RestoreNothingIfAServerDiesOrTheCallerGivesUp) {
  const Table other = *bank_.CreateTable(CountingSpec("other"));
  ASSERT_OK(bank_.CreateSnapshot("s"));
  ASSERT_OK(Add(table_, ids_));
  ASSERT_OK(Add(other, ids_));
  for (const int server : {0, 1}) {
    // The third page is the second table's.
    KillDuring(cluster_, server, "restore.loaded:3",
               [&] { EXPECT_FALSE(bank_.RestoreSnapshot("s").ok()); });
  }
  int pages = 0;
  EXPECT_ERROR(bank_.RestoreSnapshot("s", {.progress = [&](int64_t, int64_t) { ++pages; }},
                                     {.interrupted = [&] { return pages > 2 * kShards; }}),
               kCancelled, "nothing was restored");
  EXPECT_ERROR(bank_.RestoreSnapshot("s", {.tables = {{"t"}, {"x"}}}), kNotFound, "no table 'x'");
  EXPECT_ERROR(bank_.RestoreSnapshot("s", {.tables = {{"t"}, {"other", "t"}}}), kInvalidArgument,
               "'t'");
  EXPECT_THAT(Read(table_, ids_), Each(1));
  EXPECT_THAT(Read(other, ids_), Each(1));
  EXPECT_THAT(Read(bank_.RestoreSnapshot("s")->back(), ids_), Each(0));
}

TEST_F(Cuts, SayThatARestoreMayHaveHappenedIfAServerDiesInItsLastStep) {
  ASSERT_OK(bank_.CreateSnapshot("s"));
  ASSERT_OK(Add(table_, ids_));
  cluster_.Kill(1);
  cluster_.Launch(1, {"ROWBANK_TEST_KILL_AT=publish.logged:1"});
  EXPECT_THAT(Read(table_, ids_), Each(1));
  const absl::Status restored = cluster_.Connect(0, absl::Seconds(5)).RestoreSnapshot("s").status();
  EXPECT_EQ(OutcomeOf(restored), WriteOutcome::kUnknown) << restored;
  ASSERT_EQ(cluster_.process(1).Wait(), 128 + SIGKILL);
  cluster_.Start(1);
  EXPECT_THAT(Read(*bank_.OpenTable("t"), ids_), Each(0));
}

}  // namespace
}  // namespace rowbank::test
