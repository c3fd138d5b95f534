#include "client/engine/sparse_read.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/scan.h"
#include "core/buffer.h"
#include "core/ids.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "rowbank/v1/sparse_shards.pb.h"

namespace rowbank::client {
namespace {

// Asking for part of a pattern takes two round trips, in which about this many entries could come.
constexpr int64_t kCostOfAsking = 20'000;
constexpr size_t kMaxPooledFloats = size_t{1} << 30;
constexpr size_t kEntriesScannedAtOnce = size_t{1} << 20;

absl::Status InLookup(const RemoteTable& table, const absl::Status& status) {
  return Prefixed("lookup in table " + Quoted(table.spec().name), status);
}

enum class Order { kPacked, kCsr };

// Fetches one four-byte field for each entry of some rows.
class EntryFetch : public net::Exchange {
 public:
  EntryFetch(const Cluster& cluster, const RemoteTable& table, std::shared_ptr<const RowSet> rows,
             v1::EntryField field, UnsyncedPoints unsynced = {})
      : cluster_(cluster), table_(table), rows_(std::move(rows)), unsynced_(std::move(unsynced)) {
    const ShardMap map = *cluster.latest_map();
    std::vector<uint32_t> part_counts(map.owners.size());
    messages_ = SplitSparse(*rows_, 0, wire::kSparseReadWeight, map.owners, part_counts);
    request_.set_cluster_id(map.cluster_id);
    request_.set_field(field);
    table.FillRef(*request_.mutable_table());
  }

  absl::Status Into(void* out, Order order, const net::CallContext& context) {
    out_ = static_cast<char*>(out);
    order_ = order;
    return InLookup(table_, cluster_.channels().Run(wire::kReadSparseRows, *this, context));
  }

 private:
  static constexpr size_t kEntryBytes = 4;

  size_t size() const override { return messages_.size(); }
  int DestinationOf(size_t index) const override { return messages_[index].destination(); }
  void Unpack(size_t index) override { UnpackMessage(messages_, index); }
  const char* MethodOf(size_t index, const char* usual) const override {
    return messages_[index].is_long ? wire::kReadLongRow.path : usual;
  }

  grpc::ByteBuffer Encode(size_t index) override {
    const std::vector<Part>& parts = messages_[index].parts;
    request_.clear_parts();
    for (const Part& part : parts) {
      v1::Part& added = *request_.add_parts();
      part.Fill(added);
      unsynced_.Fill(added);
    }
    return wire::Encode(request_, NameRows(rows_, parts));
  }

  absl::Status Decode(size_t index, const grpc::ByteBuffer& bytes) override {
    wire::PayloadReader reader;
    v1::ReadPartsResponse reply;
    RB_RETURN_IF_ERROR(reader.Open(bytes, reply));
    if (reply.lost_writes()) return wire::LostWritesError();
    const RowSet& rows = *rows_;
    for (const Part& part : messages_[index].parts) {
      const Segment& segment = part.segments.front();
      const size_t size = rows.EntriesOf(segment) * kEntryBytes;
      if (reader.remaining() < size) return MalformedReply();
      if (order_ == Order::kPacked) {
        reader.Read(out_ + rows.offsets[segment.begin] * kEntryBytes, size);
        continue;
      }
      for (size_t i = segment.begin; i < segment.begin + segment.count; ++i) {
        rows.PrefetchAhead(i, out_);
        reader.Read(out_ + rows.starts[i] * kEntryBytes, rows.lengths[i] * kEntryBytes);
      }
    }
    return absl::OkStatus();
  }

