#include "server/shard/change_pages.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/row_codec.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/change_protocol.h"
#include "server/catalog/history.h"
#include "server/catalog/stored.h"
#include "server/rows/rows.h"
#include "server/shard/locked_writer.h"

namespace rowbank::server {
namespace {

// Under one hold of the cache's lock. So many blocks or keys take a page at most.
constexpr size_t kLongValuesAtOnce = 32;
constexpr size_t kRowsAtOnce = 256;
// What a block takes in memory beyond its bytes.
constexpr size_t kBlockOverhead = 128;

absl::Status OtherHistoryError(const ShardTable& table) {
  return wire::StaleCursorError(table.name(),
                                "follows changes that the table no longer has, as when a data "
                                "directory has been put back to an older copy");
}

// Returns their bytes.
absl::StatusOr<size_t> ReadBlocks(const storage::Store& store, const ShardTable& table,
                                  uint64_t first, std::span<v1::ChangeBlock> blocks) {
  std::vector<storage::Key> keys(blocks.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = ChangeBlockKey(table.generation, first + i);
  bool whole = true;
  size_t bytes = 0;
  RB_RETURN_IF_ERROR(store.Peek(keys, [&](size_t i, std::optional<std::string_view> value) {
    whole =
        whole && value && blocks[i].ParseFromArray(value->data(), static_cast<int>(value->size()));
    if (whole) bytes += value->size();
  }));
  if (whole) return bytes;
  return table.Annotate(
      absl::DataLossError("its list of changes in " + store.directory() + " is damaged"));
}

absl::Status AddRow(const ShardTable& table, const RowCodec& codec, int64_t id,
                    std::string_view row, v1::ChangePage& page) {
  RB_RETURN_IF_ERROR(CheckRowSize(table, id, row));
  page.add_ids(id);
  page.mutable_values()->Reserve(page.values_size() + table.spec.dim);
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size has been checked.
  codec.DecodeValues(row.data(), page.mutable_values()->AddNAlreadyReserved(table.spec.dim));
  return absl::OkStatus();
}

absl::Status CheckKeepsChanges(const ShardTable& table) {
  RB_RETURN_IF_ERROR(table.CheckNotDropped());
  RB_RETURN_IF_ERROR(wire::CheckFollowable(table.spec));
  if (KeepsChanges(table)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "table " + Quoted(table.name()) +
      " keeps no changes: set its keep_changes_seconds, as with rowbank alter --keep-changes 1h");
}

// Where in the list of changes the request's cursor stands, if it says.
const v1::ChangePosition* PositionOf(const v1::ChangePageRequest& request) {
  if (request.has_list()) return &request.list().from();
  return request.has_scan() ? &request.scan().from() : nullptr;
}

// Returns OutOfRange unless every change from `from` on is within the range.
absl::Status CheckPosition(const ShardTable& table, const ChangeRange& range,
                           const v1::ChangePosition& from) {
  if (from.block() < range.kept_from) {
    return wire::StaleCursorError(table.name(),
                                  "is from before a time in which the table kept no changes");
  }
  if (from.block() < range.first) {
    return wire::StaleCursorError(table.name(),
                                  absl::StrFormat("is too old: the table keeps its changes for %s",
                                                  absl::FormatDuration(ChangesKeptFor(table))));
  }
  if (from.block() > range.next || (from.block() == range.next && from.mark() != range.mark)) {
    return OtherHistoryError(table);
  }
  return absl::OkStatus();
}

// Lists some blocks from `from` up to `end_block`. Returns DataLoss if one has been trimmed.
absl::Status ListBlocks(const storage::Store& store, const ShardTable& table,
                        const ChangeRange& range, const v1::ChangePosition& from,
                        uint64_t end_block, v1::ChangePage& page) {
  v1::ChangePosition& next = *page.mutable_next();
  next = from;
  std::vector<v1::ChangeBlock> blocks;
  size_t bytes = 0;
  while (next.block() < range.next) {
    // The block after the page is read too, for its mark.
    const bool full = bytes >= wire::kChangePageBytes / 4;
    const uint64_t left = std::min(end_block + 1, range.next) - next.block();
    blocks.assign(full ? 1 : std::min<uint64_t>(kLongValuesAtOnce, left), {});
    RB_ASSIGN_OR_RETURN(const size_t read, ReadBlocks(store, table, next.block(), blocks));
    for (v1::ChangeBlock& block : blocks) {
      if (next.block() == from.block() && block.mark() != from.mark()) {
        return OtherHistoryError(table);
      }
      next.set_mark(block.mark());
      if (full || next.block() == end_block) return absl::OkStatus();
      *page.add_blocks() = std::move(block);
      next.set_block(next.block() + 1);
    }
    bytes += read + kBlockOverhead * blocks.size();
  }
  next.set_mark(range.mark);
  return absl::OkStatus();
}

// Adds the latest rows of as many of `ids` as fit the page.
absl::Status FetchRows(const storage::Store& store, const ShardTable& table,
                       std::span<const int64_t> ids, v1::ChangePage& page) {
  const RowCodec codec(table.spec);
  const bool has_keys = table.has_keys();
  const size_t per_id = has_keys ? 2 : 1;
  ids = ids.first(std::min(ids.size(), wire::RowsInChangePage(table.spec.dim)));
  std::vector<storage::Key> keys;
  std::vector<std::string> values(per_id * kRowsAtOnce);
  std::vector<bool> found;
  size_t key_bytes = 0;
  while (page.fetched() < ids.size() && key_bytes < wire::kChangePageBytes) {
    const std::span<const int64_t> some = ids.subspan(
        page.fetched(),
        std::min(has_keys ? kLongValuesAtOnce : kRowsAtOnce, ids.size() - page.fetched()));
    keys.clear();
    for (const int64_t id : some) {
      keys.push_back(RowKey(table.generation, id));
      if (has_keys) keys.push_back(NameKey(table.generation, id));
    }
    found.assign(keys.size(), false);
    RB_RETURN_IF_ERROR(store.Peek(keys, [&](size_t i, std::optional<std::string_view> value) {
      found[i] = value.has_value();
      if (value) values[i] = *value;
    }));
    for (size_t i = 0; i < keys.size(); i += per_id) {
      // With only one of the two, the row has come or gone just now.
      if (!found[i] || !found[i + per_id - 1]) continue;
      RB_RETURN_IF_ERROR(AddRow(table, codec, keys[i].id, values[i], page));
      if (!has_keys) continue;
      page.add_keys(values[i + 1]);
      key_bytes += values[i + 1].size();
    }
    page.set_fetched(page.fetched() + some.size());
  }
  return absl::OkStatus();
}

absl::Status ScanForFollower(storage::Store& store, const ShardTable& table,
                             std::optional<int64_t> after_id, v1::ChangePage& page) {
  if (after_id == INT64_MAX) return absl::OkStatus();
  const int64_t first_id = after_id ? *after_id + 1 : INT64_MIN;
  const size_t most = wire::RowsInChangePage(table.spec.dim);
  if (table.has_keys()) {
    std::vector<int64_t> ids;
    size_t bytes = 0;
    bool page_full = false;
    const auto add_id = [&](const storage::Key& key, std::string_view name) {
      ids.push_back(key.id);
      bytes += name.size();
      page_full = ids.size() == most || bytes >= wire::kChangePageBytes;
      return !page_full;
    };
    RB_RETURN_IF_ERROR(store.ScanCheckpoint(NameKey(table.generation, first_id), add_id));
    RB_RETURN_IF_ERROR(FetchRows(store, table, ids, page));
    if (page.fetched() < ids.size() || page_full) {
      page.set_after_id(ids[page.fetched() - 1]);
    }
    page.clear_fetched();
    return absl::OkStatus();
  }
  const RowCodec codec(table.spec);
  absl::Status damage;
  const auto add_row = [&](const storage::Key& key, std::string_view row) {
    damage = AddRow(table, codec, key.id, row, page);
    if (static_cast<size_t>(page.ids_size()) == most) page.set_after_id(key.id);
    return damage.ok() && !page.has_after_id();
  };
  RB_RETURN_IF_ERROR(store.ScanCheckpoint(RowKey(table.generation, first_id), add_row));
  return damage;
}

// Returns the first block that a cursor given out after `since` may still need. A block counts as
// at least as old as any later one, even if the clock has been set back in between.
absl::StatusOr<uint64_t> FirstBlockSince(const storage::Store& store, const ShardTable& table,
                                         const ChangeRange& range, absl::Time since) {
  uint64_t low = std::max(range.first, range.kept_from);
  uint64_t high = range.next;
  // Most often no block is due, so the oldest is asked first.
  for (uint64_t probe = low; low < high; probe = low + (high - low) / 2) {
    v1::ChangeBlock block;
    RB_RETURN_IF_ERROR(ReadBlocks(store, table, probe, {&block, 1}).status());
    if (absl::FromUnixMillis(block.unix_ms() + 1) <= since) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  return low;
}

absl::Status TrimTable(Shard& shard, const ShardTable& table) {
  ChangeRange range;
  absl::Duration kept;
  {
    LockedWriter writer(shard);
    range = writer.changes().RangeOf(table.generation);
    kept = ChangesKeptFor(table);
  }
  uint64_t end = range.next;
  if (kept > absl::ZeroDuration()) {
    RB_ASSIGN_OR_RETURN(end, FirstBlockSince(shard.store(), table, range, shard.now() - kept));
  }
  for (bool more = end > range.first; more;) {
    LockedWriter writer(shard);
    if (table.dropped) break;
    RB_ASSIGN_OR_RETURN(more, writer.changes().Trim(table.generation, end));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ChangePage> ReadChangePage(Shard& shard, const v1::ChangePageRequest& request) {
  RB_ASSIGN_OR_RETURN(const auto table, shard.catalog().Find(request.table()));
  const uint32_t generation = table->generation;
  const v1::ChangePosition* const from = PositionOf(request);
  const bool seals = request.has_begin() || (request.has_list() && !request.list().has_end_block());
  ChangeRange range;
  const auto check = [&](LockedWriter& writer) {
    RB_RETURN_IF_ERROR(CheckKeepsChanges(*table));
    range = writer.changes().RangeOf(generation);
    return from != nullptr ? CheckPosition(*table, range, *from) : absl::OkStatus();
  };

  v1::ChangePage page;
  {
    LockedWriter writer(shard);
    RB_RETURN_IF_ERROR(check(writer));
    if (seals) {
      writer.changes().Seal(generation);
      page.mutable_end()->set_block(range.next);
      page.mutable_end()->set_mark(range.mark);
    }
  }
  storage::Store& store = shard.store();
  absl::Status read = absl::InvalidArgumentError("malformed message: it asks for no valid page");
  if (request.has_begin()) {
    read = absl::OkStatus();
  } else if (request.has_scan()) {
    const bool first = !request.scan().has_after_id();
    shard.PrepareScan(first);
    read = ScanForFollower(store, *table,
                           first ? std::nullopt : std::optional(request.scan().after_id()), page);
  } else if (request.has_fetch()) {
    const auto& ids = request.fetch().ids();
    read = FetchRows(store, *table, {ids.data(), static_cast<size_t>(ids.size())}, page);
  } else if (request.has_list()) {
    const uint64_t end = seals ? range.next : request.list().end_block();
    if (end >= from->block() && end <= range.next) {
      read = ListBlocks(store, *table, range, *from, end, page);
    }
  }

  // With no write under way, this count includes every write that the page has seen.
  std::optional<uint64_t> writes;
  uint64_t last_write = 0;
  {
    LockedWriter writer(shard);
    RB_RETURN_IF_ERROR(check(writer));  // A drop or a trim may be why the read has failed.
    RB_RETURN_IF_ERROR(read);
    writes = writer.changes().WritesToSync(generation);
    last_write = writer.changes().LastWriteOf(generation);
  }
  // The marks of the blocks are not enough: a page has rows from after the last block that it
  // names.
  RB_ASSIGN_OR_RETURN(const v1::History history, ReadHistory(store));
  if (request.seen().position() > 0 && !Includes(history, request.seen())) {
    return OtherHistoryError(*table);
  }
  *page.mutable_seen() = PointAt(history, last_write);
  if (!writes) return page;
  RB_RETURN_IF_ERROR(shard.journal().Sync());
  LockedWriter(shard).changes().NoteDurable(generation, *writes);
  return page;
}

absl::Status TrimChanges(Shard& shard) {
  const auto tables = LockedWriter(shard).changes().TablesToTrim(shard.catalog());
  absl::Status status;
  for (const std::shared_ptr<ShardTable>& table : tables) {
    const absl::Status trimmed = TrimTable(shard, *table);
    if (!table->dropped) status.Update(trimmed);
  }
  return status;
}

}  // namespace rowbank::server
