#include "storage/database.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "rocksdb/convenience.h"
#include "rocksdb/db.h"
#include "rocksdb/file_system.h"
#include "rocksdb/listener.h"
#include "rocksdb/sst_file_writer.h"
#include "rocksdb/utilities/checkpoint.h"
#include "storage/disk_key.h"
#include "storage/files.h"
#include "storage/job_counting_env.h"
#include "storage/rocksdb_options.h"
#include "storage/sort_slots.h"

#define ROWBANK_ROCKSDB_DELETES_FILES (ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR < 911)

namespace rowbank::storage {
namespace {

// From how many files on they are merged. It varies with the shard's identity: with one number, all
// shards would be at their largest, and would want compacting, at the same time.
int FilesToCompact(uint64_t identity, bool eager) {
  return (eager ? 7 : 16) + static_cast<int>(identity % 4);
}
// From this many on, a checkpoint waits a little.
constexpr int kFilesToWait = 24;

// Deleted values are worth a Reclaim once they take a quarter of the files, and this much.
constexpr uint64_t kLeastDeletedBytes = 256 << 10;

constexpr Key kCheckpointKey = {.table = 0, .kind = Kind::kCheckpoint};

struct CheckpointRecord {
  uint32_t version;
  uint32_t unused;
  uint64_t identity;
  LogCursor cursor;
  uint64_t garbage_bytes;
};
static_assert(sizeof(CheckpointRecord) == 56);

uint64_t Property(rocksdb::DB& db, const char* name) {
  uint64_t value = 0;
  return db.GetIntProperty(name, &value) ? value : 0;
}

int64_t TimesBlocked() {
  rusage usage = {};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// A file that the database needs and cannot find is lost data.
absl::Status ReadStatus(const rocksdb::Status& status) {
  const absl::Status result = ToStatus(status);
  return absl::IsNotFound(result) ? absl::DataLossError(result.message()) : result;
}

bool IsTableFile(std::string_view name) {
  return name.ends_with(".sst") && name.find_first_not_of("0123456789") == name.rfind('.');
}

}  // namespace

class Database::Listener : public rocksdb::EventListener {
 public:
  explicit Listener(Database& database) : database_(database) {}

  void OnCompactionCompleted(rocksdb::DB* /*db*/, const rocksdb::CompactionJobInfo& job) override {
    if (!job.status.ok()) return;
    const rocksdb::CompactionJobStats& stats = job.stats;
    CompactionCounts& counts = database_.compactions_;
    ++counts.count;
    counts.bytes_written += stats.total_output_bytes;
    counts.microseconds += stats.elapsed_micros;
    database_.NoteFreed(stats.total_input_bytes -
                        std::min(stats.total_input_bytes, stats.total_output_bytes));
    database_.background_trouble_.End();
  }

  // RocksDB takes any error of the disk but ENOSPC for fatal. A compaction that has failed has
  // changed nothing, though, and once the error is cleared RocksDB tries it again every second.
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    const absl::Status cause = Prefixed("the database " + database_.path_, ToStatus(*error));
    const bool in_compaction = reason == rocksdb::BackgroundErrorReason::kCompaction;
    if (error->severity() >= rocksdb::Status::kHardError) {
      if (!error->IsIOError()) {
        database_.damaged_ = true;
      } else if (in_compaction) {
        *error = rocksdb::Status::OK();
      } else {
        database_.stopped_ = true;
      }
    }
    database_.background_trouble_.Note(cause).IgnoreError();
    database_.NoteDamage(ToStatus(*error)).IgnoreError();
    if (in_compaction) ++database_.compactions_.failures;
  }

  // See Database::Resume.
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status error,
                            bool* automatic) override {
    if (error.severity() >= rocksdb::Status::kHardError) *automatic = false;
  }

 private:
  Database& database_;
};

Database::Database(Environment& environment, std::string path, uint64_t identity)
    : environment_(environment),
      path_(std::move(path)),
      identity_(identity),
      env_(std::make_unique<JobCountingEnv>(environment.env())) {}

Database::~Database() = default;

std::shared_ptr<rocksdb::DB> Database::db() const {
  const absl::MutexLock lock(&db_mutex_);
  return db_;
}

