#include "server/rows/gradient_record.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>

#include "absl/strings/str_format.h"
#include "core/float_mode.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/catalog/stored.h"
#include "server/rows/row_writer.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

// An update is this, the rule padded to a multiple of 8 bytes, the ids, for a sparse variable
// the rows' lengths, and a gradient for each.
struct UpdateHeader {
  uint32_t arithmetic;
  uint32_t rule_bytes;
  uint64_t rows;
  uint64_t checksum;  // Of the resulting rows, as the entries that would put them.
};
static_assert(sizeof(UpdateHeader) == 24);

// About what an update takes without any row.
constexpr size_t kUpdateOverhead = 160;

size_t Padded(size_t bytes) { return (bytes + 7) / 8 * 8; }
size_t BytesNamingARow(bool sparse) { return sizeof(int64_t) + (sparse ? sizeof(uint32_t) : 0); }

absl::Status MalformedUpdate() { return absl::DataLossError("a record of gradients is malformed"); }

// An update whose sizes and settings have been checked. It points into the record.
struct Update {
  UpdateHeader header;
  stored::UpdateRule rule;
  TableSpec spec;
  std::span<const int64_t> ids;
  std::vector<std::span<const float>> gradients;
};

absl::StatusOr<Update> ParseUpdate(std::string_view bytes) {
  Update update = {};
  UpdateHeader& header = update.header;
  if (bytes.size() < sizeof(header)) return MalformedUpdate();
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&header), sizeof(header)));
  RB_RETURN_IF_ERROR(
      storage::CheckFormatVersion("a record of gradients", header.arithmetic, kArithmeticVersion));
  if (Padded(header.rule_bytes) > bytes.size() ||
      !update.rule.ParseFromArray(bytes.data(), static_cast<int>(header.rule_bytes))) {
    return MalformedUpdate();
  }
  bytes.remove_prefix(Padded(header.rule_bytes));
  const absl::StatusOr<Optimizer> optimizer = wire::FromProto(update.rule.optimizer());
  const absl::StatusOr<Dtype> dtype = wire::FromProto(update.rule.dtype());
  const bool sparse = update.rule.sparse();
  const int dim = sparse ? 1 : update.rule.dim();
  if (!optimizer.ok() || !dtype.ok() || dim < 1 || dim > kMaxDim ||
      !wire::CheckStep(update.rule.step()).ok() ||
      header.rows > bytes.size() / BytesNamingARow(sparse)) {
    return MalformedUpdate();
  }
  update.spec.dim = dim;
  update.spec.dtype = *dtype;
  update.spec.optimizer = *optimizer;
  update.spec.seed = update.rule.seed();
  update.ids = {reinterpret_cast<const int64_t*>(bytes.data()), header.rows};
  const auto* const lengths = reinterpret_cast<const uint32_t*>(update.ids.data() + header.rows);
  bytes.remove_prefix(header.rows * BytesNamingARow(sparse));
  update.gradients.reserve(header.rows);
  for (size_t i = 0; i < header.rows; ++i) {
    const size_t length = sparse ? lengths[i] : dim;
    if (length == 0 || length > bytes.size() / sizeof(float)) return MalformedUpdate();
    update.gradients.emplace_back(reinterpret_cast<const float*>(bytes.data()), length);
    bytes.remove_prefix(length * sizeof(float));
  }
  if (!bytes.empty()) return MalformedUpdate();
  return update;
}

// Computes the rows of one update again, and adds them to a batch.
class Redo {
 public:
  Redo(const Update& update, uint32_t table, storage::Readable& store, storage::Batch& batch)
      : update_(update), store_(store), batch_(batch), keys_(update.ids.size()) {
    const storage::Kind kind = rule_.sparse() ? storage::Kind::kSparseRow : storage::Kind::kRow;
    size_t bytes = 0;
    for (size_t i = 0; i < keys_.size(); ++i) {
      keys_[i] = {table, kind, update.ids[i]};
      bytes += storage::Batch::EntryBytes(RowBytes(i));
    }
    batch.ReserveDerived(bytes);
  }

  absl::Status Run(bool salvage) {
    if (keys_.empty()) return MalformedUpdate();
    const size_t first_byte = batch_.derived_bytes().size();
    std::vector<char*> results(keys_.size());
    for (size_t i = 0; i < keys_.size(); ++i) results[i] = batch_.PutDerived(keys_[i], RowBytes(i));
    bool computed = true;
    bool met_loss = false;
    const absl::Status read =
        store_.Read(keys_, RowBytes(0), [&](size_t i, std::optional<std::string_view> row) {
          met_loss |= row && row->empty();
          computed = computed && Compute(i, row, results[i]);
        });
    if (salvage && (absl::IsDataLoss(read) || met_loss)) return Salvage();
    RB_RETURN_IF_ERROR(read);
    const std::string_view rows = batch_.derived_bytes().substr(first_byte);
    return computed && storage::Checksum(rows) == update_.header.checksum ? absl::OkStatus()
                                                                          : Mismatch();
  }

 private:
  size_t RowBytes(size_t i) const {
    return rule_.sparse() ? sparse_layout_.RowBytes(update_.gradients[i].size()) : dense_bytes_;
  }

  bool Compute(size_t i, std::optional<std::string_view> row, char* result) {
    if (!row || row->size() != RowBytes(i)) return false;
    const std::span<const float> gradient = update_.gradients[i];
    return rule_.sparse() ? sparse_.Compute(&row->front(), gradient, result)
                          : dense_.Compute(keys_[i].id, &row->front(), gradient.data(), result);
  }

