#include "tests/support/fault_fs.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <utility>

#include "tests/support/process.h"

namespace rowbank::test {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;

namespace {

// A file may have been removed with its directory while it was open.
uint64_t SizeOf(const std::string& path) {
  std::error_code gone;
  const uint64_t size = std::filesystem::file_size(path, gone);
  return gone ? 0 : size;
}

}  // namespace

// Waits while the disk hangs, and then counts as under way for as long as it lives.
class FaultFs::Operation {
 public:
  explicit Operation(FaultFs& fs) : fs_(fs) {
    std::unique_lock lock(fs_.mutex_);
    fs_.hang_changed_.wait(lock, [this] { return !fs_.hung_; });
    ++fs_.under_way_;
  }
  ~Operation() {
    const std::lock_guard lock(fs_.mutex_);
    if (--fs_.under_way_ == 0 && fs_.hung_) fs_.hang_changed_.notify_all();
  }

 private:
  FaultFs& fs_;
};

class FaultFs::AppendedFile : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  AppendedFile(FaultFs& fs, std::string path, std::unique_ptr<rocksdb::FSWritableFile> file)
      : FSWritableFileOwnerWrapper(std::move(file)), fs_(fs), path_(std::move(path)) {}

  IOStatus Append(const Slice& data, const IOOptions& options, IODebugContext* debug) override {
    const Operation operation(fs_);
    IOStatus permitted = fs_.Permit(data.size());
    if (!permitted.ok()) return permitted;
    fs_.NoteWrite(path_);
    return target()->Append(data, options, debug);
  }
  IOStatus Append(const Slice& data, const IOOptions& options, const rocksdb::DataVerificationInfo&,
                  IODebugContext* debug) override {
    return Append(data, options, debug);
  }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return fs_.NoteSync(path_); }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return fs_.NoteSync(path_); }

 private:
  FaultFs& fs_;
  const std::string path_;
};

class FaultFs::RewrittenFile : public rocksdb::FSRandomRWFileOwnerWrapper {
 public:
  RewrittenFile(FaultFs& fs, std::string path, std::unique_ptr<rocksdb::FSRandomRWFile> file)
      : FSRandomRWFileOwnerWrapper(std::move(file)), fs_(fs), path_(std::move(path)) {}

  IOStatus Write(uint64_t offset, const Slice& data, const IOOptions& options,
                 IODebugContext* debug) override {
    const Operation operation(fs_);
    const uint64_t size = SizeOf(path_);
    const bool had_failed = fs_.HasFailed();
    IOStatus permitted = fs_.Permit(std::max(offset + data.size(), size) - size);
    if (!permitted.ok() && (had_failed || !fs_.HasFailed())) return permitted;
    std::string scratch(data.size(), '\0');
    Slice replaced;
    Read(offset, data.size(), options, &replaced, scratch.data(), debug).PermitUncheckedError();
    fs_.NoteWrite(path_, offset, replaced.ToString());
    const Slice written(data.data(), permitted.ok() ? data.size() : data.size() / 2);
    const IOStatus status = FSRandomRWFileOwnerWrapper::Write(offset, written, options, debug);
    return permitted.ok() ? status : permitted;
  }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return fs_.NoteSync(path_); }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return fs_.NoteSync(path_); }

 private:
  FaultFs& fs_;
  const std::string path_;
};

class FaultFs::Directory : public rocksdb::FSDirectory {
 public:
  Directory(FaultFs& fs, std::string path) : fs_(fs), path_(std::move(path)) {}

  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return fs_.NoteSync(path_); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }

 private:
  FaultFs& fs_;
  const std::string path_;
};

FaultFs::FaultFs(std::string root)
    : FileSystemWrapper(FileSystem::Default()), root_(std::move(root)) {}

void FaultFs::SetCapacity(std::optional<uint64_t> bytes) {
  const std::lock_guard lock(mutex_);
  capacity_ = bytes;
}

uint64_t FaultFs::UsedBytes() const {
  uint64_t used = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator it(root_, error), end; !error && it != end;
       it.increment(error)) {
    std::error_code gone;
    const uint64_t size = it->file_size(gone);
    if (!gone) used += size;
  }
  return used;
}

void FaultFs::FailAfter(int count, bool persistently) {
  const std::lock_guard lock(mutex_);
  until_failure_ = count;
  persistently_ = persistently;
  failed_ = false;
}

bool FaultFs::HasFailed() const {
  const std::lock_guard lock(mutex_);
  return failed_;
}

void FaultFs::OnSync(std::function<void(const std::string&)> hook) {
  const std::lock_guard lock(mutex_);
  sync_hook_ = std::move(hook);
}

