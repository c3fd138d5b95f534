#include "server/shard/shard.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/row_codec.h"
#include "core/row_math.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/rows/expiry.h"
#include "server/shard/named_rows.h"
#include "server/rows/row_keys.h"
#include "server/rows/rows.h"
#include "server/catalog/snapshot_change.h"
#include "server/catalog/stored.h"

namespace rowbank::server {
namespace {

constexpr size_t kScanPageBytes = size_t{512} << 10;
constexpr int kMaxRejectedRowsNamed = 8;
constexpr size_t kClientsExpiredAtOnce = 1024;

absl::Status Named(const ShardTable& table, const absl::Status& status) {
  return status.ok() ? status : Prefixed("table " + Quoted(table.spec.name), status);
}

// Takes one segment's tensors off the front of a part's.
PartData TakeSegment(PartData& rest, v1::WriteKind kind, size_t count, int dim) {
  const size_t floats = kind == v1::WRITE_KIND_DELETE ? 0 : count * dim;
  const PartData segment = {rest.ids.first(count), rest.values.first(floats)};
  rest = {rest.ids.subspan(count), rest.values.subspan(floats)};
  return segment;
}

void AddRejections(uint32_t table, std::span<const int64_t> ids, v1::Rejections& rejections) {
  rejections.set_count(rejections.count() + static_cast<int64_t>(ids.size()));
  for (const int64_t id : ids) {
    if (rejections.rows_size() == kMaxRejectedRowsNamed) break;
    v1::Rejections::Row& row = *rejections.add_rows();
    row.set_table(table);
    row.set_id(id);
  }
}

void AddCollisions(uint32_t table, const v1::Collisions& more, v1::Collisions& collisions) {
  const int64_t count = collisions.count() + more.count();
  collisions = more;
  collisions.set_table(table);
  collisions.set_count(count);
}

// Fills an empty page from the last checkpoint. Returns the places of the rows that look expired.
absl::StatusOr<std::vector<size_t>> FillPage(storage::Store& store, const ShardTable& table,
                                             int64_t first_id, const Expiry& expiry,
                                             ScanPage& page) {
  const size_t max_rows = kScanPageBytes / (sizeof(int64_t) + table.layout.value_bytes());
  const RowCodec codec(table.spec);
  std::vector<size_t> aged;
  absl::Status damage;
  RB_RETURN_IF_ERROR(store.ScanCheckpoint(
      RowKey(table.generation, first_id), [&](const storage::Key& key, std::string_view row) {
        damage = CheckRowSize(table, key.id, row);
        if (!damage.ok()) return false;
        if (expiry.Covers(&row.front())) aged.push_back(page.ids.size());
        page.ids.push_back(key.id);
        page.values.resize(page.values.size() + table.spec.dim);
        codec.DecodeValues(&row.front(), &page.values[page.values.size() - table.spec.dim]);
        return page.ids.size() < max_rows;
      }));
  RB_RETURN_IF_ERROR(damage);
  return aged;
}

// Such a row may have been written since that checkpoint, so its latest value decides.
absl::Status RenewOrRemove(const storage::Store& store, const ShardTable& table,
                           std::span<const size_t> aged, const Expiry& expiry, ScanPage& page) {
  if (aged.empty()) return absl::OkStatus();
  std::vector<storage::Key> keys(aged.size());
  for (size_t i = 0; i < aged.size(); ++i) keys[i] = RowKey(table.generation, page.ids[aged[i]]);
  const RowCodec codec(table.spec);
  const size_t dim = table.spec.dim;
  std::vector<bool> gone(page.ids.size());
  absl::Status damage;
  RB_RETURN_IF_ERROR(store.Peek(keys, [&](size_t i, std::optional<std::string_view> row) {
    if (row) damage.Update(CheckRowSize(table, keys[i].id, *row));
    gone[aged[i]] = !row || !damage.ok() || expiry.Covers(&row->front());
    if (row && !gone[aged[i]]) codec.DecodeValues(&row->front(), &page.values[aged[i] * dim]);
  }));
  size_t kept = 0;
  for (size_t i = 0; i < gone.size(); ++i) {
    if (gone[i]) continue;
    if (kept != i) {
      page.ids[kept] = page.ids[i];
      std::copy_n(&page.values[i * dim], dim, &page.values[kept * dim]);
    }
    ++kept;
  }
  page.ids.resize(kept);
  page.values.resize(kept * dim);
  return damage;
}

}  // namespace

Shard::Shard(std::shared_ptr<Journal> journal, ShardOptions options)
    : options_(std::move(options)),
      journal_(std::move(journal)),
      store_(&journal_->store()),
      catalog_(*journal_),
      ledger_(*journal_, options_.ledger),
      changes_(*journal_) {}

absl::StatusOr<std::unique_ptr<Shard>> Shard::Open(std::shared_ptr<Journal> journal,
                                                   ShardOptions options) {
  std::unique_ptr<Shard> shard(new Shard(std::move(journal), std::move(options)));
  // The last run may have ended between a write and its sync, and its repeat will be acknowledged.
  if (shard->options_.sync) RB_RETURN_IF_ERROR(shard->store_->log().Sync());
  RB_RETURN_IF_ERROR(shard->catalog_.Load(shard->options_.stranded_through));
  RB_RETURN_IF_ERROR(shard->ledger_.Load());
  {
    const absl::MutexLock lock(&shard->writer_);
    RB_RETURN_IF_ERROR(shard->changes_.Load(shard->catalog_));
  }
  return shard;
}

absl::Status Shard::CheckIds(const ShardTable& table, std::span<const int64_t> ids) const {
  const std::optional<int64_t> rows = table.spec.rows;
  for (const int64_t id : ids) {
    if (rows && (id < 0 || id >= *rows)) {
      return absl::OutOfRangeError(absl::StrFormat("id %d is out of range [0, %d)", id, *rows));
    }
    if (ShardOf(id, options_.count) != options_.index) {
      return absl::InvalidArgumentError(
          absl::StrFormat("id %d does not belong to shard %d", id, options_.index));
    }
  }
  return absl::OkStatus();
}

absl::Status Shard::Read(const v1::TableRef& ref, std::span<const int64_t> ids, void* out,
                         Dtype dtype, const v1::Segment& segment) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, catalog_.Find(ref));
  RB_RETURN_IF_ERROR(wire::CheckDense(table->spec));
  RB_RETURN_IF_ERROR(Named(*table, CheckIds(*table, ids)));
  const absl::StatusOr<std::vector<std::string_view>> keys = KeysOf(*table, segment, ids);
  RB_RETURN_IF_ERROR(Named(*table, keys.status()));
  RB_RETURN_IF_ERROR(ReadRows(*store_, *table, ids, out, dtype, *keys, Expiry(*table, now())));
  return table->dropped ? wire::StaleTableError(table->spec.name) : absl::OkStatus();
}