absl::Status Database::Create(Environment& environment, const std::string& path, uint64_t identity,
                              const LogCursor& cursor) {
  Database database(environment, path, identity);
  RB_RETURN_IF_ERROR(database.Start(Mode::kCreate));
  return database.Ingest({}, cursor);
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(Environment& environment,
                                                         const std::string& path, uint64_t identity,
                                                         Mode mode) {
  if (environment.fs().FileExists(path + "/CURRENT", {}, nullptr).IsNotFound()) {
    return absl::DataLossError("the database " + path + " is missing");
  }
  std::unique_ptr<Database> database(new Database(environment, path, identity));
  const auto start = [&] { return database->Start(mode); };
  absl::Status started = mode == Mode::kReadWrite ? environment.reserve().Spend(start) : start();
  if (absl::IsResourceExhausted(started) && mode == Mode::kReadWrite) {
    database->read_only_for_now_ = true;
    started = database->Start(Mode::kReadOnly);
  }
  RB_RETURN_IF_ERROR(started);
  RB_RETURN_IF_ERROR(database->ReadCheckpoint());
  database->reports_damage_ = mode == Mode::kReadWrite;
  return database;
}

// RocksDB takes a manifest that is cut short, or has a wrong length in a record, for one with a
// torn tail, and opens an earlier state. A live database's log gives that away. Here the later
// files do, since only those of the manifest were linked.
absl::StatusOr<std::unique_ptr<Database>> Database::OpenLinked(Environment& environment,
                                                               const std::string& path,
                                                               uint64_t identity) {
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Database> database,
                      Open(environment, path, identity, Mode::kReadOnly));
  std::vector<std::string> names;
  RB_RETURN_IF_ERROR(ToStatus(environment.fs().GetChildren(path, {}, &names, nullptr)));
  const auto present = std::ranges::count_if(names, IsTableFile);
  const auto listed = std::ssize(database->Files());
  if (present <= listed) return database;
  return absl::DataLossError(absl::StrFormat(
      "the database %s is damaged: its manifest lists only %d of its %d table files", path, listed,
      present));
}

absl::Status Database::Start(Mode mode) {
  rocksdb::Options options = MakeOptions(environment_);
  options.env = env_.get();
  options.level0_file_num_compaction_trigger = FilesToCompact(identity_, eager_);
  options.listeners.push_back(std::make_shared<Listener>(*this));
  options.create_if_missing = options.error_if_exists = mode == Mode::kCreate;
  const auto open = [&](auto* db) {
    return mode == Mode::kReadOnly ? rocksdb::DB::OpenForReadOnly(options, path_, db)
                                   : rocksdb::DB::Open(options, path_, db);
  };
  std::unique_ptr<rocksdb::DB> opened;
#if ROCKSDB_MAJOR >= 10
  RB_RETURN_IF_ERROR(ReadStatus(open(&opened)));
#else
  rocksdb::DB* raw = nullptr;
  RB_RETURN_IF_ERROR(ReadStatus(open(&raw)));
  opened.reset(raw);
#endif
  const bool writes = mode != Mode::kReadOnly;
  if (writes) writer_open_ = true;
  std::shared_ptr<rocksdb::DB> shared(opened.release(), [this, writes](rocksdb::DB* db) {
    std::default_delete<rocksdb::DB>()(db);
    if (writes) writer_open_ = false;
  });
  const absl::MutexLock lock(&db_mutex_);
  db_.swap(shared);
  return absl::OkStatus();
}

// RocksDB's own Resume refuses after most errors, and in 7.8 the next ingestion after it aborts the
// process. So the database is opened anew, and a read-only instance serves reads in between.
absl::Status Database::Resume(std::span<const std::string> leftovers) {
  const absl::MutexLock lock(&resume_mutex_);
  if (stopped_ && !read_only_for_now_) {
    const std::shared_ptr<rocksdb::DB> old = db();
    old->DisableFileDeletions().PermitUncheckedError();
    rocksdb::CancelAllBackgroundWork(old.get());
    RB_RETURN_IF_ERROR(Start(Mode::kReadOnly));
    read_only_for_now_ = true;
    // On a full disk, opening it for writing may need their room.
    const std::vector<File> live = Files();
    for (const std::string& path : leftovers) {
      const auto is_it = [&](const File& file) { return path.ends_with(file.name); };
      if (!path.ends_with(".sst") || std::ranges::any_of(live, is_it)) continue;
      environment_.fs().DeleteFile(path, {}, nullptr).PermitUncheckedError();
    }
  }
  if (read_only_for_now_) {
    // The old instance closes with its last reader, which may be a scan of the caller's own.
    for (const absl::Time deadline = SteadyNow() + absl::Seconds(2); writer_open_;) {
      if (SteadyNow() > deadline) return absl::UnavailableError(path_ + " is being reopened");
      absl::SleepFor(absl::Milliseconds(5));
    }
    stopped_ = false;
    RB_RETURN_IF_ERROR(Start(Mode::kReadWrite));
    read_only_for_now_ = false;
  }
  // The work that failed has been done since, or is no longer needed.
  if (!env_->has_jobs() && !stopped_ && !damaged_) background_trouble_.End();
  return absl::OkStatus();
}

