#include "server/replication/catch_up_log.h"

#include <memory>
#include <string>

#include "proto/replication_protocol.h"
#include "rocksdb/file_system.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::server {
namespace {

class SmallDisk : public rocksdb::FileSystemWrapper {
 public:
  SmallDisk() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}
  const char* Name() const override { return "SmallDisk"; }
  rocksdb::IOStatus GetFreeSpace(const std::string& /*path*/, const rocksdb::IOOptions& /*options*/,
                                 uint64_t* bytes, rocksdb::IODebugContext* /*debug*/) override {
    *bytes = free;
    return rocksdb::IOStatus::OK();
  }

  uint64_t free = uint64_t{1} << 40;
};

class CatchUpLogTest : public testing::Test {
 protected:
  void SetUp() override {
    const storage::StoreOptions options = {.directory = directory_ / "store", .identity = 1};
    ASSERT_OK(storage::Store::Create(environment_, options));
    ASSERT_OK_AND_ASSIGN(store_, storage::Store::Open(environment_, options));
    ASSERT_OK_AND_ASSIGN(catch_up_log_, CatchUpLog::Create(environment_, directory_ / "spool", {}));
  }

  // A record of about so many kibibytes.
  void Add(int kib) {
    storage::Batch batch;
    for (int id = 0; id < kib; ++id) batch.Put({.table = 1, .id = id}, std::string(1000, 'x'));
    ASSERT_OK(store_->Write(batch));
    catch_up_log_->Add({batch.record(), batch.record_bytes()});
  }

  test::TempDir directory_;
  const std::shared_ptr<SmallDisk> disk_ = std::make_shared<SmallDisk>();
  storage::Environment environment_{directory_.path(), 1 << 20, disk_};
  std::shared_ptr<storage::Store> store_;
  std::unique_ptr<CatchUpLog> catch_up_log_;
};

TEST_F(CatchUpLogTest, GivesAsManyRecordsAsFitAMessageAndALongOneAlone) {
  for (const int kib : {900, 900, 900, 3000, 1}) Add(kib);
  uint64_t after = 0;
  for (const uint64_t last : {2, 3, 4, 5, 5}) {
    ASSERT_OK_AND_ASSIGN(const LogRecords records, catch_up_log_->Take());
    EXPECT_EQ(records.after.position, std::exchange(after, last));
    EXPECT_EQ(records.last.position, last);
    EXPECT_EQ(records.bytes > wire::kMaxShippedBytes, last == 4);
  }
  EXPECT_EQ(catch_up_log_->backlog(), 0);
}

TEST_F(CatchUpLogTest, GivesUpWhileTheStoreStillHasRoom) {
  disk_->free = 200 << 20;
  environment_.reserve().Refresh();
  Add(1000);
  EXPECT_OK(catch_up_log_->error()) << "a small disk must be able to send a shard";
  for (int i = 0; i < 3; ++i) Add(10'000);
  EXPECT_ERROR(catch_up_log_->error(), kResourceExhausted, "too full");
  EXPECT_ERROR(catch_up_log_->Take(), kResourceExhausted, "too full");
}

}  // namespace
}  // namespace rowbank::server
