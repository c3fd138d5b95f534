#include "storage/verifier.h"

#include <sys/stat.h>

#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "rocksdb/db.h"
#include "rocksdb/filter_policy.h"
#include "rocksdb/sst_file_reader.h"
#include "rocksdb/table.h"
#include "storage/files.h"
#include "storage/read_only_fs.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

constexpr size_t kBlockCacheBytes = size_t{2} << 20;
constexpr size_t kReadaheadBytes = size_t{1} << 20;

// With these, opening a table file reads every piece of its filter, which its checksums skip.
rocksdb::Options ReaderOptions(const Environment& environment) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(kBlockCacheBytes);
  table.cache_index_and_filter_blocks = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::Options options;
  options.env = environment.env();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

}  // namespace

absl::Status CheckTableFile(Environment& environment, const std::string& path) {
  rocksdb::SstFileReader reader(ReaderOptions(environment));
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  options.readahead_size = kReadaheadBytes;
  rocksdb::Status status = reader.Open(path);
  if (status.ok()) status = reader.VerifyChecksum(options);
  return status.ok() ? absl::OkStatus() : absl::DataLossError(status.ToString());
}

Verifier::Verifier(Findings& findings, std::function<bool()> cancelled)
    : environment_(/*directory=*/"", kBlockCacheBytes, ReadOnlyFileSystem()),
      findings_(findings),
      cancelled_(std::move(cancelled)) {}

bool Verifier::Note(const absl::Status& status) {
  if (!status.ok()) findings_.problems.emplace_back(status.message());
  return status.ok();
}

std::optional<std::string> Verifier::CheckStore(const std::string& directory,
                                                std::optional<uint64_t> identity, Store* open,
                                                const Key& wanted) {
  const std::string log_path = Store::LogPath(directory);
  const std::string database_path = Store::DatabasePath(directory);
  identity_ = identity ? *identity : RedoLog::PeekIdentity(environment_.fs(), log_path);

  std::optional<std::vector<TableFile>> files;
  std::optional<std::string> value;
  absl::Status database_status;
  const auto check_log = [&](uint64_t committed) {
    files = ListFiles(database_path);
    const auto database =
        Database::Open(environment_, database_path, identity_, Database::Mode::kReadOnly);
    database_status = database.status();
    std::optional<LogCursor> start;
    if (database.ok()) {
      start = (*database)->opened_at();
      uint32_t index = 0;
      database_status = (*database)->Read(
          {&wanted, 1}, {&index, 1},
          [&](size_t, std::optional<std::string_view> stored) { value = stored; });
    }
    if (!Note(CheckLog(log_path, start, committed, wanted, value))) value.reset();
  };

  if (open != nullptr) open->state().database->KeepFiles();
  open != nullptr ? open->checkpointer().WithoutCheckpoints(check_log) : check_log(0);
  // A database that does not open has most likely been explained already.
  if (files && CheckFiles(*files)) Note(database_status);
  if (open != nullptr) open->state().database->StopKeepingFiles();
  return value;
}

void Verifier::CheckCut(const std::string& path) {
  const std::optional<std::vector<TableFile>> files = ListFiles(path);
  if (files && CheckFiles(*files))
    Note(Database::OpenLinked(environment_, path, identity_).status());
}

std::optional<std::vector<Verifier::TableFile>> Verifier::ListFiles(const std::string& database) {
  // These have RocksDB read its manifest, and let no table file stop it.
  rocksdb::Options options = ReaderOptions(environment_);
  options.paranoid_checks = false;
  options.max_open_files = 20;
  options.skip_stats_update_on_db_open = true;
  std::unique_ptr<rocksdb::DB> db;
#if ROCKSDB_MAJOR >= 10
  const absl::Status opened = ToStatus(rocksdb::DB::OpenForReadOnly(options, database, &db));
#else
  rocksdb::DB* raw = nullptr;
  const absl::Status opened = ToStatus(rocksdb::DB::OpenForReadOnly(options, database, &raw));
  db.reset(raw);
#endif
  if (!Note(Prefixed("the database " + database + " is missing or damaged", opened))) {
    return std::nullopt;
  }
  std::vector<rocksdb::LiveFileMetaData> live;
  db->GetLiveFilesMetaData(&live);
  std::vector<TableFile> files;
  files.reserve(live.size());
  for (const auto& file : live) files.push_back({database + file.name, file.size});
  return files;
}

bool Verifier::CheckFiles(const std::vector<TableFile>& files) {
  bool whole = true;
  for (const TableFile& file : files) {
    if (cancelled_()) return false;
    whole &= Note(CheckFile(file));
  }
  return whole;
}

absl::Status Verifier::CheckFile(const TableFile& file) {
  const std::string name = "the table file " + file.path;
  struct stat about = {};
  if (stat(file.path.c_str(), &about) != 0) return absl::DataLossError(name + " is missing");
  if (about.st_size != file.bytes) {
    return absl::DataLossError(
        absl::StrFormat("%s is damaged: it has %d bytes, not %d", name, about.st_size, file.bytes));
  }
  const auto [known, is_new] = read_files_.try_emplace(
      {about.st_ino, file.bytes, absl::ToUnixNanos(absl::TimeFromTimespec(about.st_mtim))});
  std::string& damage = known->second;
  if (is_new) {
    damage = std::string(CheckTableFile(environment_, file.path).message());
    ++findings_.files;
    findings_.bytes += about.st_size;
  }
  return damage.empty() ? absl::OkStatus() : absl::DataLossError(name + " is damaged: " + damage);
}

absl::Status Verifier::CheckLog(const std::string& path, const std::optional<LogCursor>& start,
                                uint64_t committed, const Key& wanted,
                                std::optional<std::string>& value) {
  LogCursor end = start.value_or(LogCursor());
  RB_ASSIGN_OR_RETURN(const auto log, RedoLog::Open(environment_.fs(), path, identity_, end, 0));
  ++findings_.files;
  if (!start) return absl::OkStatus();
  RB_RETURN_IF_ERROR(log->Replay([&](const Batch& batch, const LogCursor& cursor) {
    for (size_t i = 0; i < batch.count(); ++i) {
      if (batch.entry(i).key() == wanted) value = batch.entry(i).value();
    }
    findings_.bytes += static_cast<int64_t>(batch.record_bytes());
    end = cursor;
    return absl::OkStatus();
  }));
  if (end.position >= committed) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat(
      "the log %s is damaged: record %d cannot be read, though records up to %d were written", path,
      end.position + 1, committed));
}

}  // namespace rowbank::storage