absl::Status Database::ReadCheckpoint() {
  std::string value;
  RB_RETURN_IF_ERROR(Prefixed("the checkpoint of " + path_,
                              ReadStatus(db()->Get({}, DiskKey(kCheckpointKey).slice(), &value))));
  CheckpointRecord record = {};
  value.copy(reinterpret_cast<char*>(&record), sizeof(record));
  RB_RETURN_IF_ERROR(CheckFormatVersion(path_, record.version, kDatabaseFormat));
  if (value.size() != sizeof(record) || record.identity != identity_) {
    return absl::DataLossError("the database " + path_ + " belongs to another shard");
  }
  opened_at_ = record.cursor;

  // The garbage is gone if a compaction has since removed the marks of the deletes.
  rocksdb::TablePropertiesCollection files;
  RB_RETURN_IF_ERROR(ReadStatus(db()->GetPropertiesOfAllTables(&files)));
  for (const auto& [name, properties] : files) {
    if (properties->num_range_deletions + properties->num_deletions > 0)
      garbage_bytes_ = record.garbage_bytes;
  }
  return absl::OkStatus();
}

absl::Status Database::Read(std::span<const Key> keys, std::span<uint32_t> indexes,
                            ValueVisitor visit) {
  // RocksDB takes keys 32 at a time, and each value pins its block until it is reset.
  constexpr size_t kAtOnce = 32;
  constexpr uint64_t kGroupsPerFill = 8;
  std::sort(indexes.begin(), indexes.end(),
            [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });

  const std::shared_ptr<rocksdb::DB> db = this->db();
  absl::Mutex mutex;
  absl::Status error;
  const auto read_group = [&](size_t group) {
    const std::span<uint32_t> own =
        indexes.subspan(group * kAtOnce, std::min(kAtOnce, indexes.size() - group * kAtOnce));
    std::array<DiskKey, kAtOnce> disk_keys;
    std::array<rocksdb::Slice, kAtOnce> slices;
    std::array<rocksdb::PinnableSlice, kAtOnce> values;
    std::array<rocksdb::Status, kAtOnce> statuses;
    for (size_t i = 0; i < own.size(); ++i) {
      disk_keys[i] = DiskKey(keys[own[i]]);
      slices[i] = disk_keys[i].slice();
    }
    // Rows have a cache of their own. Few reads add to the block cache, which is enough for the
    // filters and indexes to get there, and spares most blocks of rows a useless stay.
    rocksdb::ReadOptions options;
    options.fill_cache = groups_read_++ % kGroupsPerFill == 0;
    db->MultiGet(options, db->DefaultColumnFamily(), own.size(), slices.data(), values.data(),
                 statuses.data(), /*sorted_input=*/true);
    const absl::MutexLock lock(&mutex);
    for (size_t i = 0; i < own.size() && error.ok(); ++i) {
      if (statuses[i].IsNotFound()) {
        visit(own[i], std::nullopt);
      } else if (statuses[i].ok()) {
        visit(own[i], values[i].ToStringView());
      } else {
        error = ReadStatus(statuses[i]);
      }
    }
  };

  const size_t groups = (indexes.size() + kAtOnce - 1) / kAtOnce;
  size_t next = 0;
  // This thread goes on alone for as long as the page cache serves most keys.
  for (bool waited = false; next < groups && !waited && error.ok(); ++next) {
    const int64_t before = groups > 1 ? TimesBlocked() : 0;
    read_group(next);
    waited = groups > 1 && TimesBlocked() - before >= kAtOnce / 4;
  }
  if (next < groups && error.ok()) {
    environment_.readers().ParallelFor(groups - next, [&](size_t i) { read_group(next + i); });
  }
  return NoteDamage(std::move(error));
}

absl::Status Database::NoteDamage(absl::Status result) {
  if (absl::IsDataLoss(result) && reports_damage_) {
    damage_.Begin(absl::StrFormat("the database %s is damaged: %s", path_, result.message()));
  }
  return result;
}