absl::Status Shard::CheckSegment(const ShardTable& table, v1::WriteKind kind,
                                 const v1::TableWrite& settings, const PartData& data) const {
  const bool is_push = kind == v1::WRITE_KIND_PUSH;
  if (is_push || settings.step() != 0) RB_RETURN_IF_ERROR(wire::CheckStep(settings.step()));
  if (is_push && settings.has_lr()) {
    RB_RETURN_IF_ERROR(ValidateLearningRate(table.spec.optimizer, settings.lr()));
  }
  RB_RETURN_IF_ERROR(CheckIds(table, data.ids));
  absl::flat_hash_set<int64_t> seen;
  const bool rising = std::ranges::adjacent_find(data.ids, std::greater_equal()) == data.ids.end();
  if (!rising) seen.reserve(data.ids.size());
  for (const int64_t id : data.ids) {
    if (id == table.spec.padding_id || (!rising && !seen.insert(id).second)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("id %d is the padding id, or comes twice in one part", id));
    }
  }
  if (!AllFinite(data.values.data(), data.values.size())) {
    return absl::InvalidArgumentError("values must be finite, but one is NaN or infinite");
  }
  return absl::OkStatus();
}

absl::StatusOr<Shard::Tables> Shard::CheckPart(const v1::WritePartsRequest& request,
                                               const v1::Part& part, const PartData& data) const {
  if (request.kind() == v1::WRITE_KIND_UNSPECIFIED || !v1::WriteKind_IsValid(request.kind())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d is not a kind of write", static_cast<int>(request.kind())));
  }
  Tables tables;
  for (const v1::TableWrite& table : request.tables()) {
    RB_ASSIGN_OR_RETURN(tables.emplace_back(), catalog_.Find(table.table()));
  }
  if (data.lengths) {
    RB_RETURN_IF_ERROR(CheckSparsePart(request, part, data, tables));
    return tables;
  }
  absl::flat_hash_set<uint32_t> seen;
  PartData rest = data;
  size_t weight = 0;
  for (const v1::Segment& segment : part.segments()) {
    const ShardTable& table = *tables[segment.table()];
    RB_RETURN_IF_ERROR(wire::CheckDense(table.spec));
    weight += segment.count() * wire::WriteWeight(table.layout) + wire::WeightOf(segment.keys());
    if (weight > wire::kMaxPartWeight) return wire::TooHeavyError("part", wire::kMaxPartWeight);
    if (!seen.insert(table.generation).second) {
      return Named(table, absl::InvalidArgumentError("it has two segments in one part"));
    }
    const PartData own = TakeSegment(rest, request.kind(), segment.count(), table.spec.dim);
    const v1::TableWrite& settings = request.tables(static_cast<int>(segment.table()));
    RB_RETURN_IF_ERROR(Named(table, CheckSegment(table, request.kind(), settings, own)));
    RB_RETURN_IF_ERROR(Named(table, CheckWrittenKeys(table, request.kind(), segment, own.ids)));
  }
  return tables;
}

