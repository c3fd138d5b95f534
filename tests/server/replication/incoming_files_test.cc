#include "server/replication/incoming_files.h"

#include <filesystem>
#include <map>
#include <string>

#include "server/catalog/snapshot_files.h"
#include "server/node/manifest.h"
#include "tests/storage/store_rig.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

class StagingTest : public testing::Test {
 protected:
  using Files = std::map<std::string, std::string>;

  StagingTest() { std::filesystem::create_directory(store_); }

  // The files of a snapshot, by name.
  Files Cut() {
    const std::string path = SnapshotPath(primary_.store(), 7);
    EXPECT_OK(primary_.Put(0, 10, "row"));
    EXPECT_OK(primary_.store().checkpointer().Cut(path));
    EXPECT_OK(primary_.store().checkpointer().FinishCut(path));
    Files files;
    for (const auto& file : std::filesystem::directory_iterator(path)) {
      const std::string name = file.path().filename();
      if (IsDatabaseFile(name)) files[name] = test::ReadFile(file.path());
    }
    return files;
  }

  absl::Status Receive(uint64_t file, uint64_t offset, std::string_view bytes) {
    v1::StageRequest request;
    request.set_file(file);
    request.set_offset(offset);
    return staging_.Receive(request, bytes);
  }
  // Receives each file under its position, except for the last `withheld` bytes of the first.
  v1::InstallRequest ReceiveAll(const Files& files, size_t withheld = 0) {
    staging_.Clear();
    v1::InstallRequest request;
    request.set_snapshot(7);
    for (const auto& [name, bytes] : files) {
      const int number = request.files_size();
      EXPECT_OK(Receive(number, 0, bytes.substr(0, bytes.size() - (number == 0 ? withheld : 0))));
      v1::InstallRequest::File& file = *request.add_files();
      file.set_file(number);
      file.set_name(name);
      file.set_bytes(bytes.size());
    }
    return request;
  }
  absl::Status Install(const v1::InstallRequest& request) {
    return staging_.InstallSnapshot(request, store_, identity_);
  }

  storage::Rig primary_;
  const uint64_t identity_ = primary_.store().identity();
  test::TempDir directory_;
  const std::string store_ = directory_ / "store";
  storage::Environment environment_{directory_ / "", 1 << 20, rocksdb::FileSystem::Default(),
                                    false};
  IncomingFiles staging_{environment_, directory_ / "incoming"};
};

TEST_F(StagingTest, TakesARepeatedPieceOnceAndNoFileWithAGap) {
  const Files files = Cut();
  const auto& [name, bytes] = *files.begin();
  const size_t last = bytes.size() - 1;
  const v1::InstallRequest request = ReceiveAll(files, /*withheld=*/1);
  ASSERT_OK(Receive(0, 0, bytes.substr(0, last)));
  EXPECT_ERROR(Receive(0, last + 1, "e"), kDataLoss, "missing");
  EXPECT_ERROR(Install(request), kDataLoss, "whole");
  ASSERT_OK(Receive(0, last, bytes.substr(last)));
  ASSERT_OK(Install(request));
  EXPECT_EQ(test::ReadFile(SnapshotPath(store_, 7) + "/" + name), bytes);
}

TEST_F(StagingTest, RefusesATableFileThatIsDamaged) {
  EXPECT_ERROR(Install(ReceiveAll({{"000001.sst", "abc"}})), kDataLoss,
               "the primary's snapshot 0000000000000007 is damaged: 000001.sst");
  EXPECT_TRUE(std::filesystem::is_empty(store_));
}

TEST_F(StagingTest, RefusesASnapshotOrADatabaseThatLacksAFile) {
  const Files whole = Cut();
  for (const auto& [name, bytes] : whole) {
    if (name.starts_with("OPTIONS-")) continue;  // Nothing reads it.
    SCOPED_TRACE(name);
    Files files = whole;
    files.erase(name);
    v1::InstallRequest request = ReceiveAll(files);
    EXPECT_ERROR(Install(request), kDataLoss, "the primary's snapshot");
    request.clear_snapshot();
    EXPECT_ERROR(staging_.InstallStore(request, store_, identity_), kDataLoss,
                 "the primary's database");
    EXPECT_TRUE(std::filesystem::is_empty(store_));
  }
}

TEST_F(StagingTest, RefusesANameThatIsAPath) {
  for (const std::string& name :
       {std::string("../000001.sst"), directory_ / "000001.sst", std::string("MANIFEST-/../../1"),
        std::string(".."), std::string()}) {
    EXPECT_ERROR(Install(ReceiveAll({{name, "abc"}})), kInvalidArgument, "no file of a database");
  }
  EXPECT_TRUE(std::filesystem::is_empty(store_));
}

}  // namespace
}  // namespace rowbank::server
