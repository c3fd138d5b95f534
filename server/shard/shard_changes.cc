// A shard's part in the stream of a table's changes.
#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "core/status.h"
#include "core/text.h"
#include "proto/change_protocol.h"
#include "proto/protocol.h"
#include "rowbank/v1/change_shards.pb.h"
#include "server/shard/change_pages.h"
#include "server/shard/shard.h"

namespace rowbank::server {
namespace {

absl::Status CheckKeepsChanges(const ShardTable& table) {
  if (table.dropped) return wire::StaleTableError(table.spec.name);
  RB_RETURN_IF_ERROR(wire::CheckFollowable(table.spec));
  if (KeepsChanges(table)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "table " + Quoted(table.spec.name) +
      " keeps no changes: set its keep_changes_seconds, as with rowbank alter --keep-changes 1h");
}

// Where in the list of changes the request's cursor stands, if it says.
const v1::ChangePosition* PositionOf(const v1::ChangePageRequest& request) {
  if (request.has_list()) return &request.list().from();
  return request.has_scan() ? &request.scan().from() : nullptr;
}

}  // namespace

absl::StatusOr<v1::ChangePage> Shard::ReadChangePage(const v1::ChangePageRequest& request) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, catalog_.Find(request.table()));
  const uint32_t generation = table->generation;
  const v1::ChangePosition* const from = PositionOf(request);
  const bool seals = request.has_begin() || (request.has_list() && !request.list().has_end_block());
  ChangeRange range;
  const auto check = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_) {
    RB_RETURN_IF_ERROR(CheckKeepsChanges(*table));
    range = changes_.RangeOf(generation);
    return from != nullptr ? CheckPosition(*table, range, *from) : absl::OkStatus();
  };

  v1::ChangePage page;
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(check());
    if (seals) {
      changes_.Seal(generation);
      page.mutable_end()->set_block(range.next);
      page.mutable_end()->set_mark(range.mark);
    }
  }
  absl::Status read = absl::InvalidArgumentError("malformed message: it asks for no valid page");
  if (request.has_begin()) {
    read = absl::OkStatus();
  } else if (request.has_scan()) {
    const bool first = !request.scan().has_after_id();
    PrepareScan(first);
    read = ScanRows(*store_, *table,
                    first ? std::nullopt : std::optional(request.scan().after_id()), page);
  } else if (request.has_fetch()) {
    const auto& ids = request.fetch().ids();
    read = FetchRows(*store_, *table, {ids.data(), static_cast<size_t>(ids.size())}, page);
  } else if (request.has_list()) {
    const uint64_t end = seals ? range.next : request.list().end_block();
    if (end >= from->block() && end <= range.next) {
      read = ListBlocks(*store_, *table, range, *from, end, page);
    }
  }

  // With no write under way, this count takes in every write that the page has seen.
  uint64_t writes = 0;
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(check());  // A drop or a trim may be why the read has failed.
    RB_RETURN_IF_ERROR(read);
    writes = changes_.WritesOf(generation);
    if (changes_.IsDurable(generation, writes)) return page;
  }
  RB_RETURN_IF_ERROR(journal_->Sync());
  const absl::MutexLock lock(&writer_);
  changes_.NoteDurable(generation, writes);
  return page;
}

absl::Status Shard::TrimChanges() {
  writer_.Lock();
  const std::vector<std::shared_ptr<ShardTable>> tables = changes_.DropObsoleteFiles(catalog_);
  writer_.Unlock();
  const auto trim = [this](const ShardTable& table) -> absl::Status {
    writer_.Lock();
    const ChangeRange range = changes_.RangeOf(table.generation);
    const absl::Duration kept = ChangesKeptFor(table);
    writer_.Unlock();
    uint64_t end = range.next;
    if (kept > absl::ZeroDuration()) {
      RB_ASSIGN_OR_RETURN(end, FirstBlockSince(*store_, table, range, options_.clock() - kept));
    }
    for (bool more = end > range.first; more;) {
      const absl::MutexLock lock(&writer_);
      if (table.dropped) break;
      RB_ASSIGN_OR_RETURN(more, changes_.Trim(table.generation, end));
    }
    return absl::OkStatus();
  };
  absl::Status status;
  for (const std::shared_ptr<ShardTable>& table : tables) {
    const absl::Status trimmed = trim(*table);
    if (!table->dropped) status.Update(trimmed);
  }
  return status;
}

}  // namespace rowbank::server
