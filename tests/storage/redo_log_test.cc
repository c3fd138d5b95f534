// One test for each kind of damage, and for the ring.
#include "storage/redo_log.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "storage/files.h"
#include "tests/support/fault_fs.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace rowbank::storage {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kIdentity = 42;

class RedoLogTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(tail_, RedoLog::Create(fs_, path_, kIdentity));
    ASSERT_OK(Reopen());
  }

  // Returns the id that each live record wrote.
  absl::StatusOr<std::vector<int64_t>> Reopen(uint64_t identity = kIdentity) {
    log_ = nullptr;
    RB_ASSIGN_OR_RETURN(log_, RedoLog::Open(fs_, path_, identity, tail_, limit_));
    std::vector<int64_t> ids;
    RB_RETURN_IF_ERROR(log_->Replay([&](const Batch& batch, const LogCursor&) {
      ids.push_back(batch.entry(0).id);
      return absl::OkStatus();
    }));
    return ids;
  }

  static Batch BatchOf(int64_t id, size_t bytes) {
    Batch batch;
    batch.Put({.table = 1, .id = id}, std::string(bytes, 'x'));
    return batch;
  }

  absl::StatusOr<LogCursor> TryAppend(int64_t id, size_t bytes = 100, bool urgent = false) {
    Batch batch = BatchOf(id, bytes);
    return log_->Append(batch, urgent);
  }
  LogCursor Append(int64_t id, size_t bytes = 100) { return TryAppend(id, bytes).value(); }

  void Release(const LogCursor& cursor) { log_->Release(tail_ = cursor, absl::Now()); }

  void Overwrite(uint64_t offset, const std::string& bytes) {
    std::fstream(path_, std::ios::in | std::ios::out | std::ios::binary)
            .seekp(static_cast<std::streamoff>(offset))
        << bytes;
  }
  void FlipBit(uint64_t offset) {
    Overwrite(offset, std::string(1, static_cast<char>(test::ReadFile(path_)[offset] ^ 4)));
  }

  test::TempDir directory_;
  test::FaultFs fs_{directory_.path()};
  const std::string path_ = directory_ / "redo";
  uint64_t limit_ = 1 << 20;
  LogCursor tail_;
  std::unique_ptr<RedoLog> log_;
};

TEST_F(RedoLogTest, ReplaysWhatFollowsTheCheckpoint) {
  const LogCursor first = Append(1);
  Append(2);
  Append(3);
  EXPECT_THAT(*Reopen(), ElementsAre(1, 2, 3));
  Release(first);
  Append(4);
  EXPECT_THAT(*Reopen(), ElementsAre(2, 3, 4));
}

TEST_F(RedoLogTest, HasTheDocumentedBytes) {
  Batch batch;
  batch.Put({.table = 3, .kind = Kind::kRow, .id = -2, .chunk = 5}, "abc");
  ASSERT_OK(log_->Append(batch, false));
  const std::string file = test::ReadFile(path_);
  const auto hex = [&](size_t at, size_t size) {
    return absl::BytesToHexString(file.substr(at, size));
  };
  EXPECT_EQ(file.substr(8, 8), "ROWBREDO");
  EXPECT_EQ(hex(16, 16),
            "0200000000000000"
            "2a00000000000000");
  EXPECT_EQ(hex(4096 + 8, 24),
            "4800000001000000"
            "0100000000000000"
            "0000000000000000");
  EXPECT_EQ(hex(4096 + 40, 32),
            "feffffffffffffff"
            "0300000005000000"
            "0300000001010000"
            "6162630000000000");
  const uint64_t checksum = Checksum(file.substr(4096 + 8), kIdentity);
  EXPECT_EQ(file.substr(4096, 8), std::string(reinterpret_cast<const char*>(&checksum), 8));
  EXPECT_EQ(Checksum(""), 0x2d06800538d394c2) << "XXH3's published value";
}

TEST_F(RedoLogTest, DropsATornTail) {
  Append(1);
  ASSERT_OK(log_->Sync());
  std::filesystem::resize_file(path_, Append(2).offset - 1);
  EXPECT_THAT(*Reopen(), ElementsAre(1));
}

