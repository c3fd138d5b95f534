// Sparse variables through the C++ client and plain gRPC, on several servers and through failures.
#include "rowbank/sparse.h"

#include <atomic>
#include <cmath>
#include <csignal>
#include <future>
#include <random>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/api/access.h"
#include "client/api/session.h"
#include "client/ops/staged_tables.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "rowbank/v1/sparse_shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/plain_client.h"
#include "tests/support/relay.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

// Row i has lengths[i] entries, in its first columns.
struct Staircase {
  explicit Staircase(const std::vector<int>& lengths)
      : spec(CountingSpec("w", std::ranges::max(lengths))) {
    spec.rows = lengths.size();
    for (int row = 0; row < lengths.size(); ++row) {
      for (int column = 0; column < lengths[row]; ++column) {
        rows.push_back(row);
        columns.push_back(column);
      }
    }
  }

  absl::StatusOr<SparseVariable> CreateIn(const Bank& bank) const {
    return bank.CreateSparse(spec, {rows, columns});
  }

  TableSpec spec;
  Ids rows;
  Ids columns;
};

// Short rows on every shard, one of several chunks, and one that travels alone.
const Staircase& Mixed() {
  static const Staircase mixed({1, 2, 0, 3, 5000, 4, 70'000, 5, 6, 7, 8, 9});
  return mixed;
}

Floats ValuesOf(const SparseVariable& w) {
  Floats values(w.nnz());
  EXPECT_OK(w.Values(values));
  return values;
}

TEST(Sparse, GivesTheSameBitsOnAnyLayoutThroughPrunesAndRestarts) {
  const auto train = [](Cluster& cluster) {
    Staircase matrix = Mixed();
    matrix.spec.init = Normal{};
    matrix.spec.optimizer = RowwiseAdam{.lr = 0.1, .max_norm = 3};
    const Bank bank = cluster.Connect();
    SparseVariable w = matrix.CreateIn(bank).value();
    std::mt19937 random(1);
    for (int step = 0; step < 3; ++step) {
      Floats gradient(w.nnz());
      for (float& value : gradient) value = static_cast<float>(random() % 9) - 4;
      EXPECT_OK(w.Push(PatternValues{gradient}));
      if (cluster.size() > 1) {
        cluster.Kill(step % cluster.size());
        cluster.Start(step % cluster.size());
      }
      w = bank.Prune(w, KeepShare{0.95}).value();
    }
    const std::shared_ptr<const SparsePattern> pattern = w.Pattern().value();
    return std::tuple(pattern->rows, pattern->columns, ValuesOf(w));
  };
  Cluster one(1, {"--shards", "1"});
  Cluster two(2, {"--shards", "5", "--memory", "128MiB", "--log-size", "2MiB", "--sync"});
  EXPECT_TRUE(train(one) == train(two));
}

TEST(Sparse, TakesAPushOnceBesideADenseTableWhenAnswersAreLost) {
  Cluster cluster(1, {"--shards", "2"});
  Relay relay(cluster.address());
  // Small enough to be sent without a word from the server's flow control.
  const Staircase matrix({1, 2, 0, 3, 3000, 4});
  ASSERT_OK_AND_ASSIGN(const SparseVariable direct, matrix.CreateIn(cluster.Connect()));
  ASSERT_OK_AND_ASSIGN(const Bank bank, Bank::Connect(relay.address()));
  ASSERT_OK_AND_ASSIGN(const SparseVariable w, matrix.CreateIn(bank));
  ASSERT_OK_AND_ASSIGN(const Table dense, bank.CreateTable(CountingSpec("t")));
  const Ids ids = {1, 2, 3, 4};
  const Floats ones(w.nnz(), 1);
  const std::vector<TablePush> pushes = {{.table = dense, .gradient = {ids, {ones.data(), 4}}},
                                         {.table = w, .sparse = PatternValues{ones}}};
  for (const float count : {1.0F, 2.0F}) {
    relay.LoseAnswers(true);
    auto push = bank.PushAsync(pushes);
    for (int i = 0; i < 3000 && ValuesOf(direct)[0] != -count; ++i) {
      absl::SleepFor(absl::Milliseconds(10));
    }
    EXPECT_EQ(ValuesOf(direct)[0], -count);
    push.wait_for(std::chrono::milliseconds(100));
    if (count == 2) cluster.Kill();
    relay.LoseAnswers(false);
    if (count == 2) cluster.Start();
    ASSERT_OK(push.get());
    EXPECT_TRUE(ValuesOf(w) == Floats(w.nnz(), -count));
    EXPECT_THAT(Read(dense, ids), Each(-count));
  }
}

TEST(Sparse, NeverShowsHalfOfALongRow) {
  const Cluster cluster(1, {"--shards", "1"});
  ASSERT_OK_AND_ASSIGN(const SparseVariable w, Staircase({300'000}).CreateIn(cluster.Connect()));
  std::atomic<bool> done = false;
  const std::jthread trainer([&] {
    const Floats ones(w.nnz(), 1);
    for (int i = 0; i < 50; ++i) EXPECT_OK(w.Push(PatternValues{ones}));
    done = true;
  });
  while (!done) {
    const Floats row = ValuesOf(w);
    ASSERT_EQ(std::ranges::count(row, row[0]), w.nnz());
  }
}

TEST(Sparse, IsCreatedAndPrunedWholeOrNotAtAllWhenTheServerDies) {
  Cluster cluster(1, {"--shards", "4"});
  const Bank bank = cluster.Connect();
  const auto die_during = [&](const auto& call) {
    cluster.Kill();
    cluster.Launch(0, {"ROWBANK_TEST_KILL_AT=sparse.filled:3"});
    auto result = std::async(std::launch::async, call);
    EXPECT_EQ(cluster.process().Wait(), 128 + SIGKILL);
    cluster.Start();
    EXPECT_FALSE(result.get().ok());
  };
  die_during([&] { return Mixed().CreateIn(bank); });
  EXPECT_ERROR(bank.OpenTable("w"), kNotFound, "'w'");

  ASSERT_OK_AND_ASSIGN(const SparseVariable w, Mixed().CreateIn(bank));
  die_during([&] { return bank.Prune(w, KeepShare{0.5}); });
  const Floats ones(w.nnz(), 1);
  ASSERT_OK(w.Push(PatternValues{ones}));
  EXPECT_TRUE(ValuesOf(w) == Floats(w.nnz(), -1));
}

// Two servers, and 'w': [[1, 0, 2], [0, 0, 0], [0, 3, 0]].
class SparseWire : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(Create(kMatrix)); }

  absl::StatusOr<v1::CreateTableResponse> Create(const std::string& text) const {
    return plain_.Call<v1::CreateTableResponse>("CreateSparse",
                                                Parse<v1::CreateSparseRequest>(text));
  }
  absl::Status Write(const std::string& method, const std::string& slices,
                     const std::string& id = "") const {
    const auto request = Parse<v1::PushRequest>("tables {table: 'w' " + slices + "} " + id);
    return plain_.Call<v1::WriteResponse>(method, request).status();
  }
  // As "ROW,COLUMN:VALUE".
  std::vector<std::string> Entries(const std::string& ids = "") const {
    const auto request = Parse<v1::ReadEntriesRequest>("rows {table: 'w' " + ids + "}");
    const auto replies = plain_.Stream<v1::Entries>("ReadEntries", request);
    std::vector<std::string> found;
    for (const v1::Entries& entries : replies.value()) {
      for (int k = 0; k < entries.values_size(); ++k) {
        found.push_back(
            absl::StrFormat("%d,%d:%g", entries.rows(k), entries.columns(k), entries.values(k)));
      }
    }
    if (ids.empty()) std::ranges::sort(found);
    return found;
  }

  static constexpr char kMatrix[] =
      "spec {name: 'w' rows: 3 dim: 3 optimizer {sgd {lr: 1}}}"
      "entries {rows: [2, 0, 0, 2] columns: [1, 2, 0, 1] values: [1, 2, 1, 2]}";
  Cluster cluster_{2, {"--shards", "3", "--memory", "128MiB"}};
  PlainClient plain_{cluster_.address(1)};
};

TEST_F(SparseWire, CreatesReadsWritesAndPrunes) {
  EXPECT_THAT(Entries(), ElementsAre("0,0:1", "0,2:2", "2,1:3"));
  EXPECT_THAT(Entries("ids: [2, 1, 0, 2]"), ElementsAre("2,1:3", "0,0:1", "0,2:2", "2,1:3"));
  const std::string id = "write_id {client: 'c' sequence: 1}";
  for (int attempt = 0; attempt < 2; ++attempt) {
    ASSERT_OK(Write("Push", "indices: [0, 1] columns: [2, 1] values: [10, 10]", id));
  }
  EXPECT_ERROR(Write("Push", "indices: [0, 1] columns: [0, 1] values: [10, 10]", id),
               kInvalidArgument, "another write");
  ASSERT_OK(Write("Push", "indices: 2 values: [9, -1, 9]"));
  ASSERT_OK(Write("Assign", "indices: 0 columns: 0 values: 0.5"));
  EXPECT_ERROR(Write("Assign", "indices: 0 columns: 1 values: 5"), kInvalidArgument, "'w'",
               "outside the pattern", "not applied");
  const auto lookup = Parse<v1::LookupRequest>("tables {table: 'w' ids: [0, 2]}");
  EXPECT_THAT(plain_.Call<v1::LookupResponse>("Lookup", lookup)->tables(0).values(),
              ElementsAre(0.5, 0, -8, 0, 4, 0));
  ASSERT_OK_AND_ASSIGN(const auto again, Create(kMatrix));
  EXPECT_TRUE(again.existed());
  EXPECT_EQ(again.table().spec().pattern().nnz(), 3);
  EXPECT_EQ(again.table().spec().pattern().fingerprint(),
            0x09fc1b8eceb09480U);  // By docs/internals/hashes.md.

  auto prune = Parse<v1::PruneRequest>("table: 'w'");
  EXPECT_ERROR(plain_.Call<v1::PruneResponse>("Prune", prune), kInvalidArgument, "keep_share");
  prune.set_keep_count(2);
  prune.set_generation(again.table().generation());
  EXPECT_EQ(plain_.Call<v1::PruneResponse>("Prune", prune)->table().step(), 2);
  EXPECT_ERROR(plain_.Call<v1::PruneResponse>("Prune", prune), kNotFound, "prune");
  EXPECT_THAT(Entries(), ElementsAre("0,2:-8", "2,1:4"));
}

TEST_F(SparseWire, RefusesWhatIsForTheOtherKindOfTable) {
  const auto create = [&](const std::string& spec) {
    return plain_.Call<v1::CreateTableResponse>("CreateTable", Parse<v1::CreateTableRequest>(spec));
  };
  EXPECT_ERROR(create("spec {name: 'x' rows: 1 dim: 1 pattern {nnz: 1}}"), kInvalidArgument,
               "from its entries");
  EXPECT_ERROR(Create("spec {name: 'x' dim: 1}"), kInvalidArgument, "number of rows");
  EXPECT_ERROR(
      plain_.Stream<v1::ScanRowsResponse>("ScanRows", Parse<v1::ScanRowsRequest>("table: 'w'")),
      kInvalidArgument, "sparse variable");
  ASSERT_OK(create("spec {name: 'w' rows: 3 dim: 3} reset: true"));
  EXPECT_ERROR(Write("Push", "indices: 0 columns: 0 values: 1"), kInvalidArgument, "dense");
  EXPECT_ERROR(
      plain_.Stream<v1::Entries>("ReadEntries", Parse<v1::ReadEntriesRequest>("rows {table: 'w'}")),
      kInvalidArgument, "dense");
}

TEST_F(SparseWire, WeighsAFewCoordinatesByTheRowsThatTheyName) {
  const Bank bank = cluster_.Connect();
  ASSERT_OK(bank.DropTable("w"));
  ASSERT_OK(Staircase(std::vector(5, 220'000)).CreateIn(bank));
  EXPECT_ERROR(
      Write("Push", "indices: [0, 1, 2, 3, 4] columns: [0, 0, 0, 0, 0] values: [1, 1, 1, 1, 1]"),
      kResourceExhausted, "too large");
  ASSERT_OK(Write("Push", "indices: 4 columns: 7 values: 1"));
  EXPECT_EQ(Entries("ids: 4").at(7), "4,7:-1");
}

// One shard, which has 'w': rows of 2 and 2037 entries. One less would fill a chunk exactly.
class SparseShard : public testing::Test {
 protected:
  template <typename... Tensors>
  static std::string Payload(const Tensors&... tensors) {
    return (std::string(reinterpret_cast<const char*>(tensors.data()),
                        tensors.size() * sizeof(tensors[0])) +
            ...);
  }
  template <typename Request>
  Request For(const std::string& text) const {
    auto request = Parse<Request>(text);
    request.set_cluster_id(bank_.shard_map().cluster_id);
    return request;
  }
  absl::Status Write(const std::string& kind, const std::string& payload,
                     const char* method = wire::kWriteSparseRows) const {
    auto request = For<v1::WritePartsRequest>(
        "kind: WRITE_KIND_" + kind +
        " stamp {client: 1 sequence: 1 part_counts: 1} tables {step: 1} parts {segments {count: "
        "1}}");
    request.set_payload(payload);
    state_.table->FillRef(*request.mutable_tables(0)->mutable_table());
    RB_ASSIGN_OR_RETURN(const auto reply, plain_.Call<v1::WritePartsResponse>(method, request));
    return {static_cast<absl::StatusCode>(reply.parts(0).code()), reply.parts(0).message()};
  }

  using Lengths = std::vector<uint32_t>;
  Cluster cluster_{1, {"--shards", "1"}};
  PlainClient plain_{cluster_.address()};
  Bank bank_ = cluster_.Connect();
  SparseVariable w_ = Staircase({2, 2037}).CreateIn(bank_).value();
  const client::TableState& state_ = client::Access::StateOf(w_);
  const net::CallContext context_ = {absl::Seconds(60)};
};

TEST_F(SparseShard, ChecksEveryPartAgain) {
  EXPECT_ERROR(Write("PUSH", Payload(Ids{0}, Lengths{1}, Floats{1})), kInvalidArgument,
               "row 0 has 2 entries");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{1}, Lengths{2036}, Floats(2036, 1))), kInvalidArgument,
               "row 1 has 2037 entries");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{0}, Lengths{2}, Floats{1})), kInvalidArgument, "payload");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{0})), kInvalidArgument, "payload");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{0}, Lengths{70'000}, Floats(70'000))), kInvalidArgument,
               "too long");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{2}, Lengths{2}, Floats{1, 1})), kOutOfRange, "id 2");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{0}, Lengths{2}, Floats{1, NAN})), kInvalidArgument,
               "finite");
  EXPECT_ERROR(Write("ASSIGN", Payload(Ids{0}, Lengths{2}, Floats{1, INFINITY})), kInvalidArgument,
               "finite");
  EXPECT_ERROR(Write("DELETE", Payload(Ids{0}, Lengths{2}, Floats{1, 1})), kInvalidArgument,
               "dense tables");
  EXPECT_ERROR(Write("PUSH", Payload(Ids{0}, Floats(2037, 1)), wire::kWriteParts), kInvalidArgument,
               "dense tables");

  auto fill = For<v1::SparseRowsRequest>("parts {segments {count: 1}}");
  state_.table->FillRef(*fill.mutable_table());
  fill.set_payload(Payload(Ids{0}, Lengths{2}, Lengths{1, 1}, Floats{1, 1}));
  EXPECT_ERROR(plain_.Call<v1::FillDraftResponse>(wire::kFillDraft.path, fill), kInvalidArgument,
               "rise");
  fill.set_payload(Payload(Ids{0}, Lengths{2}, Lengths{0, 1}, Floats{1, 1}));
  EXPECT_ERROR(plain_.Call<v1::FillDraftResponse>(wire::kFillDraft.path, fill), kFailedPrecondition,
               "not a draft");
  EXPECT_THAT(ValuesOf(w_), Each(0));
  EXPECT_EQ(w_.Describe()->step, 0);
}

