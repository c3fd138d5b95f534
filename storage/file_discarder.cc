#include "storage/file_discarder.h"

#include <algorithm>
#include <utility>

#include "core/status.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

// Old files are discarded until the rest take at most this many times the bytes of the values.
// With more, fewer values are written again, and the disk holds more stale ones.
constexpr uint64_t kMostFilesOverValues = 2;

}  // namespace

std::vector<Database::File> FileDiscarder::NoteFiles() {
  std::vector<Database::File> files = state_.database->Files();
  state_.mutex.Lock();
  const uint64_t ticket = state_.cache.first_dirty_ticket();
  state_.mutex.Unlock();
  absl::flat_hash_map<std::string, uint64_t> tickets;
  for (const Database::File& file : files) {
    const auto known = file_tickets_.find(file.name);
    tickets[file.name] = known != file_tickets_.end() ? known->second : ticket;
  }
  file_tickets_ = std::move(tickets);
  return files;
}

std::optional<uint64_t> FileDiscarder::MarkOldValuesDirty(uint64_t ticket) {
  state_.mutex.Lock();
  const uint64_t layout_version = state_.cache.layout_version();
  state_.mutex.Unlock();
  std::optional<size_t> page = 0;
  while (true) {
    const absl::MutexLock lock(&state_.mutex);
    if (!state_.cache.is_complete() || state_.cache.layout_version() != layout_version)
      return std::nullopt;
    page = state_.cache.MarkDirtyBelow(ticket, *page);
    if (!page) return state_.cache.next_ticket();
  }
}

// Files go from the oldest on, so no deletion that one of them records can uncover a value.
absl::Status FileDiscarder::CheckpointAndDiscard() {
  std::vector<Database::File> old = NoteFiles();
  state_.mutex.Lock();
  const bool discards = Database::CanDiscard() && state_.cache.is_complete();
  const uint64_t most_bytes = kMostFilesOverValues * state_.cache.used_bytes();
  const uint64_t written = state_.cache.written_ticket();
  state_.mutex.Unlock();
  state_.database->SetCompaction(/*eager=*/!discards);

  size_t count = 0;
  uint64_t ticket = 0;
  uint64_t bytes = 0;
  for (const Database::File& file : old) bytes += file.bytes;
  while (discards && bytes > most_bytes && count + 1 < old.size()) {
    // A file may hold a value that is frozen now, and is on its way into a newer one.
    if (file_tickets_[old[count].name] > written) break;
    ticket = std::max(ticket, file_tickets_[old[count].name]);
    bytes -= old[count++].bytes;
  }
  old.resize(count);
  const std::optional<uint64_t> renewed = old.empty() ? std::nullopt : MarkOldValuesDirty(ticket);

  RB_RETURN_IF_ERROR(checkpointer_.Checkpoint());
  NoteFiles();
  state_.mutex.Lock();
  const bool replaced = renewed && state_.cache.written_ticket() >= *renewed;
  state_.mutex.Unlock();
  for (const Database::File& file : old) {
    if (!replaced || !state_.database->DiscardOldest(file)) break;
  }
  return absl::OkStatus();
}

}  // namespace rowbank::storage