TEST_F(RedoLogTest, DropsEverythingAfterAHoleInTheUnsyncedPart) {
  Append(1);
  const LogCursor second = Append(2);
  Append(3);
  FlipBit(second.offset - 10);
  EXPECT_THAT(*Reopen(), ElementsAre(1));
}

TEST_F(RedoLogTest, NamesAFlippedBitAnywhereInTheSyncedPart) {
  const LogCursor first = Append(1, 8);
  const LogCursor second = Append(2, 8);
  ASSERT_OK(log_->Sync());
  for (uint64_t offset = first.offset; offset < second.offset; ++offset) {
    FlipBit(offset);
    EXPECT_ERROR(Reopen(), kDataLoss, path_, "record 2") << offset;
    FlipBit(offset);
  }
  EXPECT_THAT(*Reopen(), ElementsAre(1, 2));
}

TEST_F(RedoLogTest, NamesASyncedPartThatWasCutOff) {
  const LogCursor first = Append(1);
  Append(2);
  ASSERT_OK(log_->Sync());
  std::filesystem::resize_file(path_, first.offset);
  EXPECT_ERROR(Reopen(), kDataLoss, "record 2");
}

TEST_F(RedoLogTest, NamesACheckpointOlderThanTheLog) {
  const LogCursor old_tail = tail_;
  Release(Append(1));
  ASSERT_OK(log_->Shrink());
  tail_ = old_tail;
  EXPECT_ERROR(Reopen(), kDataLoss, "record 1");
}

TEST_F(RedoLogTest, DoesNotReviveWhatFollowedATornRecord) {
  const LogCursor first = Append(1);
  Append(2);
  FlipBit(first.offset - 10);
  EXPECT_THAT(*Reopen(), IsEmpty());
  // The client retries, so the very same change lands in the very same place.
  EXPECT_EQ(Append(1).offset, first.offset);
  EXPECT_THAT(*Reopen(), ElementsAre(1));
}

TEST_F(RedoLogTest, IgnoresATornSyncMark) {
  Append(1);
  ASSERT_OK(log_->Sync());
  FlipBit(512 + 12);
  EXPECT_THAT(*Reopen(), ElementsAre(1));
}

TEST_F(RedoLogTest, NamesADamagedHeaderAnotherShardsLogAndAMissingOne) {
  EXPECT_ERROR(Reopen(kIdentity + 1), kDataLoss, "another shard");
  FlipBit(17);
  EXPECT_ERROR(Reopen(), kDataLoss, "header");
  std::filesystem::remove(path_);
  EXPECT_ERROR(Reopen(), kDataLoss, "missing");
}

TEST_F(RedoLogTest, RefusesANewerFormat) {
  Overwrite(16, "\x03");
  const uint64_t checksum = Checksum(test::ReadFile(path_).substr(8, 24));
  Overwrite(0, std::string(reinterpret_cast<const char*>(&checksum), 8));
  EXPECT_ERROR(Reopen(), kFailedPrecondition, "format 3", "newer Rowbank");
}

TEST_F(RedoLogTest, GoesOnAfterAFailedAppendButNotAfterAFailedSync) {
  Append(1);
  fs_.FailAfter(0, /*persistently=*/false);
  EXPECT_ERROR(TryAppend(2), kInternal, "injected");
  Append(3);
  fs_.FailAfter(0, /*persistently=*/false);
  EXPECT_ERROR(log_->Sync(), kInternal, "injected");
  EXPECT_ERROR(TryAppend(4), kInternal, "takes no more");
  EXPECT_THAT(*Reopen(), ElementsAre(1, 3));
}