void FaultFs::Hang(bool on) {
  std::unique_lock lock(mutex_);
  hung_ = on;
  hang_changed_.notify_all();
  hang_changed_.wait(lock, [this] { return !hung_ || under_way_ == 0; });
}

void FaultFs::CutPower() {
  const std::lock_guard lock(mutex_);
  dead_ = true;
}

void FaultFs::LoseUnsynced(std::mt19937& random, double probability) {
  constexpr size_t kSector = 512;
  std::bernoulli_distribution lost(probability);
  Heal();
  const std::lock_guard lock(mutex_);
  for (const auto& [path, unused] : unsynced_) {
    if (!std::filesystem::exists(path)) continue;
    std::string durable = DurableContents(path);
    std::string contents = ReadFile(path);
    // A file that is only appended to loses a tail; one that is written in place, any sector.
    const bool in_place = path.ends_with("/redo");
    for (size_t at = 0; at < contents.size(); at += kSector) {
      if (!lost(random)) continue;
      if (!in_place) {
        contents.resize(std::max(at, durable.size()));
        break;
      }
      const size_t length = std::min(kSector, contents.size() - at);
      durable.resize(std::max(durable.size(), at + length));
      contents.replace(at, length, durable, at, length);
    }
    std::ofstream(path, std::ios::binary) << contents;
  }
  unsynced_.clear();
  for (auto& [directory, undos] : std::exchange(changes_, {})) {
    for (; !undos.empty() && lost(random); undos.pop_back()) undos.back()();
  }
}

void FaultFs::Heal() {
  const std::lock_guard lock(mutex_);
  dead_ = false;
  until_failure_ = -1;
}

IOStatus FaultFs::Permit(uint64_t growth) {
  const std::lock_guard lock(mutex_);
  if (dead_) return IOStatus::IOError("the disk is gone");
  if (std::exchange(until_failure_, std::max(until_failure_ - 1, -1)) == 0) {
    failed_ = true;
    dead_ = persistently_;
    return IOStatus::IOError("an injected fault");
  }
  if (capacity_ && growth > 0 && UsedBytes() + growth > *capacity_) {
    return IOStatus::NoSpace("No space left on device");
  }
  return IOStatus::OK();
}

void FaultFs::NoteWrite(const std::string& path, uint64_t offset, std::string replaced) {
  const std::lock_guard lock(mutex_);
  if (!unsynced_.contains(path)) unsynced_[path] = {SizeOf(path)};
  if (!replaced.empty()) unsynced_[path].overwritten.emplace_back(offset, std::move(replaced));
}

std::string FaultFs::DurableContents(const std::string& path) const {
  std::string contents = ReadFile(path);
  const auto found = unsynced_.find(path);
  if (found == unsynced_.end()) return contents;
  const auto& [size, overwritten] = found->second;
  for (auto write = overwritten.rbegin(); write != overwritten.rend(); ++write) {
    const auto& [offset, bytes] = *write;
    if (offset <= contents.size()) contents.replace(offset, bytes.size(), bytes);
  }
  contents.resize(std::min<uint64_t>(size, contents.size()));
  return contents;
}

void FaultFs::ForgetWithin(const std::string& directory) {
  const auto is_within = [&](const auto& pair) {
    return (pair.first + "/").starts_with(directory + "/");
  };
  std::erase_if(unsynced_, is_within);
  std::erase_if(changes_, is_within);
}

IOStatus FaultFs::NoteSync(const std::string& path) {
  std::unique_lock lock(mutex_);
  const auto hook = sync_hook_;
  lock.unlock();
  if (hook) hook(path);
  const Operation operation(*this);
  IOStatus permitted = Permit(0);
  const std::lock_guard relock(mutex_);
  if (!permitted.ok()) return permitted;
  unsynced_.erase(path);
  changes_.erase(path);
  return permitted;
}

FaultFs::Undo FaultFs::UndoFor(const std::string& path) const {
  std::optional<std::string> contents;
  if (std::filesystem::is_regular_file(path)) {
    contents = DurableContents(path);
  }
  return [path, contents] {
    std::filesystem::remove_all(path);
    if (contents) std::ofstream(path, std::ios::binary) << *contents;
  };
}

void FaultFs::NoteChange(const std::string& path, Undo undo) {
  changes_[std::filesystem::path(path).parent_path()].push_back(std::move(undo));
}

IOStatus FaultFs::NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                  std::unique_ptr<rocksdb::FSWritableFile>* file,
                                  IODebugContext* debug) {
  const Operation operation(*this);
  IOStatus status = Permit(0);
  if (!status.ok()) return status;
  const std::lock_guard lock(mutex_);
  NoteChange(path, UndoFor(path));
  unsynced_.erase(path);
  status = target()->NewWritableFile(path, options, file, debug);
  if (status.ok()) *file = std::make_unique<AppendedFile>(*this, path, std::move(*file));
  return status;
}

