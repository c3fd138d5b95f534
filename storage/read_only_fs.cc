#include "storage/read_only_fs.h"

#include <string>
#include <utility>

#include "rocksdb/file_system.h"

namespace rowbank::storage {
namespace {

using rocksdb::FileOptions;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;
using Path = const std::string&;
using WritableFile = std::unique_ptr<rocksdb::FSWritableFile>;

IOStatus Refused() { return IOStatus::NotSupported("the files are only being read"); }

class ReadOnlyFile : public rocksdb::FSRandomRWFile {
 public:
  explicit ReadOnlyFile(std::unique_ptr<rocksdb::FSRandomAccessFile> file)
      : file_(std::move(file)) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions& options, Slice* result,
                char* scratch, IODebugContext* debug) const override {
    return file_->Read(offset, size, options, result, scratch, debug);
  }
  IOStatus Write(uint64_t, const Slice&, const IOOptions&, IODebugContext*) override {
    return Refused();
  }
  IOStatus Flush(const IOOptions&, IODebugContext*) override { return Refused(); }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return Refused(); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }

 private:
  std::unique_ptr<rocksdb::FSRandomAccessFile> file_;
};

class ReadOnly : public rocksdb::FileSystemWrapper {
 public:
  ReadOnly() : FileSystemWrapper(FileSystem::Default()) {}
  const char* Name() const override { return "ReadOnly"; }

  IOStatus NewRandomRWFile(Path path, const FileOptions& options,
                           std::unique_ptr<rocksdb::FSRandomRWFile>* result,
                           IODebugContext* debug) override {
    std::unique_ptr<rocksdb::FSRandomAccessFile> file;
    IOStatus opened = NewRandomAccessFile(path, options, &file, debug);
    if (opened.ok()) *result = std::make_unique<ReadOnlyFile>(std::move(file));
    return opened;
  }
  IOStatus NewWritableFile(Path, const FileOptions&, WritableFile*, IODebugContext*) override {
    return Refused();
  }
  IOStatus ReopenWritableFile(Path, const FileOptions&, WritableFile*, IODebugContext*) override {
    return Refused();
  }
  IOStatus NewLogger(Path, const IOOptions&, std::shared_ptr<rocksdb::Logger>*,
                     IODebugContext*) override {
    return Refused();
  }
  IOStatus CreateDir(Path, const IOOptions&, IODebugContext*) override { return Refused(); }
  IOStatus CreateDirIfMissing(Path, const IOOptions&, IODebugContext*) override {
    return Refused();
  }
  IOStatus DeleteFile(Path, const IOOptions&, IODebugContext*) override { return Refused(); }
  IOStatus DeleteDir(Path, const IOOptions&, IODebugContext*) override { return Refused(); }
  IOStatus RenameFile(Path, Path, const IOOptions&, IODebugContext*) override { return Refused(); }
  IOStatus LinkFile(Path, Path, const IOOptions&, IODebugContext*) override { return Refused(); }
  // So that no disk looks full.
  IOStatus GetFreeSpace(Path, const IOOptions&, uint64_t*, IODebugContext*) override {
    return Refused();
  }
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> ReadOnlyFileSystem() { return std::make_shared<ReadOnly>(); }

}  // namespace rowbank::storage