  // One damaged block must not keep a shard's other rows and tables from being read. Its rows
  // become empty values, which every later read names as damaged.
  absl::Status Salvage() {
    for (size_t i = 0; i < keys_.size(); ++i) batch_.UndoPut();
    for (size_t i = 0; i < keys_.size(); ++i) {
      bool lost = true;
      bool computed = false;
      const absl::Status read =
          store_.Read({&keys_[i], 1}, 0, [&](size_t, std::optional<std::string_view> row) {
            lost = row && row->empty();
            if (!lost) computed = Compute(i, row, batch_.PutDerived(keys_[i], RowBytes(i)));
          });
      if (!absl::IsDataLoss(read)) RB_RETURN_IF_ERROR(read);
      if (!lost && !computed) return Mismatch();
      if (lost) batch_.PutDerived(keys_[i], 0);
    }
    return absl::OkStatus();
  }

  absl::Status Mismatch() const {
    return absl::DataLossError(absl::StrFormat(
        "the gradients of step %d give other rows here than where they were logged: either the "
        "stored rows differ, or this build computes other bits",
        rule_.step()));
  }

  const DefaultFloatMode mode_;
  const Update& update_;
  storage::Readable& store_;
  storage::Batch& batch_;
  std::vector<storage::Key> keys_;
  const stored::UpdateRule& rule_ = update_.rule;
  const TableSpec& spec_ = update_.spec;
  const size_t dense_bytes_ = RowLayout(spec_).stored_bytes();
  const SparseLayout sparse_layout_{spec_.optimizer};
  const RowUpdater updater_{spec_.optimizer, spec_.dim, rule_.step(),
                            rule_.has_lr() ? std::optional(rule_.lr()) : std::nullopt};
  const RowHeader header_ = {.last_step = rule_.last_step(), .write_time = rule_.write_time()};
  RowWriter dense_{spec_, v1::WRITE_KIND_PUSH, updater_, header_};
  SparseRowWriter sparse_{spec_, v1::WRITE_KIND_PUSH, updater_, header_};
};

}  // namespace

std::optional<GradientRecord> GradientRecord::Begin(const storage::Store& store,
                                                    const RowChanges& changes,
                                                    const TableSpec& spec, size_t row_bytes,
                                                    storage::Batch& batch) {
  const size_t bytes = kUpdateOverhead + changes.rows.values.size_bytes() +
                       changes.rows.ids.size() * BytesNamingARow(spec.pattern.has_value());
  if (changes.kind != v1::WRITE_KIND_PUSH || !changes.may_log_gradients || bytes >= row_bytes ||
      !store.PrefersUpdates(changes.table.generation)) {
    return std::nullopt;
  }
  batch.ReserveDerived(row_bytes);
  return GradientRecord(changes, spec, batch);
}

GradientRecord::GradientRecord(const RowChanges& changes, const TableSpec& spec,
                               storage::Batch& batch)
    : changes_(changes),
      spec_(spec),
      batch_(batch),
      first_derived_byte_(batch.derived_bytes().size()) {
  rows_.reserve(changes.rows.ids.size());
}

void GradientRecord::UndoPut() {
  rows_.pop_back();
  batch_.UndoPut();
}

void GradientRecord::Finish(const RowHeader& row_header) {
  if (rows_.empty()) return;
  stored::UpdateRule rule;
  *rule.mutable_optimizer() = wire::ToProto(changes_.optimizer.value_or(spec_.optimizer));
  if (changes_.settings.has_lr()) rule.set_lr(changes_.settings.lr());
  rule.set_step(changes_.settings.step());
  rule.set_sparse(spec_.pattern.has_value());
  if (!rule.sparse()) rule.set_dim(spec_.dim);
  rule.set_dtype(wire::ToProto(spec_.dtype));
  rule.set_seed(spec_.seed.value_or(0));
  rule.set_last_step(row_header.last_step);
  rule.set_write_time(row_header.write_time);
  std::string rule_bytes = rule.SerializeAsString();

  const UpdateHeader header = {
      kArithmeticVersion, static_cast<uint32_t>(rule_bytes.size()), rows_.size(),
      storage::Checksum(batch_.derived_bytes().substr(first_derived_byte_))};
  rule_bytes.resize(Padded(rule_bytes.size()));
  size_t bytes = sizeof(header) + rule_bytes.size() + rows_.size() * BytesNamingARow(rule.sparse());
  for (const Row& row : rows_) bytes += row.gradient.size_bytes();
  char* out = batch_.AddUpdate(changes_.table.generation, bytes);
  const auto append = [&out](const void* from, size_t size) {
    std::memcpy(out, from, size);
    out += size;
  };
  append(&header, sizeof(header));
  append(rule_bytes.data(), rule_bytes.size());
  for (const Row& row : rows_) append(&row.id, sizeof(row.id));
  if (rule.sparse()) {
    for (const Row& row : rows_) {
      const auto length = static_cast<uint32_t>(row.gradient.size());
      append(&length, sizeof(length));
    }
  }
  // Usually all of them are one run.
  for (auto row = rows_.begin(); row != rows_.end();) {
    const float* const first = row->gradient.data();
    size_t floats = 0;
    for (; row != rows_.end() && row->gradient.data() == first + floats; ++row) {
      floats += row->gradient.size();
    }
    append(first, floats * sizeof(float));
  }
}

absl::Status RedoGradients(storage::Readable& store, const storage::Batch::Entry& entry,
                           storage::Batch& batch, bool salvage) {
  RB_ASSIGN_OR_RETURN(const Update update, ParseUpdate(entry.value()));
  return Redo(update, entry.table, store, batch).Run(salvage);
}

}  // namespace rowbank::server
