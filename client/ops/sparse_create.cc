#include "client/ops/sparse_create.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/engine/sparse_read.h"
#include "client/engine/sparse_rows.h"
#include "client/engine/sparse_write.h"
#include "client/ops/staged_tables.h"
#include "core/buffer.h"
#include "core/ids.h"
#include "core/initializer.h"
#include "core/settings.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/v1/sparse_shards.pb.h"

namespace rowbank::client {
namespace {

struct Matrix {
  // Entries come in CSR order.
  void Add(int64_t row, int32_t column, float value) {
    if (pattern.rows.empty() || pattern.rows.back() != row) {
      pattern.rows.push_back(row);
      pattern.starts.push_back(pattern.starts.back());
    } else if (pattern.columns.back() == column) {
      values.back() += value;
      return;
    }
    ++pattern.starts.back();
    pattern.columns.push_back(column);
    values.push_back(value);
  }

  SparsePattern pattern;
  std::vector<float> values;
};

// Duplicates are summed in the order in which they are given.
Matrix Coalesce(const Coo& coo) {
  struct Entry {
    int64_t row;
    int32_t column;
    float value;
  };
  const auto entry_at = [&](size_t k) {
    return Entry{coo.rows[k], static_cast<int32_t>(coo.columns[k]),
                 coo.values.empty() ? 0 : coo.values[k]};
  };
  const auto precedes = [](const Entry& a, const Entry& b) {
    return a.row != b.row ? a.row < b.row : a.column < b.column;
  };
  const size_t count = coo.rows.size();
  size_t in_order = 1;
  while (in_order < count && !precedes(entry_at(in_order), entry_at(in_order - 1))) ++in_order;
  std::vector<Entry> sorted(in_order < count ? count : 0);
  for (size_t k = 0; k < sorted.size(); ++k) sorted[k] = entry_at(k);
  std::ranges::stable_sort(sorted, precedes);

  Matrix matrix;
  matrix.pattern.columns.reserve(count);
  matrix.values.reserve(count);
  for (size_t k = 0; k < count; ++k) {
    const Entry entry = sorted.empty() ? entry_at(k) : sorted[k];
    matrix.Add(entry.row, entry.column, entry.value);
  }
  return matrix;
}

absl::StatusOr<Matrix> MatrixOf(const TableSpec& spec, const Coo& coo) {
  RB_RETURN_IF_ERROR(CheckCoo(spec, coo, /*values_optional=*/true));
  Matrix matrix = Coalesce(coo);
  const SparsePattern& pattern = matrix.pattern;
  if (pattern.rows.size() > Plan::kMaxIds) {
    return absl::ResourceExhaustedError(absl::StrFormat("%d rows have entries, and the limit is %d",
                                                        pattern.rows.size(), Plan::kMaxIds));
  }
  for (size_t k = 0; k < pattern.rows.size(); ++k) {
    const int64_t start = pattern.starts[k];
    const auto columns = std::span(pattern.columns).subspan(start, pattern.starts[k + 1] - start);
    if (columns.size() > kMaxRowEntries) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("row %d has %d entries, and the limit is %d", pattern.rows[k],
                          columns.size(), kMaxRowEntries));
    }
    if (coo.values.empty()) {
      InitializeEntries(spec.init, *spec.seed, pattern.rows[k], columns, &matrix.values[start]);
    }
    RB_RETURN_IF_ERROR(CheckRowFinite(pattern.rows[k], columns, &matrix.values[start]));
  }
  return matrix;
}

// Sends every row to a staged table.
class FillExchange : public net::Exchange {
 public:
  FillExchange(const ShardMap& map, const RemoteTable& staged,
               std::shared_ptr<const KnownPattern> known, std::span<const float> values)
      : known_(std::move(known)), values_(values) {
    std::vector<uint32_t> part_counts(map.owners.size());
    messages_ = SplitSparse(known_->rows, 0, wire::kSparseFillWeight, map.owners, part_counts);
    request_.set_cluster_id(map.cluster_id);
    staged.FillRef(*request_.mutable_table());
  }

