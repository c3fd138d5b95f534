#include "server/replication/incoming_files.h"

#include <filesystem>

#include "rocksdb/file_system.h"
#include "server/catalog/snapshot_files.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

class StagingTest : public testing::Test {
 protected:
  StagingTest() { std::filesystem::create_directory(store_); }

  absl::Status Receive(uint64_t offset, std::string_view bytes) {
    v1::StageRequest request;
    request.set_file(1);
    request.set_offset(offset);
    return staging_.Receive(request, bytes);
  }
  absl::Status Install(const std::string& name, uint64_t bytes) {
    v1::InstallRequest request;
    request.set_snapshot(7);
    v1::InstallRequest::File& file = *request.add_files();
    file.set_file(1);
    file.set_name(name);
    file.set_bytes(bytes);
    return staging_.InstallSnapshot(request, store_);
  }

  test::TempDir directory_;
  const std::string store_ = directory_ / "store";
  storage::Environment environment_{directory_ / "", 1 << 20, rocksdb::FileSystem::Default(),
                                    false};
  IncomingFiles staging_{environment_, directory_ / "incoming"};
};

TEST_F(StagingTest, TakesARepeatedPieceOnceAndNoFileWithAGap) {
  ASSERT_OK(Receive(0, "abc"));
  ASSERT_OK(Receive(0, "abc"));
  EXPECT_ERROR(Receive(4, "e"), kDataLoss, "missing");
  EXPECT_ERROR(Install("CURRENT", 4), kDataLoss, "whole");
  ASSERT_OK(Receive(3, "d"));
  ASSERT_OK(Install("CURRENT", 4));
  EXPECT_EQ(test::ReadFile(SnapshotPath(store_, 7) + "/CURRENT"), "abcd");
}

TEST_F(StagingTest, RefusesATableFileThatIsDamaged) {
  ASSERT_OK(Receive(0, "abc"));
  EXPECT_ERROR(Install("000001.sst", 3), kDataLoss, "the primary's 000001.sst is damaged");
  EXPECT_TRUE(std::filesystem::is_empty(store_));
}

TEST_F(StagingTest, RefusesANameThatIsAPath) {
  ASSERT_OK(Receive(0, "abc"));
  for (const std::string& name :
       {std::string("../000001.sst"), directory_ / "000001.sst", std::string("MANIFEST-/../../1"),
        std::string(".."), std::string()}) {
    EXPECT_ERROR(Install(name, 3), kInvalidArgument, "no file of a database");
  }
  EXPECT_TRUE(std::filesystem::is_empty(store_));
}

}  // namespace
}  // namespace rowbank::server
