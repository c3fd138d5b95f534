#include "storage/deferred_deletes.h"

#include "rocksdb/file_system.h"

namespace rowbank::storage {
namespace {

thread_local std::vector<std::string>* deferred = nullptr;

class DeferringFileSystem : public rocksdb::FileSystemWrapper {
 public:
  using FileSystemWrapper::FileSystemWrapper;
  const char* Name() const override { return "DeferringFileSystem"; }

  rocksdb::IOStatus DeleteFile(const std::string& path, const rocksdb::IOOptions& options,
                               rocksdb::IODebugContext* debug) override {
    if (deferred == nullptr) return target()->DeleteFile(path, options, debug);
    deferred->push_back(path);
    return rocksdb::IOStatus::OK();
  }
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> DeferredDeletes::Wrap(
    const std::shared_ptr<rocksdb::FileSystem>& base) {
  return std::make_shared<DeferringFileSystem>(base);
}

DeferredDeletes::DeferredDeletes(std::vector<std::string>& paths) { deferred = &paths; }

DeferredDeletes::~DeferredDeletes() { deferred = nullptr; }

}  // namespace rowbank::storage
