// Rows that travel between a server and a client on its host in shared memory.
#include <sys/socket.h>

#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "net/shared_region.h"
#include "proto/protocol.h"
#include "rowbank/v1/server.pb.h"
#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/cluster_status.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

constexpr int kSharedDim = 256;
constexpr size_t kSharedRows = 4000;

// Pushes and looks up 4 MB, and returns the share of that which went through gRPC.
double ShareOverTcp(const Cluster& cluster, const Table& table) {
  const Ids ids = Range(0, kSharedRows);
  Floats expected = Read(table, ids);
  Floats values(expected.size());
  for (size_t i = 0; i < values.size(); ++i) expected[i] -= values[i] = static_cast<float>(i % 251);
  const v1::ServerStatus before = *AskServer(cluster, 0);
  EXPECT_OK(table.Push({ids, values}));
  EXPECT_TRUE(Read(table, ids) == expected);
  const v1::ServerStatus after = *AskServer(cluster, 0);
  return static_cast<double>(after.bytes_received() + after.bytes_sent() - before.bytes_received() -
                             before.bytes_sent()) /
         static_cast<double>(2 * values.size() * sizeof(float));
}

TEST(SharedMemory, CarriesTheRowsByItselfAndAgainAfterARestart) {
  Cluster cluster(1, {"--shards=2"});
  const Table table = cluster.Connect().CreateTable(CountingSpec("t", kSharedDim)).value();
  EXPECT_LT(ShareOverTcp(cluster, table), 0.05);
  cluster.Kill();
  cluster.Start();
  EXPECT_TRUE(Eventually([&] { return ShareOverTcp(cluster, table) < 0.05; }));
}

TEST(SharedMemory, IsLeftAloneWithTheFlag) {
  const Cluster cluster(1, {"--shards=2", "--no-shared-memory"});
  const Table table = cluster.Connect().CreateTable(CountingSpec("t", kSharedDim)).value();
  EXPECT_GT(ShareOverTcp(cluster, table), 1);
}

TEST(SharedMemory, IsBoundedAndComesBackFromAClientThatIsKilled) {
  const Cluster cluster(1, {"--shards=2", "--memory=512MiB"});
  // It has next to nothing to draw before it connects, and never finishes filling its table.
  Process holder({ProgramPath("rowbank"), "bench", "--server", cluster.address(),
                  "--rows=1000000000", "--ids=1", "--steps=1"});
  ASSERT_TRUE(Eventually([&] { return AskServer(cluster, 0)->shared_memory_bytes() > 0; }))
      << holder.err();
  holder.Signal(SIGSTOP);
  const Table table = cluster.Connect().CreateTable(CountingSpec("t", kSharedDim)).value();
  EXPECT_GT(ShareOverTcp(cluster, table), 1);
  EXPECT_EQ(AskServer(cluster, 0)->shared_memory_bytes(), wire::kRegionBytes);

  holder.Signal(SIGKILL);
  ASSERT_TRUE(Eventually([&] { return AskServer(cluster, 0)->shared_memory_bytes() == 0; }));
  EXPECT_TRUE(Eventually([&] { return ShareOverTcp(cluster, table) < 0.05; }));
}

TEST(SharedMemory, GivesAClientOnlyTheRegionThatItsServerNames) {
  ASSERT_OK_AND_ASSIGN(const auto listener, net::RegionListener::Open());
  ASSERT_OK_AND_ASSIGN(const auto stray, net::SharedRegion::Send(listener.name()));
  ASSERT_OK_AND_ASSIGN(const auto sent, net::SharedRegion::Send(listener.name()));
  ASSERT_OK_AND_ASSIGN(auto received, listener.Receive(sent->id()));
  received->slot(7).back() = 'x';
  EXPECT_EQ(sent->slot(7).back(), 'x');
  EXPECT_TRUE(stray->IsAbandoned());
  EXPECT_FALSE(sent->IsAbandoned());
  received = nullptr;
  EXPECT_TRUE(sent->IsAbandoned());
}

class OwnRegion : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(const auto listener, net::RegionListener::Open());
    v1::ShareMemoryRequest ask;
    ask.set_socket(listener.name());
    ASSERT_OK_AND_ASSIGN(const auto offer,
                         client_.Call<v1::ShareMemoryResponse>(wire::kShareMemory.path, ask));
    ASSERT_OK_AND_ASSIGN(region_, listener.Receive(offer.region()));
    request_ = Parse<v1::WritePartsRequest>(R"(
        kind: WRITE_KIND_ASSIGN
        stamp { client: 1 age_ms: 0 part_counts: 1 }
        tables { table { dim: 256 } }
        parts { segments { count: 1 } }
        payload_slot { bytes: 1032 })");
    request_.set_cluster_id(bank_.shard_map().cluster_id);
    request_.mutable_tables(0)->mutable_table()->set_id(table_.id());
    request_.mutable_tables(0)->mutable_table()->set_generation(table_.generation());
    request_.mutable_payload_slot()->set_region(region_->id());
  }

  absl::StatusOr<v1::WritePartsResponse> Send() {
    request_.mutable_stamp()->set_sequence(request_.stamp().sequence() + 1);
    return client_.Call<v1::WritePartsResponse>(wire::kWriteParts.path, request_);
  }

  const Cluster cluster_{1, {"--shards=1", "--no-sync"}};
  const Bank bank_ = cluster_.Connect();
  const Table table_ = bank_.CreateTable(CountingSpec("t", kSharedDim)).value();
  const PlainClient client_{cluster_.address()};
  std::unique_ptr<net::SharedRegion> region_;
  v1::WritePartsRequest request_;
};

TEST_F(OwnRegion, RefusesASlotOutsideIt) {
  ASSERT_OK(Send());
  v1::SharedSlot& slot = *request_.mutable_payload_slot();
  slot.set_index(wire::kSlotsInRegion);
  EXPECT_ERROR(Send(), kInvalidArgument, "outside");
  slot.set_index(0);
  slot.set_bytes(wire::kSlotBytes + 1);
  EXPECT_ERROR(Send(), kInvalidArgument, "outside");
  slot.set_bytes(1032);
  slot.set_region(slot.region() + 1);
  EXPECT_ERROR(Send(), kUnavailable, "no longer shares");
}

TEST_F(OwnRegion, StoresNothingUncheckedOfBytesThatChangeMeanwhile) {
  const std::jthread scribbler([&](const std::stop_token& stop) {
    auto* const value = reinterpret_cast<volatile float*>(&region_->slot(0)[sizeof(int64_t)]);
    for (bool finite = true; !stop.stop_requested(); finite = !finite) *value = finite ? 1 : NAN;
  });
  std::array<int, 2> outcomes = {};
  ASSERT_TRUE(Eventually([&] {
    for (int i = 0; i < 50; ++i) {
      ++outcomes[Send().value().parts(0).code() == 0 ? 1 : 0];
      EXPECT_FALSE(std::isnan(Read(table_, {0})[0]));
    }
    return outcomes[0] > 50 && outcomes[1] > 50;
  }));
}

}  // namespace
}  // namespace rowbank::test
