#include "storage/redo_log.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/random.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::storage {
namespace {

constexpr std::array<char, 8> kMagic = {'R', 'O', 'W', 'B', 'R', 'E', 'D', 'O'};
constexpr uint64_t kSyncMarkOffset = 512;  // A sector of its own: it is written over in place.
constexpr uint64_t kFirstRecordOffset = 4096;
constexpr uint32_t kBatchRecord = 1;
constexpr uint64_t kPageBytes = 4096;

// Each of these begins with the checksum of the bytes that follow it.
struct FileHeader {
  uint64_t checksum;
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t unused;
  uint64_t identity;
};

struct SyncMark {
  uint64_t checksum;
  uint64_t position;
};

struct RecordHeader {
  uint64_t checksum;  // Covers the entries too.
  uint32_t bytes;     // With this header.
  uint32_t type;
  uint64_t position;
  uint64_t epoch;
  uint64_t generation;
};
static_assert(sizeof(RecordHeader) == Batch::kRecordHeaderBytes);

uint64_t ChecksumOf(const void* start, size_t bytes, uint64_t seed = 0) {
  return Checksum({static_cast<const char*>(start) + 8, bytes - 8}, seed);
}

FileHeader HeaderFor(uint64_t identity) {
  FileHeader header = {0, kMagic, kLogFormat, 0, identity};
  header.checksum = ChecksumOf(&header, sizeof(header));
  return header;
}

}  // namespace

RecordInfo InfoOfRecord(const char* header) {
  RecordHeader fields = {};
  std::memcpy(&fields, header, sizeof(fields));
  return {fields.bytes, fields.position, fields.epoch};
}

absl::StatusOr<LogCursor> RedoLog::Create(rocksdb::FileSystem& fs, const std::string& path,
                                          uint64_t identity) {
  const FileHeader header = HeaderFor(identity);
  std::string contents(kFirstRecordOffset, '\0');
  std::memcpy(contents.data(), &header, sizeof(header));
  RB_RETURN_IF_ERROR(ReplaceFile(fs, path, contents));
  return LogCursor{.checksum = identity, .offset = kFirstRecordOffset};
}

RedoLog::RedoLog(rocksdb::FileSystem& fs, std::string path, const LogCursor& tail, uint64_t limit)
    : fs_(fs),
      path_(std::move(path)),
      limit_(limit),
      generation_(RandomId()),
      tail_(tail),
      head_(tail) {}

RedoLog::~RedoLog() = default;

absl::StatusOr<std::unique_ptr<RedoLog>> RedoLog::Open(rocksdb::FileSystem& fs,
                                                       const std::string& path, uint64_t identity,
                                                       const LogCursor& tail, uint64_t limit) {
  if (fs.FileExists(path, {}, nullptr).IsNotFound()) {
    return absl::DataLossError("the log " + path + " is missing");
  }
  std::unique_ptr<RedoLog> log(new RedoLog(fs, path, tail, limit));
  RB_RETURN_IF_ERROR(ToStatus(fs.NewRandomRWFile(path, {}, &log->file_, nullptr)));
  log->file_identity_.emplace(path);
  RB_RETURN_IF_ERROR(log->ReadFileHeader(identity));
  uint64_t bytes = 0;
  RB_RETURN_IF_ERROR(ToStatus(fs.GetFileSize(path, {}, &bytes, nullptr)));
  log->file_bytes_ = bytes;
  return log;
}

uint64_t RedoLog::PeekIdentity(rocksdb::FileSystem& fs, const std::string& path) {
  RedoLog log(fs, path, {}, 0);
  FileHeader header = {};
  if (fs.NewRandomRWFile(path, {}, &log.file_, nullptr).ok()) {
    log.Read(0, sizeof(header), reinterpret_cast<char*>(&header)).IgnoreError();
  }
  return header.identity;
}

absl::Status RedoLog::ReadFileHeader(uint64_t identity) {
  FileHeader header = {};
  RB_RETURN_IF_ERROR(Read(0, sizeof(header), reinterpret_cast<char*>(&header)).status());
  if (header.magic != kMagic || header.checksum != ChecksumOf(&header, sizeof(header))) {
    return absl::DataLossError("the header of the log " + path_ + " is damaged");
  }
  RB_RETURN_IF_ERROR(CheckFormatVersion(path_, header.version, kLogFormat));
  if (header.version < kLogFormat) outdated_header_ = identity;
  if (header.identity != identity) {
    return absl::DataLossError("the log " + path_ + " belongs to another shard");
  }
  // A mark that is torn, or was never written, claims nothing.
  SyncMark mark = {};
  RB_RETURN_IF_ERROR(Read(kSyncMarkOffset, sizeof(mark), reinterpret_cast<char*>(&mark)).status());
  const absl::MutexLock lock(&mark_mutex_);
  if (mark.checksum == ChecksumOf(&mark, sizeof(mark))) synced_position_ = mark.position;
  return absl::OkStatus();
}

