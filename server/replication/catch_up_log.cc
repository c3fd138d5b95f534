#include "server/replication/catch_up_log.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/clock.h"
#include "core/status.h"
#include "proto/replication_protocol.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kLongestWait = absl::Milliseconds(100);
// While writes are throttled, the writer may add this share of what has been taken.
constexpr double kWriterShare = 0.75;
// A copy is given up long before the shards' own writes would be refused: once the disk has less
// than this free, and also less than this many times the length of the file.
constexpr uint64_t kLeastFreeBytes = uint64_t{256} << 20;
constexpr uint64_t kFreeOverLength = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<CatchUpLog>> CatchUpLog::Create(storage::Environment& environment,
                                                               const std::string& path,
                                                               LogPoint start) {
  std::unique_ptr<CatchUpLog> catch_up_log(new CatchUpLog(environment, path, start));
  rocksdb::FileSystem& fs = environment.fs();
  std::unique_ptr<rocksdb::FSWritableFile> empty;
  RB_RETURN_IF_ERROR(storage::ToStatus(fs.NewWritableFile(path, {}, &empty, nullptr)));
  RB_RETURN_IF_ERROR(storage::ToStatus(empty->Close({}, nullptr)));
  RB_RETURN_IF_ERROR(
      storage::ToStatus(fs.NewRandomRWFile(path, {}, &catch_up_log->file_, nullptr)));
  return catch_up_log;
}

CatchUpLog::CatchUpLog(storage::Environment& environment, std::string path, LogPoint start)
    : environment_(environment), path_(std::move(path)), taken_(start) {}

CatchUpLog::~CatchUpLog() = default;

absl::Status CatchUpLog::CheckRoom(uint64_t length) const {
  uint64_t free = 0;
  if (!environment_.fs().GetFreeSpace(path_, {}, &free, nullptr).ok() ||
      free >= std::min(kLeastFreeBytes, kFreeOverLength * length)) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      "the disk here is too full to keep the writes that come while the shard is copied");
}

void CatchUpLog::Add(std::string_view record) {
  mutex_.Lock();
  const uint64_t offset = end_;
  const bool failed = !error_.ok();
  mutex_.Unlock();
  if (failed) return;
  absl::Status written = CheckRoom(offset + record.size());
  if (written.ok()) {
    written = storage::ToStatus(file_->Write(offset, {record.data(), record.size()}, {}, nullptr));
  }
  const absl::MutexLock lock(&mutex_);
  error_ = written;
  if (written.ok()) end_ += record.size();
  const auto fits = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return end_ - begin_ <= std::max<uint64_t>(allowed_, wire::kMaxShippedBytes);
  };
  AwaitFor(mutex_, absl::Condition(&fits), kLongestWait);
}

absl::Status CatchUpLog::Read(uint64_t offset, size_t size, char* out) {
  rocksdb::Slice read;
  RB_RETURN_IF_ERROR(storage::ToStatus(file_->Read(offset, size, {}, &read, out, nullptr)));
  if (read.size() != size) return absl::DataLossError("a spool of log records has been cut short");
  if (read.data() != out) std::memcpy(out, read.data(), size);
  return absl::OkStatus();
}

absl::StatusOr<LogRecords> CatchUpLog::Take() {
  mutex_.Lock();
  const uint64_t begin = begin_;
  const uint64_t end = end_;
  const absl::Status error = error_;
  mutex_.Unlock();
  RB_RETURN_IF_ERROR(error);
  LogRecords records = {.after = taken_, .last = taken_};
  while (begin + records.bytes < end) {
    std::array<char, storage::Batch::kRecordHeaderBytes> header = {};
    RB_RETURN_IF_ERROR(Read(begin + records.bytes, header.size(), header.data()));
    const storage::RecordInfo next = storage::InfoOfRecord(header.data());
    if (next.position != records.last.position + 1 || next.bytes < header.size()) {
      return absl::DataLossError("a spool of log records is damaged");
    }
    if (records.bytes > 0 && records.bytes + next.bytes > wire::kMaxShippedBytes) break;
    records.bytes += next.bytes;
    records.last = LogPoint::Of(next);
  }
  if (records.bytes == 0) return records;
  records.buffer = Buffer(records.bytes);
  RB_RETURN_IF_ERROR(Read(begin, records.bytes, records.buffer.data()));
  taken_ = records.last;
  const absl::MutexLock lock(&mutex_);
  begin_ += records.bytes;
  const auto gain = static_cast<uint64_t>((1 - kWriterShare) * static_cast<double>(records.bytes));
  if (allowed_ != UINT64_MAX) allowed_ -= std::min(allowed_, gain);
  return records;
}

uint64_t CatchUpLog::backlog() const {
  const absl::MutexLock lock(&mutex_);
  return end_ - begin_;
}

absl::Status CatchUpLog::error() const {
  const absl::MutexLock lock(&mutex_);
  return error_;
}

void CatchUpLog::ThrottleWrites(bool on) {
  const absl::MutexLock lock(&mutex_);
  allowed_ = on ? end_ - begin_ : UINT64_MAX;
}

}  // namespace rowbank::server
