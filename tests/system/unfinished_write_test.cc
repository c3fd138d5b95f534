// What becomes of a write that has reached only some shards, when its connection closes or its
// table is frozen.
#include <algorithm>
#include <csignal>
#include <string>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "proto/rpcs.h"
#include "rowbank/transfer.h"
#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

class UnfinishedWrite : public testing::Test {
 protected:
  static constexpr int kDim = 128;

  // Interrupts a push of ones while one server stands still, after the other has applied some.
  void CutPushShort(const Table& table) {
    const Floats ones(ids_.size() * kDim, 1);
    Read(table, Range(0, 100));  // Both servers are connected now.
    cluster_.process(1).Signal(SIGSTOP);
    const auto has_begun = [&] { return Read(table_, {IdOn(0)})[0] != 0; };
    EXPECT_ERROR(table.Push({ids_, ones}, {}, {.interrupted = has_begun}), kCancelled, "push");
    cluster_.process(1).Signal(SIGCONT);
  }

  static int64_t IdOn(int shard) {
    int64_t id = 0;
    while (ShardOf(id, 2) != shard) ++id;
    return id;
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(int server, wire::Rpc<Request, Reply> method, Request request) const {
    request.set_cluster_id(bank_.shard_map().cluster_id);
    return PlainClient(cluster_.address(server)).Call<Reply>(method.path, request);
  }

  std::string Ref() const {
    return absl::StrFormat("{id: %d generation: %d dim: %d}", table_.id(), table_.generation(),
                           kDim);
  }

  // Sends one of the two parts of a push, and claims that the other has applied.
  absl::Status SendBegunPart(int shard, int client) const {
    auto request = Parse<v1::WritePartsRequest>(
        absl::StrFormat("kind: WRITE_KIND_PUSH tables {table %s step: 1} "
                        "stamp {client: %d sequence: 1 part_counts: [1, 1] begun: true} "
                        "parts {shard: %d segments {count: 1}}",
                        Ref(), client, shard));
    const int64_t id = IdOn(shard);
    const Floats ones(kDim, 1);
    request.mutable_payload()->append(reinterpret_cast<const char*>(&id), sizeof(id));
    request.mutable_payload()->append(reinterpret_cast<const char*>(ones.data()),
                                      kDim * sizeof(float));
    RB_ASSIGN_OR_RETURN(const auto reply, Call(shard, wire::kWriteParts, request));
    return {static_cast<absl::StatusCode>(reply.parts(0).code()), reply.parts(0).message()};
  }

  Cluster cluster_{2, {"--shards=2", "--memory=256MiB"}};
  Bank bank_ = cluster_.Connect();
  Table table_ = *bank_.CreateTable(CountingSpec("t", kDim));
  const Ids ids_ = Range(0, 80'000);  // They take more messages than are sent at once.
};

TEST_F(UnfinishedWrite, IsFinishedWhenItsConnectionCloses) {
  CutPushShort(*cluster_.Connect().OpenTable("t"));
  const Floats rows = Read(table_, ids_);
  EXPECT_EQ(std::ranges::count(rows, -1), rows.size());
}

TEST_F(UnfinishedWrite, IsFinishedBeforeItsConnectionExports) {
  const Table table = *cluster_.Connect().OpenTable("t");
  CutPushShort(table);
  const TempDir files;
  ASSERT_OK_AND_ASSIGN(const ExportResult result, ExportTable(table, files / "t.npz"));
  EXPECT_EQ(result.rows, ids_.size());
}

TEST_F(UnfinishedWrite, CannotBeClaimedOnceAFreezeHasReturned) {
  ASSERT_OK(table_.Alter({.frozen = true}));
  EXPECT_ERROR(SendBegunPart(0, /*client=*/9), kFailedPrecondition, "frozen");
  cluster_.Kill(1);
  cluster_.Start(1);
  EXPECT_ERROR(SendBegunPart(1, /*client=*/9), kFailedPrecondition, "frozen");
  EXPECT_EQ(table_.Describe()->rows_stored, 0);
}

TEST_F(UnfinishedWrite, MayFinishUntilAFreezeSettlesEvenIfTheFreezingClientHasGone) {
  ASSERT_OK(SendBegunPart(0, /*client=*/9));
  ASSERT_OK(Call(0, wire::kAlterEntry,
                 Parse<v1::AlterEntryRequest>("alteration {frozen: true} table " + Ref())));
  EXPECT_OK(SendBegunPart(1, /*client=*/9));
  const auto has_settled = [&] {
    return !Call(0, wire::kFindTables, v1::FindTablesRequest())->tables(0).settling();
  };
  ASSERT_TRUE(Eventually(has_settled, absl::Seconds(60)));
  EXPECT_ERROR(SendBegunPart(1, /*client=*/10), kFailedPrecondition, "frozen");
  EXPECT_THAT(Read(table_, {IdOn(0), IdOn(1)}), testing::Each(-1));
}

}  // namespace
}  // namespace rowbank::test
