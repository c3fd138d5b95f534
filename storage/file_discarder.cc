// What a Store does so that it fits its cache whole, and what it gains by that.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/status.h"
#include "storage/store.h"

namespace rowbank::storage {
namespace {

// Old files are discarded until the rest take at most this many times the bytes of the values.
// With more, fewer values are written again, and the disk holds more stale ones.
constexpr uint64_t kMostFilesOverValues = 2;
// Files this many times the size of the cache are unlikely to hold so few values that they fit.
constexpr uint64_t kMostFilesOverCache = 3;

}  // namespace

// The scan sees the database as it was at its start. Whatever has been written since is in the
// cache, where Fill leaves it, for as long as nothing is evicted or dropped.
bool Store::Preload(const absl::Notification& stop) {
  if (database_->LiveBytes() > kMostFilesOverCache * cache_capacity_) return true;
  uint64_t layout_version = 0;
  {
    const absl::MutexLock lock(&mutex_);
    if (pending_drop_) return false;
    layout_version = cache_.layout_version();
  }
  bool whole = true;
  const absl::Status scanned = database_->ScanAll([&](const Key& key, std::string_view value) {
    const absl::MutexLock lock(&mutex_);
    whole = !stop.HasBeenNotified() && cache_.layout_version() == layout_version &&
            cache_.Fill(key, value);
    return whole;
  });
  const absl::MutexLock lock(&mutex_);
  if (cache_.layout_version() != layout_version) return cache_.has_evicted();
  if (scanned.ok() && whole) cache_.NoteComplete();
  return true;
}

std::vector<Database::File> Store::NoteFiles() {
  std::vector<Database::File> files = database_->Files();
  mutex_.Lock();
  const uint64_t ticket = cache_.first_dirty_ticket();
  mutex_.Unlock();
  absl::flat_hash_map<std::string, uint64_t> tickets;
  for (const Database::File& file : files) {
    const auto known = file_tickets_.find(file.name);
    tickets[file.name] = known != file_tickets_.end() ? known->second : ticket;
  }
  file_tickets_ = std::move(tickets);
  return files;
}

std::optional<uint64_t> Store::Renew(uint64_t ticket) {
  mutex_.Lock();
  const uint64_t layout_version = cache_.layout_version();
  mutex_.Unlock();
  std::optional<size_t> page = 0;
  while (true) {
    const absl::MutexLock lock(&mutex_);
    if (!cache_.is_complete() || cache_.layout_version() != layout_version) return std::nullopt;
    page = cache_.Renew(ticket, *page);
    if (!page) return cache_.next_ticket();
  }
}

// Files go from the oldest on, so no deletion that one of them records can uncover a value.
absl::Status Store::CheckpointAndTidy() {
  const absl::MutexLock tidy_lock(&tidy_mutex_);
  std::vector<Database::File> old = NoteFiles();
  mutex_.Lock();
  const bool complete = cache_.is_complete();
  const uint64_t most_bytes = kMostFilesOverValues * cache_.used_bytes();
  const uint64_t written = cache_.written_ticket();
  mutex_.Unlock();
  database_->SetCompaction(/*eager=*/!complete);

  size_t count = 0;
  uint64_t ticket = 0;
  uint64_t bytes = 0;
  for (const Database::File& file : old) bytes += file.bytes;
  while (complete && bytes > most_bytes && count + 1 < old.size()) {
    // A file may hold a value that is frozen now, and is on its way into a newer one.
    if (file_tickets_[old[count].name] > written) break;
    ticket = std::max(ticket, file_tickets_[old[count].name]);
    bytes -= old[count++].bytes;
  }
  old.resize(count);
  const std::optional<uint64_t> renewed = old.empty() ? std::nullopt : Renew(ticket);

  RB_RETURN_IF_ERROR(Checkpoint());
  NoteFiles();
  mutex_.Lock();
  const bool replaced = renewed && cache_.written_ticket() >= *renewed;
  mutex_.Unlock();
  for (const Database::File& file : old) {
    if (!replaced || !database_->DiscardOldest(file)) break;
  }
  return absl::OkStatus();
}

}  // namespace rowbank::storage
