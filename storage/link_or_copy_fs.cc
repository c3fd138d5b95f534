#include "storage/link_or_copy_fs.h"

#include <atomic>
#include <cerrno>
#include <string>

#include "core/log.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::storage {
namespace {

class LinkOrCopy : public rocksdb::FileSystemWrapper {
 public:
  using FileSystemWrapper::FileSystemWrapper;
  const char* Name() const override { return "LinkOrCopy"; }

  rocksdb::IOStatus LinkFile(const std::string& from, const std::string& to,
                             const rocksdb::IOOptions& options,
                             rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus linked = target()->LinkFile(from, to, options, debug);
    if (linked.ok() || FileExists(to, options, debug).ok() ||
        !(linked.IsNotSupported() ||
          NamesError(linked.ToString(), {EPERM, EMLINK, ENOSYS, EOPNOTSUPP}))) {
      return linked;
    }
    rocksdb::IOStatus copied = Copy(from, to);
    if (!copied.ok()) {
      DeleteFile(to, options, debug).PermitUncheckedError();
    } else if (!warned_.exchange(true)) {
      LogWarning("the file system makes no hard links, so checkpoints and snapshots copy files: %s",
                 linked.ToString());
    }
    return copied;
  }

 private:
  rocksdb::IOStatus Copy(const std::string& from, const std::string& to) {
    std::unique_ptr<rocksdb::FSSequentialFile> source;
    std::unique_ptr<rocksdb::FSWritableFile> copy;
    rocksdb::IOStatus status = NewSequentialFile(from, {}, &source, nullptr);
    if (status.ok()) status = NewWritableFile(to, {}, &copy, nullptr);
    std::string buffer(size_t{256} << 10, '\0');
    while (status.ok()) {
      rocksdb::Slice piece;
      status = source->Read(buffer.size(), {}, &piece, buffer.data(), nullptr);
      if (!status.ok() || piece.empty()) break;
      status = copy->Append(piece, {}, nullptr);
    }
    if (status.ok()) status = copy->Sync({}, nullptr);
    return status.ok() ? copy->Close({}, nullptr) : status;
  }

  std::atomic<bool> warned_ = false;
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> LinkOrCopyFileSystem(
    const std::shared_ptr<rocksdb::FileSystem>& base) {
  return std::make_shared<LinkOrCopy>(base);
}

}  // namespace rowbank::storage