  size_t size() const override { return messages_.size(); }
  int DestinationOf(size_t index) const override { return messages_[index].destination(); }
  void Unpack(size_t index) override { UnpackMessage(messages_, index); }

  grpc::ByteBuffer Encode(size_t index) override {
    const RowSet& rows = known_->rows;
    const std::vector<Part>& parts = messages_[index].parts;
    size_t entries = 0;
    request_.clear_parts();
    for (const Part& part : parts) {
      part.Fill(*request_.add_parts());
      entries += rows.EntriesOf(part.segments.front());
    }
    const Buffer packed(entries * (sizeof(int32_t) + sizeof(float)));
    int32_t* columns = packed.As<int32_t>().data();
    float* values = packed.As<float>().data() + entries;
    for (const Part& part : parts) {
      const auto [share, begin, count] = part.segments.front();
      for (size_t i = begin; i < begin + count; ++i) {
        columns = std::copy_n(&known_->pattern.columns[rows.starts[i]], rows.lengths[i], columns);
        values = std::copy_n(&values_[rows.starts[i]], rows.lengths[i], values);
      }
    }
    std::vector<wire::Piece> pieces = NameRows({known_, &rows}, parts);
    pieces.push_back({packed.owner(), packed.As<std::byte>()});
    return wire::Encode(request_, pieces);
  }

  absl::Status Decode(size_t /*index*/, const grpc::ByteBuffer& /*reply*/) override {
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<const KnownPattern> known_;
  const std::span<const float> values_;
  std::vector<Message> messages_;
  v1::SparseRowsRequest request_;
};

// A message that is too large for a server would be refused without a word about rows.
absl::Status CheckLongRowsFit(const Cluster& cluster, const RemoteTable& staged, const RowSet& rows,
                              const net::CallContext& context) {
  v1::SparseRowsRequest request;
  request.set_cluster_id(cluster.map().cluster_id);
  staged.FillRef(*request.mutable_table());
  if (rows.size() > 0) request.set_longest_row(std::ranges::max(rows.lengths));
  if (request.longest_row() <= wire::kMaxShortRow) return absl::OkStatus();
  const std::shared_ptr<const ShardMap> map = cluster.latest_map();
  std::vector<bool> asked(map->servers.size());
  for (int shard = 0; shard < std::ssize(map->owners); ++shard) {
    if (asked[map->owners[shard]]) continue;
    asked[map->owners[shard]] = true;
    v1::FillDraftResponse reply;
    RB_RETURN_IF_ERROR(cluster.channels().Call(shard, wire::kFillDraft, request, reply, context));
  }
  return absl::OkStatus();
}

absl::Status Fill(const Cluster& cluster, const RemoteTable& staged,
                  const std::shared_ptr<const KnownPattern>& known, std::span<const float> values,
                  const net::CallContext& context) {
  RB_RETURN_IF_ERROR(CheckLongRowsFit(cluster, staged, known->rows, context));
  FillExchange exchange(*cluster.latest_map(), staged, known, values);
  return Prefixed("filling table " + Quoted(staged.spec().name),
                  cluster.channels().Run(wire::kFillDraft, exchange, context));
}

// What a call of CreateSparse asks for.
struct Creation {
  TableSpec spec;
  std::shared_ptr<const KnownPattern> known;
  std::span<const float> values;
  // If the caller gave the values, this is their hash. Such a variable draws no values, so the
  // hash is stored as its seed, and tells what it started from however it has been trained since.
  std::optional<uint64_t> seed_of_values;
};

uint64_t SeedOf(std::span<const float> values) {
  uint64_t seed = 0;
  for (const float value : values) seed = Mix64(seed ^ std::bit_cast<uint32_t>(value));
  return seed;
}

absl::Status CheckSameValues(const Cluster& cluster, FoundTable found, const Creation& wanted,
                             const net::CallContext& context) {
  const std::optional<uint64_t> seed = found.info.spec.seed;
  if (!wanted.seed_of_values || seed == wanted.seed_of_values) return absl::OkStatus();
  if (cluster.keeps_patterns()) found.table->SetPattern(wanted.known);
  std::vector<float> present(wanted.values.size());
  RB_RETURN_IF_ERROR(ReadAllValues(cluster, *found.table, present, context));
  if (std::ranges::equal(present, wanted.values)) return absl::OkStatus();
  // 0.1.0 stored the usual seed, so nothing tells what its variables had before they were written.
  RB_RETURN_IF_ERROR(cluster.Count({&found, 1}, context));
  if (seed == WithSeed(wanted.spec).seed && (found.info.step > 0 || found.marked)) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(absl::StrFormat(
      "table %s exists, and was created from other values. Ask to resume it with the values that "
      "it has, or to reset it to these",
      Quoted(wanted.spec.name)));
}

// NotFound if there is no table of that name.
absl::StatusOr<FoundTable> OpenSame(Cluster& cluster, const Creation& wanted, bool resume,
                                    const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(FoundTable found, cluster.FindTable(wanted.spec.name, context));
  TableSpec compared = wanted.spec;
  if (wanted.seed_of_values) compared.seed = std::nullopt;
  RB_RETURN_IF_ERROR(CheckSameSpec(found.info.spec, compared));
  if (!resume) RB_RETURN_IF_ERROR(CheckSameValues(cluster, found, wanted, context));
  return found;
}

absl::StatusOr<FoundTable> OpenOrFill(Cluster& cluster, const Creation& wanted, bool reset,
                                      bool resume, const net::CallContext& context) {
  if (!reset) {
    absl::StatusOr<FoundTable> found = OpenSame(cluster, wanted, resume, context);
    if (!absl::IsNotFound(found.status())) return found;
  }
  TableSpec spec = wanted.spec;
  if (wanted.seed_of_values) spec.seed = wanted.seed_of_values;
  StagedTables staging(cluster);
  RB_ASSIGN_OR_RETURN(
      std::shared_ptr<RemoteTable> staged,
      staging.Add(spec, reset ? Replaces::Anything() : Replaces::Nothing(), context));
  RB_RETURN_IF_ERROR(Fill(cluster, *staged, wanted.known, wanted.values, context));
  const absl::Status published = staging.Publish(context);
  // Another process was quicker, as one of several ranks always is.
  if (absl::IsAlreadyExists(published)) return OpenSame(cluster, wanted, resume, context);
  RB_RETURN_IF_ERROR(published);
  TableInfo info = {.spec = staged->spec(),
                    .id = staged->id(),
                    .generation = staged->generation(),
                    .rows_stored = static_cast<int64_t>(wanted.known->rows.size())};
  return FoundTable{std::move(staged), std::move(info), /*existed=*/false};
}

}  // namespace

