// Prefetching, on a server in this process whose disk can be watched.
#include <climits>
#include <memory>
#include <numeric>

#include "proto/protocol.h"
#include "rowbank/bank.h"
#include "rowbank/v1/shards.pb.h"
#include "server/server.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/tables.h"
#include "tests/support/temp_dir.h"
#include "tests/support/watched_fs.h"

namespace rowbank::test {
namespace {

// Table 't' has 24 MiB of ones on the disk: three times the block cache, and half the row cache.
class Prefetch : public testing::Test {
 protected:
  static constexpr int kDim = 1024;
  static constexpr size_t kRows = 6 << 10;
  static constexpr size_t kBytes = kRows * kDim * sizeof(float);

  void SetUp() override {
    std::iota(ids_.begin(), ids_.end(), 0);
    Start();
    const Floats ones(kRows * kDim, 1);
    ASSERT_OK(table_->Assign({ids_, ones}));
    // A server loads all of its rows at the start, unless they are far more than its cache holds.
    for (int i = 0; i < 7; ++i) {
      const Table ballast = *bank_->CreateTable(CountingSpec(std::to_string(i), kDim));
      ASSERT_OK(ballast.Assign({ids_, ones}));
    }
    ASSERT_OK(server_->Stop());
    Start();
  }
  void TearDown() override { fs_->Release(); }

  void Start() {
    server_ = nullptr;
    ASSERT_OK_AND_ASSIGN(server_, server::Server::Start({.listen = "127.0.0.1:0",
                                                         .data = directory_ / "data",
                                                         .memory = 128 << 20,
                                                         .shards = 2,
                                                         .file_system = fs_}));
    ASSERT_OK(server_->Join());
    ASSERT_OK_AND_ASSIGN(bank_, Bank::Connect(server_->address(), {.timeout = absl::Seconds(20)}));
    TableSpec spec = CountingSpec("t", kDim);
    spec.rows = kRows;
    ASSERT_OK_AND_ASSIGN(table_, bank_->CreateTable(spec));
    read_at_start_ = fs_->bytes_read();
  }

  // Some blocks are read twice, so the count alone does not tell that the reads have ended.
  bool TableIsRead() const {
    return Eventually([&] {
      const uint64_t read = fs_->bytes_read();
      if (read - read_at_start_ < kBytes) return false;
      absl::SleepFor(absl::Seconds(1));
      return fs_->bytes_read() == read;
    });
  }

  uint64_t BytesReadByALookup() const {
    const uint64_t before = fs_->bytes_read();
    EXPECT_TRUE(Read(*table_, ids_) == Floats(kRows * kDim, 1));
    return fs_->bytes_read() - before;
  }

  const TempDir directory_;
  const std::shared_ptr<WatchedFs> fs_ = std::make_shared<WatchedFs>();
  std::unique_ptr<server::Server> server_;
  std::optional<Bank> bank_;
  std::optional<Table> table_;
  Ids ids_ = Ids(kRows);
  uint64_t read_at_start_ = 0;
};

TEST_F(Prefetch, SparesTheLookupItsDiskReads) {
  EXPECT_GE(BytesReadByALookup(), kBytes);
  Start();
  ASSERT_OK(table_->Prefetch(Ids(ids_)));
  ASSERT_TRUE(TableIsRead());
  EXPECT_LT(BytesReadByALookup(), kBytes / 10);
  EXPECT_EQ(table_->Describe()->step, 0);
}

TEST_F(Prefetch, ServesAPlainClient) {
  const PlainClient plain(server_->address());
  auto request = Parse<v1::PrefetchRequest>("tables {table: 't'}");
  request.mutable_tables(0)->mutable_ids()->Assign(ids_.begin(), ids_.end());
  fs_->Hold(INT_MAX);
  ASSERT_OK(plain.Call<v1::PrefetchResponse>("Prefetch", request));
  fs_->Release();
  ASSERT_TRUE(TableIsRead());
  EXPECT_LT(BytesReadByALookup(), kBytes / 10);

  const auto call = [&](const std::string& text) {
    return plain.Call<v1::PrefetchResponse>("Prefetch", Parse<v1::PrefetchRequest>(text));
  };
  EXPECT_OK(call(""));
  EXPECT_ERROR(call("tables {table: 't' ids: -1}"), kOutOfRange, "'t'", "-1");
  ASSERT_OK(bank_->DropTable("t"));
  EXPECT_ERROR(call("tables {table: 't' ids: 1}"), kNotFound, "'t'");
}

TEST_F(Prefetch, HoldsUpNoLookupAndNoPushWhileItWaitsForTheDisk) {
  const Ids batch(ids_.begin(), ids_.begin() + 32);
  const Floats gradient(batch.size() * kDim, 1);
  ASSERT_OK(table_->Push({batch, gradient}));
  fs_->Hold(INT_MAX);
  for (int i = 0; i < 100; ++i) ASSERT_OK(table_->Prefetch(ids_));
  ASSERT_TRUE(Eventually([&] { return fs_->held() >= 2; }));
  ASSERT_OK(table_->Push({batch, gradient}));
  EXPECT_TRUE(Read(*table_, batch) == Floats(gradient.size(), -1));
  EXPECT_GE(fs_->held(), 2);
}

TEST_F(Prefetch, RefusesAMalformedPart) {
  const auto call = [&](const std::string& text) {
    auto request = Parse<v1::ReadPartsRequest>(text);
    request.set_cluster_id(bank_->shard_map().cluster_id);
    request.set_payload(std::string(8, '\0'));  // Id 0, which lies in shard 1.
    v1::TableRef& ref = *request.add_tables();
    ref.set_id(table_->id());
    ref.set_generation(table_->generation());
    ref.set_dim(kDim);
    return PlainClient(server_->address())
        .Call<v1::PrefetchResponse>(wire::kPrefetchParts.path, request);
  };
  EXPECT_OK(call("parts {shard: 1 segments {count: 1}}"));
  EXPECT_ERROR(call("parts {shard: 0 segments {count: 1}}"), kInvalidArgument, "shard 0");
  EXPECT_ERROR(call("parts {shard: 2 segments {count: 1}}"), kInvalidArgument, "shard 2");
  EXPECT_ERROR(call("parts {shard: 1 segments {count: 4000000000}}"), kInvalidArgument,
               "malformed");
  EXPECT_ERROR(call("parts {shard: 1 segments {table: 1 count: 1}}"), kInvalidArgument,
               "malformed");
  EXPECT_ERROR(call("parts {shard: 1}"), kInvalidArgument, "malformed");
}

}  // namespace
}  // namespace rowbank::test