absl::StatusOr<size_t> RedoLog::Read(uint64_t offset, size_t size, char* out) {
  rocksdb::Slice read;
  RB_RETURN_IF_ERROR(ToStatus(file_->Read(offset, size, {}, &read, out, nullptr)));
  if (read.data() != out) std::memcpy(out, read.data(), read.size());
  return read.size();
}

absl::StatusOr<std::optional<Buffer>> RedoLog::ReadRecord(uint64_t offset,
                                                          const LogCursor& previous) {
  RecordHeader header = {};
  RB_RETURN_IF_ERROR(Read(offset, sizeof(header), reinterpret_cast<char*>(&header)).status());
  if (header.position != previous.position + 1 || header.bytes < sizeof(header) ||
      header.bytes > kMaxRecordBytes) {
    return std::nullopt;
  }
  Buffer record(header.bytes);
  RB_ASSIGN_OR_RETURN(const size_t read, Read(offset, record.size(), record.data()));
  if (read != record.size() ||
      header.checksum != ChecksumOf(record.data(), record.size(), previous.checksum)) {
    return std::nullopt;
  }
  if (header.type != kBatchRecord) {
    return absl::DataLossError(absl::StrFormat("record %d of the log %s has the unknown type %d",
                                               header.position, path_, header.type));
  }
  return record;
}

absl::StatusOr<std::optional<Buffer>> RedoLog::ReadNext(const LogCursor& previous,
                                                        uint64_t& offset) {
  offset = kFirstRecordOffset;
  RB_ASSIGN_OR_RETURN(std::optional<Buffer> record, ReadRecord(offset, previous));
  if (record) return record;
  offset = previous.offset;
  return ReadRecord(offset, previous);
}

absl::Status RedoLog::ReadAfter(uint64_t position, uint64_t epoch, uint64_t last,
                                absl::FunctionRef<absl::Status(const Buffer&)> visit) {
  mutex_.Lock();
  LogCursor cursor = tail_;
  mutex_.Unlock();
  absl::Status absent = absl::NotFoundError("the log does not have that record");
  if (position < cursor.position || position > last) return absent;
  while (true) {
    if (cursor.position == position && cursor.epoch != epoch) return absent;
    if (cursor.position >= last) return absl::OkStatus();
    uint64_t offset = 0;
    RB_ASSIGN_OR_RETURN(const std::optional<Buffer> record, ReadNext(cursor, offset));
    if (!record) return absl::DataLossError("the log " + path_ + " is damaged");
    const auto& header = *reinterpret_cast<const RecordHeader*>(record->data());
    cursor = {header.position, header.epoch, header.checksum, offset + header.bytes};
    if (cursor.position > position) RB_RETURN_IF_ERROR(visit(*record));
  }
}

absl::Status RedoLog::Replay(absl::FunctionRef<absl::Status(Batch&, const LogCursor&)> apply) {
  mutex_.Lock();
  LogCursor cursor = head_;
  mutex_.Unlock();
  mark_mutex_.Lock();
  const uint64_t synced_position = synced_position_;
  mark_mutex_.Unlock();
  while (true) {
    uint64_t offset = 0;
    RB_ASSIGN_OR_RETURN(std::optional<Buffer> record, ReadNext(cursor, offset));
    if (!record) break;
    cursor = Advance(offset, record->data());
    absl::StatusOr<Batch> batch = Batch::FromRecord(*std::move(record));
    RB_RETURN_IF_ERROR(Prefixed("the log " + path_, batch.status()));
    RB_RETURN_IF_ERROR(apply(*batch, cursor));
  }
  if (cursor.position < synced_position) {
    return absl::DataLossError(absl::StrFormat(
        "the log %s is damaged, or its database has lost a checkpoint: record %d cannot be read, "
        "though records up to %d had been synced",
        path_, cursor.position + 1, synced_position));
  }
  return absl::OkStatus();
}

bool RedoLog::Wrapped() const { return wrap_position_ > tail_.position + 1; }

uint64_t RedoLog::FirstLiveOffset() const {
  return wrap_position_ == tail_.position + 1 ? kFirstRecordOffset : tail_.offset;
}

std::optional<uint64_t> RedoLog::Place(size_t bytes, bool urgent) const {
  if (head_.position == tail_.position) return kFirstRecordOffset;
  const uint64_t room = bytes + (urgent ? 0 : kUrgentBytes);
  if (Wrapped()) {
    return head_.offset + room <= tail_.offset ? std::optional(head_.offset) : std::nullopt;
  }
  if (head_.offset + bytes <= limit()) return head_.offset;
  if (kFirstRecordOffset + room <= FirstLiveOffset()) return kFirstRecordOffset;
  return urgent ? std::optional(head_.offset) : std::nullopt;
}