absl::Status Database::Scan(const Key& first, ScanVisitor visit, Scope scope) {
  const size_t prefix_bytes = scope == Scope::kKind    ? DiskKey::kTableAndKindBytes
                              : scope == Scope::kTable ? DiskKey::kTableBytes
                                                       : 0;
  const DiskKey start(first);
  const rocksdb::Slice prefix(start.slice().data(), prefix_bytes);
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  const std::shared_ptr<rocksdb::DB> db = this->db();
  const std::unique_ptr<rocksdb::Iterator> it(db->NewIterator(options));
  for (it->Seek(start.slice()); it->Valid() && it->key().starts_with(prefix); it->Next()) {
    if (it->key().size() != DiskKey::kBytes) {
      return NoteDamage(
          absl::DataLossError("the database " + path_ + " has a key of the wrong size"));
    }
    if (!visit(DiskKey::Decode(it->key().data()), it->value().ToStringView())) break;
  }
  return NoteDamage(ReadStatus(it->status()));
}

absl::Status Database::ScanAll(ScanVisitor visit) {
  return Scan({.table = 0, .kind = Kind::kRow, .id = INT64_MIN}, visit, Scope::kAll);
}

std::vector<Database::File> Database::Files() const {
  rocksdb::ColumnFamilyMetaData family;
  db()->GetColumnFamilyMetaData(&family);
  std::vector<File> files;
  files.reserve(family.file_count);
  for (const rocksdb::SstFileMetaData& file : family.levels.front().files) {
    files.push_back({file.name, file.size});
  }
  std::ranges::reverse(files);
  return files;
}

bool Database::CanDiscard() { return ROWBANK_ROCKSDB_DELETES_FILES; }

bool Database::DiscardOldest([[maybe_unused]] const File& file) {
#if !ROWBANK_ROCKSDB_DELETES_FILES
  return false;
#else
  // RocksDB would let a compaction pick the file while it is being taken out, and then fail.
  if (IsCompacting() || !reclaim_mutex_.TryLock()) return false;
  const std::shared_ptr<rocksdb::DB> db = this->db();
  bool deleted = false;
  if (db->PauseBackgroundWork().ok()) {
    deleted = db->DeleteFile(file.name).ok();
    db->ContinueBackgroundWork().PermitUncheckedError();
  }
  reclaim_mutex_.Unlock();
  if (!deleted) return false;
  KillPoint("checkpoint.discarded");
  NoteFreed(file.bytes);
  return Files().front().name != file.name;
#endif
}

void Database::SetCompaction(bool eager) {
  if (eager_.exchange(eager) == eager) return;
  db()->SetOptions({{"level0_file_num_compaction_trigger",
                     std::to_string(FilesToCompact(identity_, eager))}})
      .PermitUncheckedError();
}

absl::Status Database::Link(const std::string& path) {
  rocksdb::FileSystem& fs = environment_.fs();
  const std::filesystem::path parent = std::filesystem::path(path).parent_path();
  RB_RETURN_IF_ERROR(ToStatus(fs.CreateDirIfMissing(parent, {}, nullptr)));
  const std::shared_ptr<rocksdb::DB> db = this->db();
  rocksdb::Checkpoint* made = nullptr;
  RB_RETURN_IF_ERROR(ToStatus(rocksdb::Checkpoint::Create(db.get(), &made)));
  const std::unique_ptr<rocksdb::Checkpoint> linker(made);
  // The memtable is always empty, and a flush would only fail where it does in Reclaim.
  RB_RETURN_IF_ERROR(ToStatus(linker->CreateCheckpoint(path, /*log_size_for_flush=*/UINT64_MAX)));
  RB_RETURN_IF_ERROR(SyncDirectory(fs, parent));
  return SyncDirectory(fs, parent.parent_path());
}

absl::Status Database::Extract(const std::string& path, std::span<const uint32_t> tables) {
  Database copy(environment_, path, identity_);
  RB_RETURN_IF_ERROR(copy.Start(Mode::kCreate));
  const std::string file = path + "/checkpoint.tmp";
  const rocksdb::Options options = MakeOptions(environment_);
  rocksdb::SstFileWriter writer(rocksdb::EnvOptions(options), options);
  rocksdb::Status written = writer.Open(file);
  for (const uint32_t table : tables) {
    const auto put = [&](const Key& key, std::string_view value) {
      if (written.ok()) written = writer.Put(DiskKey(key).slice(), value);
      return written.ok();
    };
    RB_RETURN_IF_ERROR(Scan({table, Kind{0}, INT64_MIN}, put, Scope::kTable));
  }
  RB_RETURN_IF_ERROR(ToStatus(written.ok() ? writer.Finish() : written));
  RB_RETURN_IF_ERROR(copy.IngestFile(file));
  return SyncDirectory(environment_.fs(), path);
}

