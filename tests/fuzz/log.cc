// Replays any bytes as a redo log. An input is a checkpoint's cursor, the file's first sector and
// its sync mark, and then records. Flags say which checksums to put right, since no fuzzer can.
#include <cstring>
#include <functional>

#include "rocksdb/file_system.h"
#include "storage/files.h"
#include "storage/redo_log.h"
#include "storage/row_cache.h"
#include "tests/fuzz/target.h"
#include "tests/support/temp_dir.h"

namespace rowbank::fuzz {
namespace {

using storage::Batch;
using storage::LogCursor;
using storage::RedoLog;

constexpr uint64_t kIdentity = 7;
// See docs/internals/formats.md.
constexpr size_t kHeaderBytes = 32;
constexpr size_t kMarkOffset = 512;
constexpr size_t kMarkBytes = 16;
constexpr size_t kFirstRecordOffset = 4096;

uint64_t SetChecksum(std::string& file, size_t offset, size_t size, uint64_t seed) {
  const uint64_t checksum = storage::Checksum({&file[offset + 8], size - 8}, seed);
  std::memcpy(&file[offset], &checksum, sizeof(checksum));
  return checksum;
}

void SetRecordChecksums(std::string& file, uint64_t checksum) {
  for (size_t at = kFirstRecordOffset; at + Batch::kRecordHeaderBytes <= file.size();) {
    uint32_t size = 0;
    std::memcpy(&size, &file[at + 8], sizeof(size));
    if (size < Batch::kRecordHeaderBytes || size > file.size() - at) return;
    checksum = SetChecksum(file, at, size, checksum);
    at += size;
  }
}

// The positions of its records, or nothing if it is refused. `then` may append to it.
std::optional<std::vector<uint64_t>> Replay(const std::string& path, const LogCursor& tail,
                                            const std::function<void(RedoLog&)>& then) {
  const auto log = RedoLog::Open(*rocksdb::FileSystem::Default(), path, kIdentity, tail, 1 << 20);
  if (!log.ok()) return std::nullopt;
  storage::RowCache cache(2 << 20);
  std::vector<uint64_t> positions;
  const absl::Status replayed = (*log)->Replay([&](const Batch& batch, const LogCursor& cursor) {
    cache.Apply(batch);
    positions.push_back(cursor.position);
    return absl::OkStatus();
  });
  if (!replayed.ok()) return std::nullopt;
  then(**log);
  return positions;
}

void RunLog(std::string_view input) {
  static const test::TempDir directory;
  const auto unfixed = Take<uint8_t>(input);
  const auto tail = Take<LogCursor>(input);
  std::string file(kFirstRecordOffset, '\0');
  input.remove_prefix(input.copy(file.data(), kHeaderBytes));
  input.remove_prefix(input.copy(&file[kMarkOffset], kMarkBytes));
  file += input;
  if ((unfixed & 1) == 0) SetChecksum(file, 0, kHeaderBytes, 0);
  if ((unfixed & 2) == 0) SetChecksum(file, kMarkOffset, kMarkBytes, 0);
  if ((unfixed & 4) == 0) SetRecordChecksums(file, tail.checksum);
  const std::string path = directory / "redo";
  WriteFile(path, file);

  // Whatever log is accepted keeps its records, and one more.
  absl::StatusOr<LogCursor> appended;
  auto expected = Replay(path, tail, [&](RedoLog& log) {
    Batch batch;
    batch.Put({.table = 1}, "value");
    appended = log.Append(batch, /*urgent=*/false);
  });
  if (!expected || !appended.ok()) return;
  expected->push_back(appended->position);
  Require(Replay(path, tail, [](RedoLog&) {}) == expected, "the log has lost a record");
}

std::vector<std::string> LogSeeds() {
  const test::TempDir directory;
  const std::string path = directory / "redo";
  rocksdb::FileSystem& fs = *rocksdb::FileSystem::Default();
  const LogCursor tail = Require(RedoLog::Create(fs, path, kIdentity));
  const auto log = Require(RedoLog::Open(fs, path, kIdentity, tail, 1 << 20));
  std::vector<std::string> seeds;
  for (uint32_t table = 1; table <= 4; ++table) {
    Batch batch;
    batch.Put({.table = table, .id = 1}, std::string(size_t{9} * table, 'x'));
    batch.Delete({.table = table, .id = 2});
    if (table == 3) batch.DropTable(1);
    Require(log->Append(batch, /*urgent=*/false));
    if (table == 2) Require(log->Sync());
    const std::string file = ReadFile(path);
    seeds.push_back('\0' + std::string(reinterpret_cast<const char*>(&tail), sizeof(tail)) +
                    file.substr(0, kHeaderBytes) + file.substr(kMarkOffset, kMarkBytes) +
                    file.substr(kFirstRecordOffset));
  }
  return seeds;
}

const bool kLogRegistered = Register({"log", RunLog, LogSeeds});

}  // namespace
}  // namespace rowbank::fuzz