  const Cluster& cluster_;
  const RemoteTable& table_;
  const std::shared_ptr<const RowSet> rows_;
  const UnsyncedPoints unsynced_;
  std::vector<Message> messages_;
  v1::SparseRowsRequest request_;
  char* out_ = nullptr;
  Order order_ = Order::kPacked;
};

absl::Status DamagedPattern(const RemoteTable& table) {
  return table.Named(
      absl::DataLossError("its stored pattern is not the one that it was made with"));
}

bool AreWithin(std::span<const int32_t> columns, int dim) {
  return std::ranges::all_of(columns,
                             [dim](int32_t column) { return column >= 0 && column < dim; });
}

// The index of a row in the pattern, or -1.
ptrdiff_t FindRow(const SparsePattern& pattern, int64_t bound, int64_t id) {
  // No more rows can be missing before this one than are missing in all.
  const auto present = static_cast<int64_t>(pattern.rows.size());
  const auto first = pattern.rows.begin() + std::max<int64_t>(0, id - (bound - present));
  const auto last = pattern.rows.begin() + std::min(present, id + 1);
  const auto found = std::lower_bound(first, last, id);
  return found != last && *found == id ? found - pattern.rows.begin() : -1;
}

struct Extent {
  uint32_t length = 0;
  int64_t start = 0;
};

// `extent_of` takes the index of one of the plan's distinct ids.
template <typename ExtentOf>
Selection SelectionOf(const Plan& plan, ExtentOf extent_of) {
  const auto rows = std::make_shared<RowSet>();
  std::vector<uint32_t> places(plan.distinct().size(), Selection::kEmptyRow);
  const std::span<const uint32_t> starts = plan.shard_starts();
  for (size_t shard = 0; shard + 1 < starts.size(); ++shard) {
    for (size_t i = starts[shard]; i < starts[shard + 1]; ++i) {
      const Extent extent = extent_of(i);
      if (extent.length == 0) continue;
      places[i] = static_cast<uint32_t>(rows->size());
      rows->Add(plan.distinct()[i], extent.length, extent.start);
    }
    rows->EndShard();
  }
  Selection selection = {.rows = rows, .slots = {plan.slots().begin(), plan.slots().end()}};
  for (uint32_t& slot : selection.slots) slot = places[slot];
  return selection;
}

Selection SelectKnown(const std::shared_ptr<const KnownPattern>& known, const RemoteTable& table,
                      const Plan& plan) {
  const SparsePattern& pattern = known->pattern;
  Selection selection = SelectionOf(plan, [&](size_t i) {
    const ptrdiff_t k = FindRow(pattern, *table.spec().rows, plan.distinct()[i]);
    if (k < 0) return Extent{};
    const int64_t start = pattern.starts[k];
    return Extent{static_cast<uint32_t>(pattern.starts[k + 1] - start), start};
  });
  selection.columns = {known, &pattern.columns};
  return selection;
}

absl::StatusOr<Selection> SelectByAsking(const Cluster& cluster, const RemoteTable& table,
                                         const Plan& plan, Needs needs,
                                         const net::CallContext& context) {
  std::vector<uint32_t> lengths(plan.distinct().size());
  const Selection asked = SelectionOf(plan, [](size_t) { return Extent{1}; });
  RB_RETURN_IF_ERROR(EntryFetch(cluster, table, asked.rows, v1::ENTRY_FIELD_LENGTHS)
                         .Into(lengths.data(), Order::kPacked, context));
  if (std::ranges::any_of(lengths, [](uint32_t length) { return length > kMaxRowEntries; })) {
    return DamagedPattern(table);
  }
  int64_t end = 0;
  Selection selection = SelectionOf(plan, [&](size_t i) {
    return Extent{lengths[i], std::exchange(end, end + lengths[i])};
  });
  if (needs == Needs::kLengths) return selection;

  const auto columns = std::make_shared<std::vector<int32_t>>(end);
  RB_RETURN_IF_ERROR(EntryFetch(cluster, table, selection.rows, v1::ENTRY_FIELD_COLUMNS)
                         .Into(columns->data(), Order::kPacked, context));
  if (!AreWithin(*columns, table.dim())) return DamagedPattern(table);
  selection.columns = columns;
  return selection;
}

// Some rows, with their packed values.
struct FetchedEntries {
  const float* ValuesOf(uint32_t slot) const {
    return values.As<float>().data() + selection.rows->offsets[slot];
  }

