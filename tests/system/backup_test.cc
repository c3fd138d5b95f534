// Backups between real clusters, and every way in which one can be damaged.
#include <sys/stat.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

#include "absl/strings/str_replace.h"
#include "client/ops/backup_format.h"
#include "tests/support/cluster.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> ShardFlags(int shards) {
  return {"--shards", std::to_string(shards), "--memory", "128MiB"};
}

void WriteFile(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

// Steps [first, last) of a run whose gradients are the rows, so that one wrong bit spreads.
void TrainSteps(const std::vector<Table>& tables, int first, int last) {
  for (int step = first; step < last; ++step) {
    std::mt19937_64 random(step);
    Ids ids(4000);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % (1 + random() % 40'000)) - 100;
    for (const Table& table : tables) {
      EXPECT_OK(table.Push({ids, Read(table, ids)}));
      EXPECT_OK(table.Delete(std::span(ids).first(5)));
    }
  }
}

TEST(Backups, ResumeBitForBitOnAnyNumberOfServersAndShards) {
  const TempDir directory;
  const Cluster two(2, ShardFlags(2));
  const Bank bank = two.Connect();
  const std::vector<Table> tables = {
      *bank.CreateTable({.name = "adam", .dim = 67, .optimizer = Adam{.lr = 0.01}}),
      *bank.CreateTable({.name = "decaying", .dim = 1, .optimizer = Adagrad{.lr_decay = 0.1}}),
      *bank.CreateTable(
          {.name = "half", .dim = 5, .optimizer = RowwiseAdam{}, .dtype = Dtype::kBfloat16})};
  TrainSteps(tables, 0, 4);
  ASSERT_OK(bank.CreateSnapshot("s"));
  TrainSteps(tables, 4, 7);
  std::vector<Rows> expected(tables.size());
  std::ranges::transform(tables, expected.begin(), ScanAll);
  const auto expect_same_end = [&](const absl::StatusOr<std::vector<Table>>& resumed) {
    ASSERT_OK(resumed);
    TrainSteps(*resumed, 4, 7);
    for (size_t i = 0; i < tables.size(); ++i) {
      EXPECT_TRUE(ScanAll(resumed->at(i)) == expected[i]) << i;
      EXPECT_EQ(resumed->at(i).Describe()->rows_stored, expected[i].size());
    }
  };

  std::pair<int64_t, int64_t> progress;
  const auto note = [&](int64_t done, int64_t total) { progress = {done, total}; };
  ASSERT_OK_AND_ASSIGN(const BackupInfo info,
                       bank.Backup(directory / "a/b", {.snapshot = "s", .progress = note}));
  EXPECT_EQ(progress, std::pair(info.snapshot.rows_stored, info.snapshot.rows_stored));
  EXPECT_GT(info.bytes, 4 * wire::kPageBytes);
  EXPECT_THAT(VerifyBackup(directory / "a/b"), IsEmpty());
  expect_same_end(bank.RestoreSnapshot("s"));
  for (const auto& [servers, shards] : {std::pair(3, 7), std::pair(1, 1)}) {
    const Cluster other(servers, ShardFlags(shards));
    expect_same_end(other.Connect().RestoreBackup(directory / "a/b"));
  }
}

// A backup of the tables 'a' and 'b', which have changed since.
class Backup : public testing::Test {
 protected:
  void SetUp() override {
    for (const Table& table : {a_, b_}) ASSERT_OK(table.Assign({Ids{1, 2}, Floats{1, 2}}));
    ASSERT_OK(bank_.Backup(path_));
    for (const Table& table : {a_, b_}) ASSERT_OK(table.Assign({Ids{1}, Floats{5}}));
  }

  void TearDown() override {
    for (const Table& table : {a_, b_}) EXPECT_THAT(Read(table, {1, 2}), ElementsAre(5, 2));
    EXPECT_THAT(*bank_.ListSnapshots(), IsEmpty());
  }

  // Gives 'b' these values, under checksums that are right.
  void Forge(const std::vector<wire::Value>& values, const std::string& tail = "") const {
    v1::BackupManifest manifest = *client::ReadManifest(path_);
    fs::remove(rows_);
    std::string page;
    for (const wire::Value& value : values) wire::AppendValue(value, page);
    client::BlockWriter writer = *client::BlockWriter::Create(path_, manifest, 1);
    ASSERT_OK(writer.Append(page + tail));
    ASSERT_OK(writer.Finish(*manifest.mutable_tables(1)));
    WriteFile(manifest_, *client::FormatManifest(manifest));
  }

  absl::Status Restore() const { return bank_.RestoreBackup(path_).status(); }

  const TempDir directory_;
  const std::string path_ = directory_ / "backup";
  const std::string manifest_ = path_ + "/backup.json";
  const std::string rows_ = path_ + "/table-0001.rows";
  const Cluster cluster_{1, ShardFlags(1)};
  const Bank bank_ = cluster_.Connect();
  const Table a_ = *bank_.CreateTable(CountingSpec("a"));
  const Table b_ =
      *bank_.CreateTable({.name = "b", .dim = 1, .rows = 10, .padding_id = 0, .optimizer = Sgd{}});
};

TEST_F(Backup, RestoresOneTableUnderANewName) {
  ASSERT_OK_AND_ASSIGN(const auto tables, bank_.RestoreBackup(path_, {.tables = {{"b", "fork"}}}));
  ASSERT_EQ(tables.size(), 1);
  // A row that was never written follows the seed, not the name.
  EXPECT_THAT(Read(tables[0], {1, 2, 3}), ElementsAre(1, 2, Read(b_, {3})[0]));
  EXPECT_ERROR(bank_.RestoreBackup(path_, {.tables = {{"c"}}}), kNotFound, path_, "'c'");
}

TEST_F(Backup, NamesAnyFlippedBitAndAnyCut) {
  for (const std::string& file : {manifest_, rows_}) {
    const std::string intact = ReadFile(file);
    const auto expect_named = [&](const std::string& bytes, size_t at) {
      WriteFile(file, bytes);
      const std::vector<absl::Status> damage = VerifyBackup(path_);
      ASSERT_EQ(damage.size(), 1) << at;
      EXPECT_THAT(std::string(damage[0].message()), testing::HasSubstr(file)) << at;
      if (at % 32 == 0) {
        EXPECT_ERROR(Restore(), kDataLoss, file, "damaged");
      }
    };
    for (size_t at = 0; at < intact.size(); ++at) {
      std::string flipped = intact;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << (at % 7));
      expect_named(flipped, at);
      expect_named(intact.substr(0, at), at);
    }
    expect_named(intact + '\n', 0);
    WriteFile(file, intact);
  }
  EXPECT_THAT(VerifyBackup(path_), IsEmpty());
}

TEST_F(Backup, NamesAFileThatIsMissingOrAnothers) {
  fs::rename(path_ + "/table-0000.rows", rows_);
  const std::vector<absl::Status> damage = VerifyBackup(path_);
  ASSERT_EQ(damage.size(), 2);
  EXPECT_ERROR(damage[0], kDataLoss, "table-0000.rows is missing", "'a'");
  EXPECT_ERROR(damage[1], kDataLoss, rows_, "checksum");
  EXPECT_ERROR(Restore(), kDataLoss, "table-0000.rows is missing", "nothing was restored");
  fs::remove(manifest_);
  EXPECT_ERROR(Restore(), kDataLoss, "backup.json is missing");
  ASSERT_EQ(mkfifo(manifest_.c_str(), 0600), 0);
  EXPECT_ERROR(Restore(), kDataLoss, "not a plain file");
  EXPECT_ERROR(bank_.RestoreBackup(directory_ / "none"), kNotFound, "none");
}

TEST_F(Backup, OfANewerFormatIsRefused) {
  WriteFile(manifest_, absl::StrReplaceAll(ReadFile(manifest_),
                                           {{"\"format\": 1", "\"format\": 3, \"more\": []"}}));
  EXPECT_ERROR(Restore(), kFailedPrecondition, "format 3", "newer Rowbank");
}

TEST_F(Backup, IsNotTrustedForItsChecksums) {
  const std::string row(20, '\0');
  std::string nan = row;
  const float value = NAN;
  std::memcpy(&nan[16], &value, sizeof(value));
  const std::pair<wire::Value, const char*> faults[] = {
      {{{1, 2, 0}, nan}, "not finite"},
      {{{1, 2, 0}, std::string_view(row).substr(4)}, "wrong size"},
      {{{3, 2, 0}, row}, "wrong kind"},
      {{{1, 2, 1}, row}, "wrong kind"},
      {{{1, 10, 0}, row}, "row 10"},
      {{{1, 1, 0}, row}, "out of order"}};
  for (const auto& [fault, words] : faults) {
    Forge({{{1, 1, 0}, row}, fault});
    EXPECT_ERROR(Restore(), kDataLoss, rows_, words);
  }
  Forge({{{1, 0, 0}, row}, {{1, 1, 0}, row}});
  EXPECT_ERROR(Restore(), kDataLoss, "row 0");
  Forge({{{1, 1, 0}, row}}, std::string(16, '\xff'));
  EXPECT_ERROR(Restore(), kDataLoss, rows_, "whole values");
  Forge({{{1, 1, 0}, row}});
  EXPECT_ERROR(Restore(), kDataLoss, "should have 2 rows", "'b'");
}

TEST_F(Backup, OverwritesNothingButOneThatWasCutShort) {
  EXPECT_ERROR(bank_.Backup(path_), kAlreadyExists, path_, "not empty");
  EXPECT_ERROR(bank_.Backup(manifest_), kFailedPrecondition, manifest_);
  EXPECT_THAT(VerifyBackup(path_), IsEmpty());
  fs::rename(manifest_, manifest_ + ".unfinished");
  EXPECT_ERROR(Restore(), kDataLoss, "unfinished");
  const auto meanwhile = [&](int64_t, int64_t) {
    EXPECT_ERROR(cluster_.Connect().Backup(path_), kAlreadyExists, "being written");
  };
  ASSERT_OK(bank_.Backup(path_, {.tables = {"b"}, .progress = meanwhile}));
  EXPECT_FALSE(fs::exists(rows_));
  EXPECT_THAT(VerifyBackup(path_), IsEmpty());
}

TEST_F(Backup, RemovesOnlyWhatOneThatWasKilledWrote) {
  const std::string killed = directory_ / "killed";
  const std::string whole = directory_ / "whole";
  const auto copy = [&](int64_t done, int64_t) {
    if (done > 0 && !fs::exists(killed)) fs::copy(whole, killed);
  };
  ASSERT_OK(bank_.Backup(whole, {.progress = copy}));
  for (const char* name : {"table-0007.rows", "namespace-notes/todo.txt"}) {
    const fs::path mine = fs::path(killed) / name;
    fs::create_directories(mine.parent_path());
    WriteFile(mine, "mine");
    EXPECT_ERROR(bank_.Backup(killed), kAlreadyExists, "not empty",
                 fs::path(name).begin()->string());
    EXPECT_TRUE(fs::exists(killed + "/table-0000.rows"));
    ASSERT_TRUE(fs::remove(mine));
  }
  fs::remove(killed + "/namespace-notes");
  ASSERT_OK(bank_.Backup(killed));
  EXPECT_THAT(VerifyBackup(killed), IsEmpty());
}

TEST_F(Backup, ThatFailsKeepsWhatOthersHavePutThere) {
  const std::string mine = directory_ / "new/namespace-notes";
  const auto write = [&](int64_t, int64_t) { WriteFile(mine, "mine"); };
  EXPECT_ERROR(bank_.Backup(directory_ / "new", {.progress = write},
                            {.interrupted = [&] { return fs::exists(mine); }}),
               kCancelled);
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(directory_ / "new"), {}),
              ElementsAre(mine));
}

TEST_F(Backup, ThatFailsLeavesNothing) {
  int64_t rows = 0;
  EXPECT_ERROR(
      bank_.Backup(directory_ / "new", {.progress = [&](int64_t done, int64_t) { rows = done; }},
                   {.interrupted = [&] { return rows > 0; }}),
      kCancelled);
  EXPECT_ERROR(bank_.Backup(directory_ / "new", {.tables = {"c"}}), kNotFound, "'c'");
  EXPECT_FALSE(fs::exists(directory_ / "new"));
}

}  // namespace
}  // namespace rowbank::test