TEST_F(SparseShard, CountsARepeatedFillOnce) {
  client::StagedTables drafts(state_.session->cluster());
  ASSERT_OK_AND_ASSIGN(const auto draft,
                       drafts.Add(w_.spec(), client::Replaces::Anything(), context_));
  auto fill = For<v1::SparseRowsRequest>("parts {segments {count: 1}}");
  draft->FillRef(*fill.mutable_table());
  fill.set_payload(Payload(Ids{0}, Lengths{2}, Lengths{0, 1}, Floats{1, 1}));
  for (int i = 0; i < 2; ++i)
    ASSERT_OK(plain_.Call<v1::FillDraftResponse>(wire::kFillDraft.path, fill));
  ASSERT_OK(drafts.Publish(context_));
  ASSERT_OK_AND_ASSIGN(const SparseVariable half, SparseVariable::From(*bank_.OpenTable("w")));
  EXPECT_EQ(half.Describe()->rows_stored, 1);
  EXPECT_ERROR(half.Pattern(), kDataLoss, "'w'", "pattern");
}

TEST_F(SparseShard, HoldsWritesForAPruneUntilItIsGivenUp) {
  std::optional<client::StagedTables> drafts(state_.session->cluster());
  auto hold = For<v1::PruneShardRequest>("pass: PASS_HOLD");
  state_.table->FillRef(*hold.mutable_table());
  drafts->Add(CountingSpec("w"), client::Replaces::Nothing(), context_)
      .value()
      ->FillRef(*hold.mutable_holder());
  ASSERT_OK(plain_.Call<v1::PruneShardResponse>(wire::kPruneShard.path, hold));

  const Ids rows = {0};
  const Floats ones = {1, 1};
  const auto held = w_.Push(PatternValues{ones, rows}, {}, {.timeout = absl::Milliseconds(500)});
  EXPECT_ERROR(held, kDeadlineExceeded, "'w' is being pruned");
  EXPECT_THAT(w_.Rows(rows)->values, ElementsAre(0, 0));
  drafts.reset();
  // An attempt that the deadline cut off stays with the connection.
  if (OutcomeOf(held.status()) == WriteOutcome::kNotApplied) {
    ASSERT_OK(w_.Push(PatternValues{ones, rows}));
  }
  ASSERT_OK(bank_.Flush());
  EXPECT_THAT(w_.Rows(rows)->values, ElementsAre(-1, -1));
  EXPECT_ERROR(plain_.Call<v1::PruneShardResponse>(wire::kPruneShard.path, hold),
               kFailedPrecondition, "given up");
}

}  // namespace
}  // namespace rowbank::test