  Selection selection;
  Buffer values;
};

absl::StatusOr<FetchedEntries> FetchRows(const Cluster& cluster, RemoteTable& table,
                                         std::span<const int64_t> ids,
                                         const net::CallContext& context,
                                         const UnsyncedPoints& unsynced) {
  FetchedEntries fetched;
  RB_ASSIGN_OR_RETURN(fetched.selection, Select(cluster, table, ids, Needs::kColumns, context));
  fetched.values = Buffer(fetched.selection.rows->entries() * sizeof(float));
  RB_RETURN_IF_ERROR(
      EntryFetch(cluster, table, fetched.selection.rows, v1::ENTRY_FIELD_VALUES, unsynced)
          .Into(fetched.values.data(), Order::kPacked, context));
  return fetched;
}

}  // namespace

size_t Selection::ListedEntries() const {
  size_t entries = 0;
  for (const uint32_t slot : slots) entries += LengthOf(slot);
  return entries;
}

absl::StatusOr<Selection> Select(const Cluster& cluster, RemoteTable& table,
                                 std::span<const int64_t> ids, Needs needs,
                                 const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, table.PlanFor(ids));
  if (table.pattern() != nullptr ||
      (cluster.keeps_patterns() &&
       table.AddPatternCost(kCostOfAsking) > table.spec().pattern->nnz)) {
    RB_ASSIGN_OR_RETURN(const auto known, LoadPattern(cluster, table, context));
    return SelectKnown(known, table, *plan);
  }
  RB_ASSIGN_OR_RETURN(Selection selection, SelectByAsking(cluster, table, *plan, needs, context));
  table.AddPatternCost(static_cast<int64_t>(selection.rows->entries()));
  return selection;
}

absl::Status ScanPattern(const Cluster& cluster, const RemoteTable& table,
                         const PatternVisitor& visit, const net::CallContext& context) {
  const auto lengths = [&](const ScanPage& page) {
    return visit(page.ids(), page.values<uint32_t>());
  };
  return ScanPages(cluster, wire::kScanPattern, table, sizeof(uint32_t), lengths, context);
}