IOStatus FaultFs::ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                     std::unique_ptr<rocksdb::FSWritableFile>* file,
                                     IODebugContext* debug) {
  const Operation operation(*this);
  IOStatus status = Permit(0);
  if (status.ok()) status = target()->ReopenWritableFile(path, options, file, debug);
  if (status.ok()) *file = std::make_unique<AppendedFile>(*this, path, std::move(*file));
  return status;
}

IOStatus FaultFs::NewDirectory(const std::string& path, const IOOptions& options,
                               std::unique_ptr<rocksdb::FSDirectory>* directory,
                               IODebugContext* debug) {
  IOStatus status = target()->NewDirectory(path, options, directory, debug);
  if (!status.ok()) return status;
  (*directory)->Close(options, debug).PermitUncheckedError();
  *directory = std::make_unique<Directory>(*this, path);
  return status;
}

IOStatus FaultFs::CreateDir(const std::string& path, const IOOptions& options,
                            IODebugContext* debug) {
  const Operation operation(*this);
  IOStatus status = Permit(0);
  const std::lock_guard lock(mutex_);
  if (status.ok()) status = target()->CreateDir(path, options, debug);
  if (!status.ok()) return status;
  ForgetWithin(path);
  NoteChange(path, UndoFor(path));
  return status;
}

IOStatus FaultFs::CreateDirIfMissing(const std::string& path, const IOOptions& options,
                                     IODebugContext* debug) {
  return std::filesystem::exists(path) ? IOStatus::OK() : CreateDir(path, options, debug);
}

IOStatus FaultFs::LinkFile(const std::string& from, const std::string& to, const IOOptions& options,
                           IODebugContext* debug) {
  const Operation operation(*this);
  IOStatus status = Permit(0);
  const std::lock_guard lock(mutex_);
  Undo undo = UndoFor(to);
  if (status.ok()) status = target()->LinkFile(from, to, options, debug);
  if (!status.ok()) return status;
  NoteChange(to, std::move(undo));
  if (unsynced_.contains(from)) unsynced_[to] = unsynced_[from];
  return status;
}

IOStatus FaultFs::NewRandomRWFile(const std::string& path, const rocksdb::FileOptions& options,
                                  std::unique_ptr<rocksdb::FSRandomRWFile>* file,
                                  IODebugContext* debug) {
  IOStatus status = target()->NewRandomRWFile(path, options, file, debug);
  if (status.ok()) *file = std::make_unique<RewrittenFile>(*this, path, std::move(*file));
  return status;
}

IOStatus FaultFs::RenameFile(const std::string& from, const std::string& to,
                             const IOOptions& options, IODebugContext* debug) {
  const Operation operation(*this);
  IOStatus permitted = Permit(0);
  if (!permitted.ok()) return permitted;
  const std::lock_guard lock(mutex_);
  Undo undo = [undo_from = UndoFor(from), undo_to = UndoFor(to)] {
    undo_to();
    undo_from();
  };
  const bool is_directory = std::filesystem::is_directory(from);
  if (is_directory) undo = [=] { std::rename(to.c_str(), from.c_str()); };
  IOStatus status = target()->RenameFile(from, to, options, debug);
  if (!status.ok()) return status;
  if (is_directory) {
    ForgetWithin(from);
    ForgetWithin(to);
  }
  NoteChange(to, std::move(undo));
  unsynced_.erase(to);
  if (auto unsynced = unsynced_.extract(from)) unsynced_[to] = unsynced.mapped();
  return status;
}

IOStatus FaultFs::DeleteFile(const std::string& path, const IOOptions& options,
                             IODebugContext* debug) {
  const Operation operation(*this);
  const std::lock_guard lock(mutex_);
  if (dead_) return IOStatus::IOError("the disk is gone");
  // The reserve is large, and holds nothing.
  if (std::filesystem::is_regular_file(path) && !path.ends_with("/reserve")) {
    NoteChange(path, UndoFor(path));
  }
  unsynced_.erase(path);
  return target()->DeleteFile(path, options, debug);
}

IOStatus FaultFs::GetFreeSpace(const std::string& path, const IOOptions& options, uint64_t* bytes,
                               IODebugContext* debug) {
  const std::lock_guard lock(mutex_);
  if (!capacity_) return target()->GetFreeSpace(path, options, bytes, debug);
  *bytes = *capacity_ - std::min(*capacity_, UsedBytes());
  return IOStatus::OK();
}

}  // namespace rowbank::test