v1::PartResult Shard::Write(const v1::WritePartsRequest& request, const v1::Part& part,
                            const PartData& data) {
  v1::PartResult result;
  const absl::Status status = Apply(request, part, data, result);
  result.set_code(static_cast<int>(status.code()));
  result.set_frozen(wire::IsMarkedFrozen(status));
  if (!status.ok()) result.set_message(Printable(std::string(status.message())));
  return result;
}

absl::Status Shard::Apply(const v1::WritePartsRequest& request, const v1::Part& part,
                          const PartData& data, v1::PartResult& result) {
  RB_ASSIGN_OR_RETURN(const Tables tables, CheckPart(request, part, data));
  const absl::MutexLock lock(&writer_);
  for (const std::shared_ptr<ShardTable>& table : tables) {
    if (table->dropped) return wire::StaleTableError(table->spec.name);
  }
  absl::StatusOr<ClientLedger::Entry> entry =
      ledger_.Admit(request.stamp(), part, options_.clock());
  absl::Status status = entry.status();
  if (status.ok() && !entry->is_repeat()) status = Commit(request, part, data, tables, *entry);
  if (!status.ok()) {
    result.set_outcome_unknown(absl::IsAborted(status) || !store_->failure().ok());
    return status;
  }
  if (entry->has_rejections()) *result.mutable_rejections() = entry->rejections();
  for (const v1::Segment& segment : part.segments()) {
    const ShardTable& table = *tables[segment.table()];
    if (table.live()->expire_after_steps > 0) result.add_expiring_by_steps(result.steps_size());
    result.add_steps(table.step);
  }
  return absl::OkStatus();
}