bool RedoLog::HasRoom(size_t record_bytes, bool urgent) const {
  const absl::MutexLock lock(&mutex_);
  return Place(record_bytes, urgent).has_value();
}

absl::StatusOr<LogCursor> RedoLog::Append(Batch& batch, bool urgent, uint64_t epoch) {
  const size_t bytes = batch.record_bytes();
  if (bytes > kMaxRecordBytes) return absl::InvalidArgumentError("a log record is too large");
  const absl::MutexLock size_lock(&size_mutex_);
  LogCursor previous;
  std::optional<uint64_t> offset;
  {
    const absl::MutexLock lock(&mutex_);
    RB_RETURN_IF_ERROR(failure_);
    previous = head_;
    offset = Place(bytes, urgent);
  }
  if (!offset) return absl::ResourceExhaustedError("the log " + path_ + " is full");
  if (const absl::Status present = CheckPresent(); !present.ok()) return Fail(present);

  if (outdated_header_) {
    // Every record of format 1 is one of format 2, so only the number changes.
    const FileHeader current = HeaderFor(*outdated_header_);
    RB_RETURN_IF_ERROR(ToStatus(
        file_->Write(0, {reinterpret_cast<const char*>(&current), sizeof(current)}, {}, nullptr)));
    outdated_header_.reset();
  }

  auto* header = reinterpret_cast<RecordHeader*>(batch.record());
  *header = {.bytes = static_cast<uint32_t>(bytes),
             .type = kBatchRecord,
             .position = previous.position + 1,
             .epoch = epoch != 0 ? epoch : previous.epoch,
             .generation = generation_};
  header->checksum = ChecksumOf(header, bytes, previous.checksum);
  // A write that ends within a page which the system no longer caches waits for that page to be
  // read. Writing all of the page first spares that. Behind an ordinary record it is free.
  const uint64_t last_page = (*offset + bytes - 1) / kPageBytes * kPageBytes;
  if (!urgent && last_page >= *offset && last_page + kPageBytes <= file_bytes_) {
    static constexpr std::array<char, kPageBytes> kZeros = {};
    RB_RETURN_IF_ERROR(
        ToStatus(file_->Write(last_page, {kZeros.data(), kZeros.size()}, {}, nullptr)));
  }
  const absl::Status written =
      ToStatus(file_->Write(*offset, {batch.record(), bytes}, {}, nullptr));
  file_bytes_ = std::max(file_bytes_.load(), *offset + bytes);
  if (written.ok()) return Advance(*offset, batch.record());

  // If the record is there all the same, the next replay would apply it.
  const absl::StatusOr<std::optional<Buffer>> remains = ReadRecord(*offset, previous);
  return remains.ok() && !remains->has_value() ? written : Fail(written);
}

LogCursor RedoLog::Advance(uint64_t offset, const char* record) {
  const auto& header = *reinterpret_cast<const RecordHeader*>(record);
  const absl::MutexLock lock(&mutex_);
  if (offset == kFirstRecordOffset) {
    wrap_position_ = header.position;
    wrap_offset_ = head_.offset;
  }
  head_ = {header.position, header.epoch, header.checksum, offset + header.bytes};
  appended_bytes_ += header.bytes;
  if (at_risk_since_ == absl::InfiniteFuture()) at_risk_since_ = SteadyNow();
  return head_;
}

absl::Status RedoLog::Sync() {
  const absl::MutexLock sync_lock(&sync_mutex_);
  const absl::Time start = SteadyNow();
  LogCursor last;
  {
    const absl::MutexLock lock(&mutex_);
    RB_RETURN_IF_ERROR(failure_);
    last = head_;
  }
  // After a failed sync the kernel may drop the pages and report the next one as a success.
  if (const absl::Status synced = ToStatus(file_->Sync({}, nullptr)); !synced.ok()) {
    return Fail(synced);
  }
  MarkDurable(last.position).IgnoreError();
  UncacheUpTo(last.offset / kPageBytes * kPageBytes);
  const absl::MutexLock lock(&mutex_);
  at_risk_since_ = head_.position == last.position ? absl::InfiniteFuture() : start;
  return absl::OkStatus();
}

