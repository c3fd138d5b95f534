#include "server/catalog/snapshot_files.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>
#include <set>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "server/catalog/stored.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

constexpr size_t kIdDigits = 16;
constexpr char kFolder[] = "/snapshots";
// These end a directory's name while it is made, by RocksDB or by a trim, and while it is deleted.
constexpr char kMakingSuffix[] = ".tmp";
constexpr char kDeletingSuffix[] = ".old";
// To copy more of one shard would keep the caller waiting for too long.
constexpr uint64_t kMaxTrimmedBytes = uint64_t{128} << 20;

absl::StatusOr<std::vector<std::string>> Children(rocksdb::FileSystem& fs,
                                                  const std::string& path) {
  std::vector<std::string> names;
  absl::Status listed = storage::ToStatus(fs.GetChildren(path, {}, &names, nullptr));
  if (listed.ok() || absl::IsNotFound(listed)) return names;
  return listed;
}

absl::Status RemoveDirectory(rocksdb::FileSystem& fs, const std::string& path) {
  if (fs.FileExists(path, {}, nullptr).IsNotFound()) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(const std::vector<std::string> names, Children(fs, path));
  for (const std::string& name : names) {
    RB_RETURN_IF_ERROR(
        storage::ToStatus(fs.DeleteFile(absl::StrFormat("%s/%s", path, name), {}, nullptr)));
    KillPoint("snapshot.removing");
  }
  return storage::ToStatus(fs.DeleteDir(path, {}, nullptr));
}

absl::Status RemovePartialDirectories(rocksdb::FileSystem& fs, const std::string& path) {
  RB_RETURN_IF_ERROR(RemoveDirectory(fs, path + kMakingSuffix));
  return RemoveDirectory(fs, path + kDeletingSuffix);
}

absl::Status RenameAndRemove(const storage::Store& store, const std::string& path) {
  rocksdb::FileSystem& fs = store.environment().fs();
  if (fs.FileExists(path, {}, nullptr).IsNotFound()) return absl::OkStatus();
  const std::string renamed = path + kDeletingSuffix;
  storage::DiskReserve& reserve = store.environment().reserve();
  RB_RETURN_IF_ERROR(
      reserve.Spend([&] { return storage::ToStatus(fs.RenameFile(path, renamed, {}, nullptr)); }));
  RB_RETURN_IF_ERROR(
      reserve.Spend([&] { return storage::SyncDirectory(fs, store.directory() + kFolder); }));
  return RemoveDirectory(fs, renamed);
}

// Leaves `message` alone if the key has no value.
absl::Status ReadMessage(storage::Database& database, const storage::Key& key,
                         google::protobuf::MessageLite& message) {
  uint32_t index = 0;
  bool parsed = true;
  RB_RETURN_IF_ERROR(
      database.Read({&key, 1}, {&index, 1}, [&](size_t, std::optional<std::string_view> value) {
        if (value) parsed = message.ParseFromArray(value->data(), static_cast<int>(value->size()));
      }));
  return parsed ? absl::OkStatus()
                : absl::DataLossError(absl::StrFormat("a %s is damaged", message.GetTypeName()));
}

absl::Status KeepOnlyTables(const storage::Store& store, const std::string& path,
                            std::span<const uint32_t> generations) {
  rocksdb::FileSystem& fs = store.environment().fs();
  const std::string trimmed = path + kMakingSuffix;
  std::set<uint32_t> kept(generations.begin(), generations.end());
  kept.insert(0);  // The shard's own values.
  {
    RB_ASSIGN_OR_RETURN(const auto linked,
                        storage::Database::OpenLinked(store.environment(), path, store.identity()));
    uint64_t bytes = 0;
    for (const uint32_t table : kept) bytes += linked->BytesOf(table);
    if (bytes > std::min(kMaxTrimmedBytes, linked->LiveBytes() / 2)) return absl::OkStatus();
    RB_RETURN_IF_ERROR(RemovePartialDirectories(fs, path));
    // The links are as good a snapshot, and they need no room on the disk.
    if (!linked->Extract(trimmed, std::vector(kept.begin(), kept.end())).ok()) {
      return RemoveDirectory(fs, trimmed);
    }
  }
  RB_RETURN_IF_ERROR(RenameAndRemove(store, path));
  RB_RETURN_IF_ERROR(storage::ToStatus(fs.RenameFile(trimmed, path, {}, nullptr)));
  return storage::SyncDirectory(fs, store.directory() + kFolder);
}

}  // namespace

std::string SnapshotPath(const std::string& store_directory, uint64_t id) {
  return absl::StrFormat("%s%s/%016x", store_directory, kFolder, id);
}

std::string SnapshotPath(const storage::Store& store, uint64_t id) {
  return SnapshotPath(store.directory(), id);
}

absl::StatusOr<std::set<uint64_t>> SnapshotsInCatalog(storage::Store& store) {
  stored::Catalog catalog;
  RB_RETURN_IF_ERROR(Load(store, kCatalogKey, catalog).status());
  return std::set<uint64_t>(catalog.snapshots().begin(), catalog.snapshots().end());
}

absl::StatusOr<std::vector<uint64_t>> ListSnapshotFiles(const storage::Store& store) {
  RB_ASSIGN_OR_RETURN(const auto names,
                      Children(store.environment().fs(), store.directory() + kFolder));
  std::set<uint64_t> ids;
  for (const std::string_view name : names) {
    uint64_t id = 0;
    const char* const end = std::from_chars(name.begin(), name.end(), id, 16).ptr;
    const std::string_view rest(end, name.end());
    const bool is_ours = rest.empty() || rest == kMakingSuffix || rest == kDeletingSuffix;
    if (is_ours && end == name.begin() + kIdDigits) ids.insert(id);
  }
  return std::vector(ids.begin(), ids.end());
}