absl::Status Database::Ingest(const RowCache::Frozen& changes, const LogCursor& cursor) {
  AwaitCompaction();
  uint64_t dropped_bytes = 0;
  for (const uint32_t table : changes.dropped_tables) dropped_bytes += BytesOf(table);
  const uint64_t newly_deleted = DeletedBytes(changes);
  const uint64_t deleted = deleted_bytes_ + newly_deleted;
  const bool deletes_count = deleted >= kLeastDeletedBytes && deleted >= LiveBytes() / 4;
  if (deletes_count) dropped_bytes += deleted;

  // After a crash this name may be one more link to a live file, so it is never written over.
  const std::string path = path_ + "/checkpoint.tmp";
  environment_.fs().DeleteFile(path, {}, nullptr).PermitUncheckedError();
  absl::Status status = WriteFile(path, changes, cursor, garbage_bytes_ + dropped_bytes);
  KillPoint("checkpoint.written");
  if (status.ok()) status = IngestFile(path);
  environment_.fs().DeleteFile(path, {}, nullptr).PermitUncheckedError();
  if (!status.ok()) return status;
  garbage_bytes_ += dropped_bytes;
  deleted_bytes_ += newly_deleted;
  if (deletes_count) NoteFreed(deleted);
  return status;
}

uint64_t Database::DeletedBytes(const RowCache::Frozen& changes) const {
  constexpr uint64_t kSamples = 64;
  if (!changes.has_deletes) return 0;
  const auto is_delete = [](const Slot* slot) {
    return slot != nullptr && slot->state != Slot::State::kPresent;
  };
  // An odd stride meets both the rows and the string keys that are deleted by turns with them.
  const uint64_t stride = (std::ranges::count_if(changes.slots, is_delete) / kSamples) | 1;
  const std::shared_ptr<rocksdb::DB> db = this->db();
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  uint64_t seen = 0;
  uint64_t bytes = 0;
  for (const Slot* const slot : changes.slots) {
    if (!is_delete(slot) || ++seen % stride != 0) continue;
    rocksdb::PinnableSlice value;
    if (db->Get(options, db->DefaultColumnFamily(), DiskKey(slot->key()).slice(), &value).ok()) {
      bytes += stride * (DiskKey::kBytes + value.size());
    }
  }
  return bytes;
}

void Database::NoteFreed(uint64_t bytes) {
  uint64_t deleted = deleted_bytes_;
  while (!deleted_bytes_.compare_exchange_weak(deleted, deleted - std::min(deleted, bytes))) {
  }
}

absl::Status Database::IngestFile(const std::string& path) {
  RB_RETURN_IF_ERROR(Resume());
  rocksdb::IngestExternalFileOptions options;
  options.move_files = true;
  options.write_global_seqno = false;
  // When an ingestion fails to sync the manifest, RocksDB deletes the new file although the
  // manifest may name it, and the database then never opens again. So deletions are deferred.
  absl::Status status;
  const std::vector<std::string> obsolete = Environment::DeferDeletes(
      [&] { status = ToStatus(db()->IngestExternalFile({path}, options)); });
  if (!status.ok()) {
    if (!damaged_) stopped_ = true;
    Resume(obsolete).IgnoreError();  // The next call tries again.
    return status;
  }
  KillPoint("checkpoint.linked");
  for (const std::string& file : obsolete) {
    environment_.fs().DeleteFile(file, {}, nullptr).PermitUncheckedError();
  }
  return status;
}