absl::Status Shard::Commit(const v1::WritePartsRequest& request, const v1::Part& part,
                           const PartData& data, const Tables& tables, ClientLedger::Entry& entry) {
  RB_RETURN_IF_ERROR(CheckNotFrozen(request.stamp(), tables));
  RB_RETURN_IF_ERROR(CheckNotHeld(tables));
  const absl::Time now = options_.clock();
  RB_RETURN_IF_ERROR(gate_.Admit(request.stamp(), now));
  entry.Describe(request);
  size_t expected_bytes = 256 + 4 * tables.size();
  for (const v1::Segment& segment : part.segments()) {
    const ShardTable& table = *tables[segment.table()];
    expected_bytes += ChangeLog::BatchBytes(segment.count());
    expected_bytes +=
        48 + wire::WeightOf(segment.keys()) +
        (data.lengths ? BatchBytes(table, data.ids.size(), data.values.size())
                      : segment.count() * storage::Batch::EntryBytes(table.layout.stored_bytes()));
  }
  storage::Batch batch(expected_bytes);
  std::vector<NewCounts> counts;
  PartData rest = data;
  for (const v1::Segment& segment : part.segments()) {
    ShardTable& table = *tables[segment.table()];
    const PartData own =
        data.lengths ? data : TakeSegment(rest, request.kind(), segment.count(), table.spec.dim);
    const RowChanges changes = {request.kind(), request.tables(static_cast<int>(segment.table())),
                                own.ids, own.values.data(), now};
    RB_ASSIGN_OR_RETURN(
        const ChangedRows changed,
        data.lengths     ? ComputeSparseRows(*store_, table, changes, *data.lengths, batch)
        : HasKeys(table) ? ComputeNamedRows(*store_, table, changes, segment.keys(), batch)
                         : ComputeRows(*store_, table, changes, batch));
    if (changed.collisions.count() > 0) {
      AddCollisions(segment.table(), changed.collisions, *entry.rejections().mutable_collisions());
    }
    if (!changed.rejected.empty()) {
      AddRejections(segment.table(), changed.rejected, entry.rejections());
    }
    counts.push_back({&table, table.rows_stored + changed.added, changed.step});
  }
  ledger_.Record(entry, batch);
  RB_RETURN_IF_ERROR(CommitRows(batch, counts));
  ledger_.Committed(entry);
  return absl::OkStatus();
}

absl::Status Shard::CommitRows(storage::Batch& batch, std::span<const NewCounts> counts) {
  std::vector<const ShardTable*> followed;
  for (const auto& [table, rows_stored, step] : counts) {
    stored::TableState state;
    state.set_rows_stored(rows_stored);
    state.set_step(step);
    Put(batch, TableStateKey(table->generation), state);
    if (KeepsChanges(*table)) followed.push_back(table);
  }
  RB_RETURN_IF_ERROR(changes_.Write(batch, followed, now(), {.sync = options_.sync}));
  for (const auto& [table, rows_stored, step] : counts) {
    table->rows_stored = rows_stored;
    table->step = step;
  }
  return absl::OkStatus();
}

void Shard::PrepareScan(bool first_page) {
  if (first_page || !scanned_) store_->PrepareScans();
  scanned_ = true;
}

absl::StatusOr<ScanPage> Shard::Scan(const v1::TableRef& ref, std::optional<int64_t> after_id) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, catalog_.Find(ref));
  RB_RETURN_IF_ERROR(wire::CheckDense(table->spec));
  ScanPage page;
  PrepareScan(/*first_page=*/!after_id);
  // An empty page would end the scan.
  while (page.ids.empty() && after_id != INT64_MAX) {
    const Expiry expiry(*table, now());
    RB_ASSIGN_OR_RETURN(
        const std::vector<size_t> aged,
        FillPage(*store_, *table, after_id ? *after_id + 1 : INT64_MIN, expiry, page));
    if (page.ids.empty()) break;
    after_id = page.ids.back();
    RB_RETURN_IF_ERROR(RenewOrRemove(*store_, *table, aged, expiry, page));
    if (HasKeys(*table) && !page.ids.empty()) {
      RB_ASSIGN_OR_RETURN(after_id, NameRows(*store_, *table, kScanPageBytes, page));
    }
  }
  if (table->dropped) return wire::StaleTableError(table->spec.name);
  return page;
}

absl::Status Shard::ChangeCatalog(const v1::CatalogChange& change) {
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(changes_.Prepare(catalog_, change));
    RB_RETURN_IF_ERROR(catalog_.Apply(change));
  }
  // A repeat too, since the first may not have been synced yet.
  return ChangesSnapshots(change) ? journal_->Sync() : absl::OkStatus();
}

absl::Status Shard::ExpireClients() {
  RB_RETURN_IF_ERROR(store_->Checkpoint());
  int64_t idle_since = 0;
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> idle,
                      ledger_.FindIdle(options_.clock(), idle_since));
  for (size_t start = 0; start < idle.size(); start += kClientsExpiredAtOnce) {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(ledger_.Expire(
        std::span(idle).subspan(start, std::min(kClientsExpiredAtOnce, idle.size() - start)),
        idle_since));
  }
  return absl::OkStatus();
}

}  // namespace rowbank::server