absl::StatusOr<std::vector<uint64_t>> ListWholeSnapshots(storage::Store& store) {
  store.checkpointer().SettleCut();
  const absl::MutexLock lock(&store.cut_directories().mutex);
  RB_ASSIGN_OR_RETURN(std::vector<uint64_t> ids, ListSnapshotFiles(store));
  std::erase_if(ids, [&](uint64_t id) {
    return !store.environment().fs().FileExists(SnapshotPath(store, id), {}, nullptr).ok();
  });
  return ids;
}

absl::Status RemoveSnapshotFiles(const storage::Store& store, uint64_t id) {
  const std::string path = SnapshotPath(store, id);
  const absl::MutexLock lock(&store.cut_directories().mutex);
  RB_RETURN_IF_ERROR(RemovePartialDirectories(store.environment().fs(), path));
  return RenameAndRemove(store, path);
}

absl::Status RemovePartialSnapshots(storage::Store& store) {
  RB_ASSIGN_OR_RETURN(const std::set<uint64_t> listed, SnapshotsInCatalog(store));
  const absl::MutexLock lock(&store.cut_directories().mutex);
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> ids, ListSnapshotFiles(store));
  for (const uint64_t id : ids) {
    const std::string path = SnapshotPath(store, id);
    RB_RETURN_IF_ERROR(RemovePartialDirectories(store.environment().fs(), path));
    if (listed.contains(id)) continue;
    // RocksDB names a cut's directory before it syncs it, and the catalog may yet list this one.
    const absl::Status opened =
        storage::Database::OpenLinked(store.environment(), path, store.identity()).status();
    if (absl::IsDataLoss(opened)) RB_RETURN_IF_ERROR(RenameAndRemove(store, path));
  }
  return absl::OkStatus();
}

absl::Status TrimSnapshot(const storage::Store& store, uint64_t id,
                          std::span<const uint32_t> generations) {
  if (generations.empty()) return absl::OkStatus();
  const std::string path = SnapshotPath(store, id);
  storage::CutDirectories& directories = store.cut_directories();
  const absl::MutexLock lock(&directories.mutex);
  if (directories.last_rewritten == path) return absl::OkStatus();
  RB_RETURN_IF_ERROR(KeepOnlyTables(store, path, generations));
  directories.last_rewritten = path;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ShardSnapshot>> ShardSnapshot::Open(
    const storage::Store& store, const v1::SnapshotEntry& listed) {
  const uint64_t id = listed.info().id();
  std::unique_ptr<ShardSnapshot> snapshot(new ShardSnapshot);
  snapshot->ns_ = listed.namespace_();
  snapshot->created_ = absl::FromUnixMillis(listed.info().created_unix_ms());
  RB_ASSIGN_OR_RETURN(snapshot->database_,
                      storage::Database::OpenLinked(store.environment(), SnapshotPath(store, id),
                                                    store.identity()));
  snapshot->chosen_.assign(listed.generations().begin(), listed.generations().end());
  std::ranges::sort(snapshot->chosen_);
  return snapshot;
}

absl::StatusOr<std::shared_ptr<ShardTable>> ShardSnapshot::Find(uint32_t generation) const {
  if (!chosen_.empty() && !std::ranges::binary_search(chosen_, generation)) return nullptr;
  v1::CatalogEntry entry;
  stored::TableState state;
  RB_RETURN_IF_ERROR(ReadMessage(*database_, CatalogEntryKey(generation), entry));
  if (!entry.has_spec() || entry.draft() || (entry.temporary() && chosen_.empty())) return nullptr;
  if (entry.namespace_() != ns_) return nullptr;  // The files are those of the whole shard.
  RB_RETURN_IF_ERROR(ReadMessage(*database_, TableStateKey(generation), state));
  return ShardTable::FromEntry(entry, state, moment());
}

absl::Status ShardSnapshot::Peek(std::span<const storage::Key> keys,
                                 storage::ValueVisitor visit) const {
  std::vector<uint32_t> indexes(keys.size());
  std::iota(indexes.begin(), indexes.end(), 0);
  std::string aligned;  // As a store's values are.
  return database_->Read(keys, indexes, [&](size_t i, std::optional<std::string_view> value) {
    if (value) value = aligned.assign(*value);
    visit(i, value);
  });
}

absl::StatusOr<v1::CountSnapshotResponse> ShardSnapshot::Count() const {
  stored::Catalog catalog;
  RB_RETURN_IF_ERROR(ReadMessage(*database_, kCatalogKey, catalog));
  v1::CountSnapshotResponse response;
  for (const uint32_t generation : catalog.generations()) {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, Find(generation));
    if (table == nullptr) continue;
    v1::CountSnapshotResponse::Table& counted = *response.add_tables();
    *counted.mutable_entry() = table->ToEntry();
    counted.mutable_counts()->set_rows_stored(table->rows_stored);
    counted.mutable_counts()->set_step(table->step);
  }
  auto& tables = *response.mutable_tables();
  std::sort(tables.pointer_begin(), tables.pointer_end(), [](const auto* a, const auto* b) {
    return a->entry().spec().name() < b->entry().spec().name();
  });
  return response;
}

}  // namespace rowbank::server