TEST_F(RedoLogTest, KeepsRoomForAnUrgentRecordWhenItIsFull) {
  for (int lap = 0; lap < 2; ++lap) {
    std::vector<LogCursor> cursors;
    while (log_->HasRoom(BatchOf(0, 1000).record_bytes(), false))
      cursors.push_back(Append(1, 1000));
    EXPECT_ERROR(TryAppend(2, 1000), kResourceExhausted, "full");
    EXPECT_OK(TryAppend(3, 30'000, /*urgent=*/true));
    EXPECT_EQ(Reopen()->back(), 3);
    Release(cursors[cursors.size() / 2]);
  }
}

TEST_F(RedoLogTest, NeverWritesOverALiveRecordAndStaysWithinItsLimit) {
  std::mt19937 random(1);
  std::vector<int64_t> live;
  std::vector<LogCursor> cursors;
  for (int64_t id = 0; id < 1500; ++id) {
    const size_t bytes = random() % 40'000;
    while (!log_->HasRoom(BatchOf(id, bytes).record_bytes(), false) ||
           (!live.empty() && random() % 40 == 0)) {
      const auto freed = static_cast<ptrdiff_t>(1 + random() % live.size());
      Release(cursors[freed - 1]);
      cursors.erase(cursors.begin(), cursors.begin() + freed);
      live.erase(live.begin(), live.begin() + freed);
    }
    cursors.push_back(Append(id, bytes));
    live.push_back(id);
    if (random() % 10 != 0) continue;
    const uint64_t live_bytes = log_->live_bytes();
    ASSERT_EQ(Reopen().value(), live);
    ASSERT_EQ(log_->live_bytes(), live_bytes);
  }
  EXPECT_LE(std::filesystem::file_size(path_), limit_);
}

TEST_F(RedoLogTest, SmallRecordsHaveTheSystemReadAheadOfThem) {
  constexpr size_t kPage = 4096;
  Release(Append(0, 64 * kPage));
  const int fd = open(path_.c_str(), O_RDONLY);
  void* const twelfth = mmap(nullptr, kPage, PROT_READ, MAP_SHARED, fd, 12 * kPage);
  const auto cached_within = [&](int milliseconds) {
    unsigned char cached = 0;
    while (mincore(twelfth, kPage, &cached) == 0 && (cached & 1) == 0 && milliseconds-- > 0) {
      absl::SleepFor(absl::Milliseconds(1));
    }
    return (cached & 1) != 0;
  };
  const auto evict = [&] {
    return fsync(fd) == 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0 && !cached_within(0);
  };
  bool reads_ahead = evict();
  char byte = 0;
  for (size_t page = 1; page < 11; ++page) reads_ahead &= pread(fd, &byte, 1, page * kPage) == 1;
  reads_ahead = reads_ahead && cached_within(2000) && evict();
  if (reads_ahead) {
    while (Append(1).offset < 10 * kPage + 1000) continue;
    EXPECT_TRUE(cached_within(10'000));
  }
  munmap(twelfth, kPage);
  close(fd);
  if (!reads_ahead) GTEST_SKIP() << "this file system does not read ahead";
}

TEST_F(RedoLogTest, GivesTheRecordsAfterOneThatItStillHasWithThatEpoch) {
  const auto append = [&](uint64_t epoch) {
    Batch batch = BatchOf(1, 100);
    return log_->Append(batch, /*urgent=*/false, epoch).value();
  };
  const LogCursor first = append(3);
  const LogCursor second = append(3);
  const LogCursor third = append(5);
  const LogCursor fourth = append(0);
  Release(second);
  std::vector<uint64_t> epochs;
  const auto read = [&](uint64_t position, uint64_t epoch) {
    return log_->ReadAfter(position, epoch, fourth.position, [&](const Buffer& record) {
      epochs.push_back(InfoOfRecord(record.data()).epoch);
      return absl::OkStatus();
    });
  };
  EXPECT_ERROR(read(first.position, 3), kNotFound);
  EXPECT_ERROR(read(third.position, 4), kNotFound);  // It parted from this log.
  EXPECT_ERROR(read(fourth.position + 1, 5), kNotFound);
  EXPECT_THAT(epochs, IsEmpty());
  EXPECT_OK(read(second.position, 3));
  EXPECT_THAT(epochs, ElementsAre(5, 5));
}

}  // namespace
}  // namespace rowbank::storage