// A long log would push all else out of the page cache, and is rarely read. Pages that are given
// back at once also serve the next records, which costs less than the system's finding others.
void RedoLog::UncacheUpTo(uint64_t offset) {
  constexpr uint64_t kLongestCachedLog = 32 << 20;
  constexpr uint64_t kBytesAtOnce = 2 << 20;
  const bool wrapped = offset < uncached_up_to_;
  if (limit() <= kLongestCachedLog || (!wrapped && offset < uncached_up_to_ + kBytesAtOnce)) return;
  std::unique_ptr<rocksdb::FSRandomAccessFile> file;
  if (!fs_.NewRandomAccessFile(path_, {}, &file, nullptr).ok()) return;
  if (wrapped) file->InvalidateCache(uncached_up_to_ - kPageBytes, 0).PermitUncheckedError();
  if (offset > kFirstRecordOffset) {
    file->InvalidateCache(kFirstRecordOffset, offset - kFirstRecordOffset).PermitUncheckedError();
  }
  uncached_up_to_ = offset;
}

// The mark is true from here on, whenever it reaches the disk, and an older one is true too.
absl::Status RedoLog::MarkDurable(uint64_t position) {
  const absl::MutexLock lock(&mark_mutex_);
  SyncMark mark = {.position = synced_position_ = std::max(synced_position_, position)};
  mark.checksum = ChecksumOf(&mark, sizeof(mark));
  return ToStatus(file_->Write(kSyncMarkOffset,
                               {reinterpret_cast<const char*>(&mark), sizeof(mark)}, {}, nullptr));
}

void RedoLog::Release(const LogCursor& tail, absl::Time cut_time) {
  // RocksDB takes some damage to its manifest for a torn tail, and goes back to an older
  // checkpoint.
  MarkDurable(tail.position).IgnoreError();
  const absl::MutexLock lock(&mutex_);
  tail_ = tail;
  at_risk_since_ =
      head_.position == tail.position ? absl::InfiniteFuture() : std::max(at_risk_since_, cut_time);
}

absl::Status RedoLog::Shrink(uint64_t bytes) {
  const absl::MutexLock size_lock(&size_mutex_);
  bytes = std::max(bytes, kFirstRecordOffset);
  {
    const absl::MutexLock lock(&mutex_);
    if (head_.position != tail_.position) {
      bytes = std::max(bytes, Wrapped() ? wrap_offset_ : head_.offset);
    }
  }
  if (bytes >= file_bytes_) return absl::OkStatus();
  RB_RETURN_IF_ERROR(CheckPresent());
  RB_RETURN_IF_ERROR(TruncateFile(fs_, path_, bytes));
  file_bytes_ = bytes;
  return absl::OkStatus();
}

// What a failed sync has left of the records is unknown, so they all go. The mark goes first, since
// it may claim one that was never acknowledged.
absl::Status RedoLog::Reset() {
  const absl::MutexLock size_lock(&size_mutex_);
  const absl::MutexLock sync_lock(&sync_mutex_);
  RB_RETURN_IF_ERROR(CheckPresent());
  mutex_.Lock();
  const LogCursor tail = tail_;
  mutex_.Unlock();
  mark_mutex_.Lock();
  synced_position_ = 0;
  mark_mutex_.Unlock();
  RB_RETURN_IF_ERROR(MarkDurable(tail.position));
  RB_RETURN_IF_ERROR(ToStatus(file_->Sync({}, nullptr)));
  RB_RETURN_IF_ERROR(TruncateFile(fs_, path_, kFirstRecordOffset));
  file_bytes_ = kFirstRecordOffset;
  RB_RETURN_IF_ERROR(ToStatus(file_->Sync({}, nullptr)));
  const absl::MutexLock lock(&mutex_);
  head_ = tail;
  at_risk_since_ = absl::InfiniteFuture();
  failure_ = absl::OkStatus();
  return absl::OkStatus();
}

// A file that has been deleted still takes writes and syncs.
absl::Status RedoLog::CheckPresent() const {
  if (!file_identity_ || !file_identity_->IsGone()) return absl::OkStatus();
  return absl::InternalError("it has been removed or replaced");
}

absl::Status RedoLog::Fail(const absl::Status& cause) {
  const absl::MutexLock lock(&mutex_);
  failure_.Update(absl::Status(
      absl::IsResourceExhausted(cause) ? cause.code() : absl::StatusCode::kInternal,
      absl::StrFormat("the log %s failed, and takes no more until it can be written again: %s",
                      path_, cause.message())));
  return failure_;
}

uint64_t RedoLog::live_bytes() const {
  const absl::MutexLock lock(&mutex_);
  if (head_.position == tail_.position) return 0;
  if (Wrapped()) return (wrap_offset_ - tail_.offset) + (head_.offset - kFirstRecordOffset);
  return head_.offset - FirstLiveOffset();
}

absl::Time RedoLog::at_risk_since() const {
  const absl::MutexLock lock(&mutex_);
  return at_risk_since_;
}

absl::Status RedoLog::failure() const {
  const absl::MutexLock lock(&mutex_);
  return failure_;
}

}  // namespace rowbank::storage
