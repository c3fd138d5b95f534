#include "storage/guarded_fs.h"

#include <string>
#include <utility>

#include "rocksdb/file_system.h"

namespace rowbank::storage {
namespace {

class Guarded : public rocksdb::FileSystemWrapper {
  using Debug = rocksdb::IODebugContext*;
  using FileOptions = const rocksdb::FileOptions&;
  using PathName = const std::string&;
  using Options = const rocksdb::IOOptions&;
  using Status = rocksdb::IOStatus;
  using Writable = std::unique_ptr<rocksdb::FSWritableFile>*;

 public:
  Guarded(const std::shared_ptr<FileSystem>& base, std::function<absl::Status()> guard)
      : FileSystemWrapper(base), guard_(std::move(guard)) {}
  const char* Name() const override { return "Guarded"; }

  Status NewWritableFile(PathName path, FileOptions options, Writable file, Debug debug) override {
    return Call(&FileSystem::NewWritableFile, path, options, file, debug);
  }
  Status ReopenWritableFile(PathName path, FileOptions options, Writable file,
                            Debug debug) override {
    return Call(&FileSystem::ReopenWritableFile, path, options, file, debug);
  }
  Status NewRandomRWFile(PathName path, FileOptions options,
                         std::unique_ptr<rocksdb::FSRandomRWFile>* file, Debug debug) override {
    return Call(&FileSystem::NewRandomRWFile, path, options, file, debug);
  }
  Status CreateDir(PathName path, Options options, Debug debug) override {
    return Call(&FileSystem::CreateDir, path, options, debug);
  }
  Status CreateDirIfMissing(PathName path, Options options, Debug debug) override {
    return Call(&FileSystem::CreateDirIfMissing, path, options, debug);
  }
  Status DeleteFile(PathName path, Options options, Debug debug) override {
    return Call(&FileSystem::DeleteFile, path, options, debug);
  }
  Status DeleteDir(PathName path, Options options, Debug debug) override {
    return Call(&FileSystem::DeleteDir, path, options, debug);
  }
  Status RenameFile(PathName from, PathName to, Options options, Debug debug) override {
    return Call(&FileSystem::RenameFile, from, to, options, debug);
  }
  Status LinkFile(PathName from, PathName to, Options options, Debug debug) override {
    return Call(&FileSystem::LinkFile, from, to, options, debug);
  }

 private:
  Status Call(auto method, const auto&... arguments) {
    const absl::Status allowed = guard_();
    if (!allowed.ok()) return Status::IOError(std::string(allowed.message()));
    return (target()->*method)(arguments...);
  }

  const std::function<absl::Status()> guard_;
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> GuardedFileSystem(
    const std::shared_ptr<rocksdb::FileSystem>& base, std::function<absl::Status()> guard) {
  return std::make_shared<Guarded>(base, std::move(guard));
}

}  // namespace rowbank::storage
