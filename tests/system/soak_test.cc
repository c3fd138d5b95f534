// A server's memory, files and disk over a long run.
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tests/support/cluster.h"
#include "tests/support/knobs.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

namespace fs = std::filesystem;

constexpr int kSoakDim = 64;
constexpr int64_t kSoakMiB = 1 << 20;

// Of the files that `counts`. Hard links count once. Files may come and go meanwhile.
template <typename Predicate>
int64_t BytesOnDisk(const std::string& directory, Predicate counts) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    std::set<ino_t> seen;
    int64_t bytes = 0;
    std::error_code error;
    for (fs::recursive_directory_iterator file(directory, error), end; !error && file != end;
         file.increment(error)) {
      struct stat status = {};
      if (!counts(file->path()) || stat(file->path().c_str(), &status) != 0) continue;
      if (seen.insert(status.st_ino).second) bytes += status.st_blocks * 512;
    }
    if (!error) return bytes;
  }
  ADD_FAILURE() << "cannot list " << directory;
  return 0;
}

int64_t CountEntries(const std::string& directory) {
  return std::distance(fs::directory_iterator(directory), {});
}

struct Gauge {
  const char* name;
  int64_t slack;  // By how much it may rise, besides a tenth.
  std::vector<int64_t> samples = {};

  int64_t MedianOfQuarter(size_t quarter) const {
    const auto size = static_cast<ptrdiff_t>(samples.size() / 4);
    const auto first = samples.begin() + static_cast<ptrdiff_t>(quarter) * size;
    std::vector<int64_t> sorted(first, first + size);
    std::ranges::sort(sorted);
    return sorted[sorted.size() / 2];
  }
};

// Its table is larger than the server's cache.
class Soak : public testing::Test {
 protected:
  static constexpr int64_t kRows = 400'000;

  // A trainer that comes back as a new client every few steps.
  void Train(uint64_t seed) {
    std::mt19937_64 random(seed);
    Ids ids(2000);
    const Floats ones(ids.size() * kSoakDim, 1);
    while (!stop_) {
      ASSERT_OK_AND_ASSIGN(const Table table, cluster_.Connect().OpenTable("t"));
      for (int step = 0; step < 10 && !stop_; ++step, ++steps_) {
        std::ranges::generate(ids,
                              [&] { return static_cast<int64_t>(1 + random() % (kRows - 1)); });
        ids[0] = 0;
        Read(table, ids);
        ASSERT_OK(table.Push({ids, ones}));
        absl::SleepFor(absl::Milliseconds(100));
      }
    }
  }

  // What an operator and other jobs do meanwhile. The next round replaces all that it leaves.
  void Meddle() {
    const Bank bank = cluster_.Connect();
    const Ids ids = Range(0, 5000);
    const Floats ones(ids.size() * kSoakDim, 1);
    for (; !stop_; ++rounds_) {
      ASSERT_OK_AND_ASSIGN(const Table side,
                           bank.CreateTable(CountingSpec("side", kSoakDim), {.reset = true}));
      ASSERT_OK(side.Push({ids, ones}));
      ASSERT_OK(bank.CreateSnapshot("s", {.replace = true}));
      ASSERT_OK_AND_ASSIGN(const auto forks, bank.RestoreSnapshot("s", {{{"side", "fork"}}}));
      EXPECT_EQ(ScanAll(forks[0]).size(), ids.size());
      // The snapshot that would undo the restore is otherwise kept for a day.
      ASSERT_OK_AND_ASSIGN(const auto snapshots, bank.ListSnapshots());
      for (const SnapshotInfo& snapshot : snapshots) {
        if (snapshot.name.starts_with("undo-")) {
          ASSERT_OK(bank.DeleteSnapshot(snapshot.name));
        }
      }
      for (int i = 0; i < 50 && !stop_; ++i) absl::SleepFor(absl::Milliseconds(100));
    }
  }

  int64_t TableFileBytes() {
    return BytesOnDisk(cluster_.data(), [](const fs::path& p) { return p.extension() == ".sst"; });
  }

  Cluster cluster_{1, {"--memory", "128MiB", "--shards", "4", "--log-size", "32MiB"}};
  std::atomic<bool> stop_ = false;
  std::atomic<int64_t> steps_ = 0;
  std::atomic<int64_t> rounds_ = 0;
};

TEST_F(Soak, KeepsMemoryFilesAndDiskFlatAndADropGivesItsSpaceBack) {
  const int64_t seconds = Knob("SOAK_SECONDS", 12);
  const Bank bank = cluster_.Connect();
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t", kSoakDim)));
  ASSERT_OK(table.Assign({Range(0, kRows), Floats(kRows * kSoakDim)}));

  // A short run ends before the first compactions, and would not see the disk level off.
  Gauge memory = {"resident MiB", 16};
  Gauge files = {"open files", seconds < 300 ? 60 : 8};
  Gauge threads = {"threads", 24};
  Gauge disk = {"MiB on disk", seconds < 300 ? 150 : 0};
  {
    const std::jthread first([this] { Train(1); });
    const std::jthread second([this] { Train(2); });
    const std::jthread meddler([this] { Meddle(); });
    const std::string process = absl::StrFormat("/proc/%d/", cluster_.process().pid());
    for (int i = 0; i < 240 && !HasFailure(); ++i) {
      absl::SleepFor(absl::Seconds(seconds) / 240);
      memory.samples.push_back(static_cast<int64_t>(cluster_.process().Memory()) / kSoakMiB);
      files.samples.push_back(CountEntries(process + "fd"));
      threads.samples.push_back(CountEntries(process + "task"));
      disk.samples.push_back(BytesOnDisk(cluster_.data(), [](auto&) { return true; }) / kSoakMiB);
    }
    stop_ = true;
  }
  ASSERT_FALSE(HasFailure());
  EXPECT_THAT(Read(table, {0}), testing::Each(-static_cast<float>(steps_)));
  std::cout << steps_ << " steps and " << rounds_ << " snapshots. The median of each quarter:\n";
  for (const Gauge& gauge : {memory, files, threads, disk}) {
    const int64_t warm = gauge.MedianOfQuarter(1);
    std::cout << absl::StrFormat("%14s %6d %6d %6d %6d\n", gauge.name, gauge.MedianOfQuarter(0),
                                 warm, gauge.MedianOfQuarter(2), gauge.MedianOfQuarter(3));
    EXPECT_LE(gauge.MedianOfQuarter(3), warm + warm / 10 + gauge.slack) << gauge.name;
  }

  const int64_t before = TableFileBytes();
  EXPECT_GT(before, 100 * kSoakMiB);
  ASSERT_OK(bank.DeleteSnapshot("s"));
  ASSERT_OK(bank.DropTable("t"));
  for (int i = 0; i < 600 && TableFileBytes() > 8 * kSoakMiB; ++i) {
    absl::SleepFor(absl::Milliseconds(100));
  }
  std::cout << "table files: " << before / kSoakMiB << " MiB, and after the drop "
            << TableFileBytes() / kSoakMiB << " MiB\n";
  EXPECT_LE(TableFileBytes(), 8 * kSoakMiB);
}

}  // namespace
}  // namespace rowbank::test
