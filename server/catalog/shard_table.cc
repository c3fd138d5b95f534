#include "server/catalog/shard_table.h"

#include <utility>

#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"

namespace rowbank::server {

absl::StatusOr<std::shared_ptr<ShardTable>> ShardTable::FromEntry(const v1::CatalogEntry& entry,
                                                                  const stored::TableState& state,
                                                                  const Moment& now) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(entry.spec()));
  auto table = std::make_shared<ShardTable>(entry.id(), entry.generation(), WithSeed(spec));
  if (entry.draft()) table->stage = Stage::kStaged;
  table->rows_stored = state.rows_stored();
  table->step = state.step();
  table->held_by = state.held_by();
  table->marked = state.marked();
  table->ns = entry.namespace_();
  table->temporary = entry.temporary();
  table->settling = entry.settling();
  table->clock_loaded = state.clock_loaded();
  table->saved_clock_ms = state.clock_ms();
  table->SetTime(state.has_clock_ms() ? absl::FromUnixMillis(state.clock_ms())
                                      : now.wall - absl::Milliseconds(state.clock_lag_ms()),
                 now);
  return table;
}

void StoreClock(const TableSpec& spec, absl::Time time, const Moment& now,
                stored::TableState& state) {
  state.clear_clock_ms();
  state.clear_clock_lag_ms();
  if (spec.expire_after_seconds > 0) {
    state.set_clock_ms(absl::ToUnixMillis(time));
  } else {
    state.set_clock_lag_ms(absl::ToInt64Milliseconds(now.wall - time));
  }
}

v1::CatalogEntry ShardTable::ToEntry() const {
  v1::CatalogEntry entry;
  entry.set_id(id);
  entry.set_generation(generation);
  *entry.mutable_spec() = wire::ToProto(*live());
  entry.set_draft(is_staged());
  entry.set_namespace_(ns);
  entry.set_temporary(temporary);
  entry.set_settling(settling);
  return entry;
}

std::vector<storage::Key> ShardTable::KeysFor(storage::Kind kind,
                                              std::span<const int64_t> ids) const {
  std::vector<storage::Key> keys(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) keys[i] = {generation, kind, ids[i]};
  return keys;
}

absl::Status ShardTable::Annotate(const absl::Status& status) const {
  return status.ok() ? status : Prefixed("table " + Quoted(name()), status);
}

absl::Status ShardTable::CheckNotDropped() const {
  return dropped ? wire::StaleTableError(name()) : absl::OkStatus();
}

absl::Status ShardTable::CheckName(const std::string& known) const {
  const absl::MutexLock lock(&mutex_);
  if (known.empty() || known == live_->name) return absl::OkStatus();
  return wire::RenamedError(known, live_->name);
}

std::shared_ptr<const TableSpec> ShardTable::live() const {
  const absl::MutexLock lock(&mutex_);
  return live_;
}

void ShardTable::SetLive(TableSpec altered) {
  const absl::MutexLock lock(&mutex_);
  row_limit = altered.rows.value_or(0);
  live_ = ShareSpec(id, std::move(altered));
}

absl::Time ShardTable::Time(const Moment& now) const {
  const absl::MutexLock lock(&mutex_);
  return clock_.Read(now);
}

void ShardTable::SetTime(absl::Time time, const Moment& now) {
  using Mode = TableClock::Mode;
  const absl::MutexLock lock(&mutex_);
  const Mode with_term = live_->frozen || is_staged() ? Mode::kStopped : Mode::kRunning;
  clock_.Set(live_->expire_after_seconds > 0 ? with_term : Mode::kWall, time, now);
}

}  // namespace rowbank::server
