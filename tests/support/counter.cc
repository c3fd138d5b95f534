#include "tests/support/counter.h"

#include <algorithm>
#include <optional>

#include "absl/time/clock.h"
#include "core/ids.h"
#include "tests/support/full_disks.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"

namespace rowbank::test {

Counter::Counter(const Cluster& cluster, int server) {
  const auto open = [](const Bank& bank) {
    return bank.CreateTable(CountingSpec("counter")).value();
  };
  const Bank writer = cluster.Connect(server);
  threads_.emplace_back(&Counter::Write, this, writer, open(writer));
  for (const int reader : {0, 1}) {
    threads_.emplace_back(&Counter::ReadAndCompare, this, open(cluster.Connect(server)), reader);
  }
}

void Counter::Write(const Bank& bank, const Table& table) {
  for (; Going(); absl::SleepFor(absl::Milliseconds(10))) {
    ASSERT_OK(WriteOnceThereIsRoom(bank, [&] {
      return table.Push({Range(0, kRows), Floats(kRows, -1)});
    }));
    ++acknowledged_;
  }
}

void Counter::ReadAndCompare(const Table& table, int reader) {
  Floats seen(kRows);
  for (int64_t id = 0; Going(); id = (id + 1) % kRows, absl::SleepFor(absl::Milliseconds(10))) {
    const float least = std::max(seen[id], static_cast<float>(acknowledged_));
    ASSERT_OK(table.Lookup({&id, 1}, {&seen[id], 1}));
    ASSERT_GE(seen[id], least) << "row " << id << " is stale, or an update was lost";
    ASSERT_LE(seen[id], acknowledged_ + 1) << "an update of row " << id << " was doubled";
    ++reads_[reader];
  }
}

void Counter::ProbeEachServer(const Cluster& cluster) {
  const Bank bank = cluster.Connect();
  const TableInfo info = bank.OpenTable("counter")->Describe().value();
  auto request = Parse<v1::ReadPartsRequest>("tables {dim: 1} parts {segments {count: 1}}");
  request.set_cluster_id(bank.shard_map().cluster_id);
  request.mutable_tables(0)->set_id(info.id);
  request.mutable_tables(0)->set_generation(info.generation);
  const auto shards = static_cast<int>(bank.shard_map().owners.size());
  for (int server = 0; server < cluster.size(); ++server) {
    threads_.emplace_back(&Counter::Probe, this, cluster.address(server), request, shards);
  }
}

void Counter::Probe(const std::string& address, v1::ReadPartsRequest request, int shards) {
  std::optional<PlainClient> client;
  for (int64_t id = 0; Going(); id = (id + 1) % kRows, absl::SleepFor(absl::Milliseconds(20))) {
    // A connection that had failed would wait for seconds before it tried again.
    if (!client || id % 8 == 0) client.emplace(address, absl::Seconds(1));
    request.set_payload(&id, sizeof(id));
    request.mutable_parts(0)->set_shard(ShardOf(id, shards));
    const int64_t least = acknowledged_;
    const auto reply = client->Call<v1::ReadPartsResponse>("/rowbank.v1.Shards/ReadParts", request);
    if (!reply.ok()) continue;
    float value = 0;
    ASSERT_EQ(reply->payload().copy(reinterpret_cast<char*>(&value), sizeof(value)), sizeof(value));
    ASSERT_GE(value, least) << "row " << id << " is stale on " << address;
    ++probes_;
  }
}

bool Counter::AwaitProgress(absl::Duration timeout) const {
  const absl::Time deadline = absl::Now() + timeout;
  for (const std::atomic<int64_t>* count : {&acknowledged_, &reads_[0], &reads_[1]}) {
    // The first may have been under way already.
    for (const int64_t goal = *count + 2; *count < goal; absl::SleepFor(absl::Milliseconds(2))) {
      if (!Going() || absl::Now() > deadline) return false;
    }
  }
  return true;
}

void Counter::Finish() {
  stop_ = true;
  threads_.clear();
}

void Counter::Check(const Bank& bank) const {
  ASSERT_OK_AND_ASSIGN(const Table table, bank.OpenTable("counter"));
  EXPECT_GT(pushes(), 0);
  EXPECT_THAT(Read(table, Range(0, kRows)), testing::Each(pushes()));
}

}  // namespace rowbank::test