absl::Status Database::WriteFile(const std::string& path, const RowCache::Frozen& changes,
                                 const LogCursor& cursor, uint64_t garbage_bytes) {
  const std::vector<const Slot*> rows = SortedByKey(changes.slots);

  const rocksdb::Options options = MakeOptions(environment_, rows.size(), changes.stay_cached);
  const size_t typical_bytes = rows.empty() ? 0 : rows[rows.size() / 2]->size;
  // The system need not cache a file whose rows will all stay in the row cache.
  const bool uncached = changes.stay_cached || environment_.direct_reads();
  rocksdb::SstFileWriter writer(rocksdb::EnvOptions(options), options, nullptr,
                                /*invalidate_page_cache=*/uncached);
  RB_RETURN_IF_ERROR(ToStatus(writer.Open(path)));
  const CheckpointRecord record = {kDatabaseFormat, 0, identity_, cursor, garbage_bytes};
  RB_RETURN_IF_ERROR(ToStatus(writer.Put(
      DiskKey(kCheckpointKey).slice(), {reinterpret_cast<const char*>(&record), sizeof(record)})));
  rocksdb::Status added;
  WalkSlots(std::span(rows), typical_bytes, [&](size_t i) {
    if (!added.ok()) return;
    const Slot& slot = *rows[i];
    const DiskKey key(slot.key());
    added = slot.state == Slot::State::kPresent ? writer.Put(key.slice(), slot.value())
                                                : writer.Delete(key.slice());
  });
  RB_RETURN_IF_ERROR(ToStatus(added));
  for (const uint32_t table : changes.dropped_tables) {
    RB_RETURN_IF_ERROR(ToStatus(
        writer.DeleteRange(DiskKey::FirstOf(table).slice(), DiskKey::FirstOf(table + 1).slice())));
  }
  return ToStatus(writer.Finish());
}

// RocksDB slows ordinary writes when compaction falls behind, but not ingestion. The wait is
// bounded, because on a full disk compaction may need this very checkpoint's drops.
void Database::AwaitCompaction() const {
  const absl::Time deadline = SteadyNow() + absl::Seconds(2);
  std::string text;
  int files = 0;
  while (db()->GetProperty("rocksdb.num-files-at-level0", &text) &&
         absl::SimpleAtoi(text, &files) && files >= kFilesToWait && SteadyNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

uint64_t Database::BytesOf(uint32_t table) const {
  const DiskKey start = DiskKey::FirstOf(table);
  const DiskKey end = DiskKey::FirstOf(table + 1);
  const rocksdb::Range range(start.slice(), end.slice());
  uint64_t bytes = 0;
  const std::shared_ptr<rocksdb::DB> db = this->db();
  db->GetApproximateSizes({}, db->DefaultColumnFamily(), &range, 1, &bytes).PermitUncheckedError();
  return bytes;
}

uint64_t Database::LiveBytes() const { return Property(*db(), "rocksdb.live-sst-files-size"); }

bool Database::IsCompacting() const { return env_->has_jobs() || WantsReclaim(); }

void Database::NoteDeleted(uint32_t table, double share) {
  garbage_bytes_ += static_cast<uint64_t>(share * static_cast<double>(BytesOf(table)));
}

bool Database::WantsReclaim() const {
  return garbage_bytes_ > 0 && garbage_bytes_ >= LiveBytes() / 8;
}

absl::Status Database::Reclaim() {
  const absl::MutexLock lock(&reclaim_mutex_);
  RB_RETURN_IF_ERROR(Resume());
  if (reclaim_cancelled_) return absl::CancelledError("it is being closed");
  const uint64_t garbage = garbage_bytes_;
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  // This range covers every key. Without one, RocksDB first flushes its empty memtable, and fails
  // at that for as long as it remembers that the disk had no room for two compactions in a row.
  const std::string past_last(DiskKey::kBytes, '\xff');
  const rocksdb::Slice begin;
  const rocksdb::Slice end(past_last);
  // RocksDB asks for room for its input twice over, and the estimate leaves out indexes and
  // filters.
  const auto credit = static_cast<int64_t>(2 * garbage + (1 << 20));
  environment_.CreditSpace(credit);
  const absl::Status compacted = ToStatus(db()->CompactRange(options, &begin, &end));
  environment_.CreditSpace(-credit);
  RB_RETURN_IF_ERROR(compacted);
  garbage_bytes_ -= garbage;
  return absl::OkStatus();
}

void Database::KeepFiles() { db()->DisableFileDeletions().PermitUncheckedError(); }

void Database::StopKeepingFiles() {
#if ROCKSDB_MAJOR >= 9
  db()->EnableFileDeletions().PermitUncheckedError();
#else
  db()->EnableFileDeletions(/*force=*/false).PermitUncheckedError();
#endif
}

void Database::CancelReclaim() {
  reclaim_cancelled_ = true;
  db()->DisableManualCompaction();
}

}  // namespace rowbank::storage
