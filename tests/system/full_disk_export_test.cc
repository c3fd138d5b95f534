// A full disk takes no snapshot, so an export reads the live table. Other servers still take
// writes.
#include <filesystem>
#include <string>

#include "core/ids.h"
#include "rowbank/transfer.h"
#include "tests/support/cluster_status.h"
#include "tests/support/eventually.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

class ExportFromAFullDisk : public testing::Test {
 protected:
  static constexpr int kRows = 20'000;

  void SetUp() override {
    ASSERT_OK(table_.Push({ids_, Floats(kRows, -1)}));
    cluster_.Inject(1, DiskFault::kKeepFull);
    ASSERT_TRUE(Eventually([&] { return HasTrouble(cluster_, 1, "disk_full"); }));
  }

  Cluster cluster_{
      std::vector<Host>(2), {"--shards=2", "--memory=128MiB"}, Cluster::Disks::kFaulty};
  const Table table_ = *cluster_.Connect().CreateTable(CountingSpec("t"));
  const Ids ids_ = Range(0, kRows);
  TempDir folder_;
  const std::string path_ = folder_ / "t.npz";
};

TEST_F(ExportFromAFullDisk, SucceedsBesideAWriteThatTheDiskHasStopped) {
  ASSERT_OK_AND_ASSIGN(const Table writers, cluster_.Connect().OpenTable("t"));
  EXPECT_ERROR(writers.Push({ids_, Floats(kRows, -1)}), kResourceExhausted, "full");
  ASSERT_OK_AND_ASSIGN(const ExportResult exported, ExportTable(table_, path_));
  EXPECT_EQ(exported.rows, kRows);
}

// It changes neither the table's step nor its number of rows.
TEST_F(ExportFromAFullDisk, FailsIfARowIsAssignedMeanwhile) {
  ASSERT_OK_AND_ASSIGN(const Table writers, cluster_.Connect().OpenTable("t"));
  int64_t id = 0;
  while (ShardOf(id, 2) != 0) ++id;
  const auto assign = [&](int64_t, int64_t) { EXPECT_OK(writers.Assign({Ids{id}, Floats{7}})); };
  EXPECT_ERROR(ExportTable(table_, path_, {.progress = assign}), kResourceExhausted,
               "written to meanwhile", "full");
  EXPECT_FALSE(std::filesystem::exists(path_));
}

}  // namespace
}  // namespace rowbank::test
