// A disk that misbehaves on request.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "rocksdb/file_system.h"

namespace rowbank::test {

// Passes everything to the real file system, within one directory, except for syncs, which it only
// takes note of. It covers the redo log and RocksDB alike. Thread-safe.
class FaultFs : public rocksdb::FileSystemWrapper {
 public:
  explicit FaultFs(std::string root);
  const char* Name() const override { return "FaultFs"; }

  // The disk holds only so many bytes. With nullopt it is as large as the real one.
  void SetCapacity(std::optional<uint64_t> bytes);
  uint64_t UsedBytes() const;

  // The write, sync or rename after the next `count` fails, having written half; with
  // `persistently`, so do all later ones.
  void FailAfter(int count, bool persistently);
  bool HasFailed() const;

  // Runs before each sync, with the file's path.
  void OnSync(std::function<void(const std::string&)> hook);

  // While this is on, every change and sync waits. Turning it on waits for the changes under way.
  void Hang(bool on);

  // From now on nothing reaches the disk.
  void CutPower();
  // Once every file is closed, or the disk hangs: of what was written and not synced, takes back
  // each sector with that probability, and likewise the latest changes to each directory. Then the
  // disk works again.
  void LoseUnsynced(std::mt19937& random, double probability);
  // Works again, with every written byte in place, as after the death of a process.
  void Heal();

  rocksdb::IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSWritableFile>* file,
                                    rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus NewRandomRWFile(const std::string& path, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSRandomRWFile>* file,
                                    rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                       std::unique_ptr<rocksdb::FSWritableFile>* file,
                                       rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus NewDirectory(const std::string& path, const rocksdb::IOOptions& options,
                                 std::unique_ptr<rocksdb::FSDirectory>* directory,
                                 rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus CreateDir(const std::string& path, const rocksdb::IOOptions& options,
                              rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus CreateDirIfMissing(const std::string& path, const rocksdb::IOOptions& options,
                                       rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus LinkFile(const std::string& from, const std::string& to,
                             const rocksdb::IOOptions& options,
                             rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus RenameFile(const std::string& from, const std::string& to,
                               const rocksdb::IOOptions& options,
                               rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus DeleteFile(const std::string& path, const rocksdb::IOOptions& options,
                               rocksdb::IODebugContext* debug) override;
  rocksdb::IOStatus GetFreeSpace(const std::string& path, const rocksdb::IOOptions& options,
                                 uint64_t* bytes, rocksdb::IODebugContext* debug) override;

 private:
  class AppendedFile;
  class RewrittenFile;
  class Directory;
  class Operation;
  using Undo = std::function<void()>;
  // What the writes since a file's last sync have replaced.
  struct Unsynced {
    uint64_t size;
    std::vector<std::pair<uint64_t, std::string>> overwritten = {};  // By offset, oldest first.
  };

  // Whether an operation that adds `growth` bytes to the disk goes through.
  rocksdb::IOStatus Permit(uint64_t growth);
  // Call it before each write, with the bytes that it is about to replace.
  void NoteWrite(const std::string& path, uint64_t offset = 0, std::string replaced = "");
  rocksdb::IOStatus NoteSync(const std::string& path);
  // What would put `path` back as it is on disk now. These four need the lock.
  Undo UndoFor(const std::string& path) const;
  std::string DurableContents(const std::string& path) const;
  // Takes all that is within a directory for synced, since its paths are about to mean other files.
  void ForgetWithin(const std::string& directory);
  void NoteChange(const std::string& path, Undo undo);

  const std::string root_;
  mutable std::mutex mutex_;  // Guards all below.
  std::optional<uint64_t> capacity_;
  int until_failure_ = -1;
  bool persistently_ = false;
  bool failed_ = false;
  bool dead_ = false;
  bool hung_ = false;
  int under_way_ = 0;
  std::condition_variable hang_changed_;
  std::function<void(const std::string&)> sync_hook_;
  std::map<std::string, Unsynced> unsynced_;
  std::map<std::string, std::vector<Undo>> changes_;  // To each directory since its last sync.
};

}  // namespace rowbank::test