absl::Status FillSparse(const Cluster& cluster, const RemoteTable& staged, SparsePattern rows,
                        std::span<const float> values, const net::CallContext& context) {
  const auto known = std::make_shared<KnownPattern>(std::move(rows), cluster.shard_count());
  return Fill(cluster, staged, known, values, context);
}

absl::StatusOr<FoundTable> CreateSparse(Cluster& cluster, TableSpec spec, const Coo& entries,
                                        bool reset, const net::CallContext& context, bool resume) {
  spec.pattern = PatternSummary{};
  RB_RETURN_IF_ERROR(Validate(spec));
  absl::StatusOr<Matrix> matrix = MatrixOf(WithSeed(spec), entries);
  RB_RETURN_IF_ERROR(Prefixed("table " + Quoted(spec.name), matrix.status()));
  spec.pattern = Summarize(matrix->pattern);
  const auto known =
      std::make_shared<KnownPattern>(std::move(matrix->pattern), cluster.shard_count());
  Creation wanted = {std::move(spec), known, matrix->values, std::nullopt};
  if (!entries.values.empty()) wanted.seed_of_values = SeedOf(matrix->values);
  RB_ASSIGN_OR_RETURN(FoundTable found, OpenOrFill(cluster, wanted, reset, resume, context));
  if (cluster.keeps_patterns()) found.table->SetPattern(known);
  return found;
}

}  // namespace rowbank::client