absl::Status ScanEntries(const Cluster& cluster, const RemoteTable& table,
                         const EntryVisitor& visit, const net::CallContext& context) {
  const int shards = cluster.shard_count();
  int64_t total = 0;
  // A page is of one shard.
  const auto fetch = [&](std::span<const int64_t> ids, std::span<const uint32_t> lengths) {
    for (size_t i = 0; i < ids.size();) {
      const auto rows = std::make_shared<RowSet>();
      while (rows->shard_starts.size() <= ShardOf(ids[0], shards)) rows->EndShard();
      for (; i < ids.size() && rows->entries() < kEntriesScannedAtOnce; ++i) {
        rows->Add(ids[i], lengths[i], static_cast<int64_t>(rows->entries()));
      }
      while (rows->shard_starts.size() <= shards) rows->EndShard();
      std::vector<int32_t> columns(rows->entries());
      std::vector<float> values(rows->entries());
      RB_RETURN_IF_ERROR(EntryFetch(cluster, table, rows, v1::ENTRY_FIELD_COLUMNS_UNCACHED)
                             .Into(columns.data(), Order::kPacked, context));
      RB_RETURN_IF_ERROR(EntryFetch(cluster, table, rows, v1::ENTRY_FIELD_VALUES_UNCACHED)
                             .Into(values.data(), Order::kPacked, context));
      total += std::ssize(values);
      RB_RETURN_IF_ERROR(visit(*rows, columns, values));
    }
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(ScanPattern(cluster, table, fetch, context));
  return total == table.spec().pattern->nnz ? absl::OkStatus() : DamagedPattern(table);
}

absl::StatusOr<std::shared_ptr<const KnownPattern>> LoadPattern(const Cluster& cluster,
                                                                RemoteTable& table,
                                                                const net::CallContext& context) {
  if (auto known = table.pattern()) return known;
  std::vector<std::pair<int64_t, uint32_t>> listed;
  const auto note = [&](std::span<const int64_t> ids, std::span<const uint32_t> lengths) {
    for (size_t i = 0; i < ids.size(); ++i) listed.emplace_back(ids[i], lengths[i]);
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(ScanPattern(cluster, table, note, context));
  std::ranges::stable_sort(listed);  // A merge sort, since each shard's rows are in order.
  SparsePattern pattern;
  pattern.rows.reserve(listed.size());
  pattern.starts.reserve(listed.size() + 1);
  for (const auto& [id, length] : std::exchange(listed, {})) {
    pattern.rows.push_back(id);
    pattern.starts.push_back(pattern.starts.back() + length);
  }
  if (pattern.starts.back() != table.spec().pattern->nnz) return DamagedPattern(table);

  pattern.columns.resize(pattern.starts.back());
  auto known = std::make_shared<KnownPattern>(std::move(pattern), cluster.shard_count());
  RB_RETURN_IF_ERROR(EntryFetch(cluster, table, {known, &known->rows}, v1::ENTRY_FIELD_COLUMNS)
                         .Into(known->pattern.columns.data(), Order::kCsr, context));
  if (Summarize(known->pattern) != table.spec().pattern ||
      !AreWithin(known->pattern.columns, table.dim())) {
    return DamagedPattern(table);
  }
  table.SetPattern(known);
  return known;
}

absl::Status CheckPoolable(const RemoteTable& table, size_t ids) {
  const size_t rows = std::min<size_t>(ids, table.spec().rows.value_or(0));
  if (rows <= kMaxPooledFloats / table.dim()) return absl::OkStatus();
  return table.Named(absl::ResourceExhaustedError(
      absl::StrFormat("pooling takes its rows as dense ones, and %d of them are more than %s", rows,
                      FormatBytes(kMaxPooledFloats * sizeof(float)))));
}

absl::Status ReadAllValues(const Cluster& cluster, RemoteTable& table, std::span<float> out,
                           const net::CallContext& context, const UnsyncedPoints& unsynced) {
  RB_ASSIGN_OR_RETURN(const auto known, LoadPattern(cluster, table, context));
  return EntryFetch(cluster, table, {known, &known->rows}, v1::ENTRY_FIELD_VALUES, unsynced)
      .Into(out.data(), Order::kCsr, context);
}

absl::StatusOr<CsrRows> ReadCsr(const Cluster& cluster, RemoteTable& table,
                                std::span<const int64_t> ids, const net::CallContext& context,
                                const UnsyncedPoints& unsynced) {
  RB_ASSIGN_OR_RETURN(const FetchedEntries fetched,
                      FetchRows(cluster, table, ids, context, unsynced));
  const size_t entries = fetched.selection.ListedEntries();
  CsrRows csr = {.starts = {0}};
  csr.starts.reserve(ids.size() + 1);
  csr.columns.reserve(entries);
  csr.values.reserve(entries);
  for (const uint32_t slot : fetched.selection.slots) {
    if (const std::span<const int32_t> columns = fetched.selection.ColumnsOf(slot);
        !columns.empty()) {
      const float* const values = fetched.ValuesOf(slot);
      csr.columns.insert(csr.columns.end(), columns.begin(), columns.end());
      csr.values.insert(csr.values.end(), values, values + columns.size());
    }
    csr.starts.push_back(static_cast<int64_t>(csr.values.size()));
  }
  return csr;
}

absl::Status ReadAsDense(const Cluster& cluster, RemoteTable& table, std::span<const int64_t> ids,
                         std::span<float> out, const net::CallContext& context,
                         const UnsyncedPoints& unsynced) {
  RB_ASSIGN_OR_RETURN(const FetchedEntries fetched,
                      FetchRows(cluster, table, ids, context, unsynced));
  std::ranges::fill(out, 0.0F);
  for (size_t i = 0; i < ids.size(); ++i) {
    const uint32_t slot = fetched.selection.slots[i];
    if (slot == Selection::kEmptyRow) continue;
    float* const row = &out[i * table.dim()];
    const float* value = fetched.ValuesOf(slot);
    for (const int32_t column : fetched.selection.ColumnsOf(slot)) row[column] = *value++;
  }
  return absl::OkStatus();
}

}  // namespace rowbank::client
