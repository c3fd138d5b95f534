#include "client/engine/lookup.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/batch/pooling.h"
#include "client/batch/workers.h"
#include "client/engine/planned_keys.h"
#include "client/engine/read_exchange.h"
#include "client/engine/sparse_read.h"
#include "core/dtype.h"
#include "core/status.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "proto/packed_rows.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

// The distinct rows that a lookup fetches from one table.
struct TableFetch {
  RemoteTable* table;
  std::shared_ptr<const Plan> plan;
  Buffer rows;
  std::shared_ptr<const PlannedKeys> keys;
  Dtype sent_as = Dtype::kFloat32;
  Marks marks = {};
};

// Reads one segment's rows, and their padding, out of a reply, and converts them to float32.
absl::Status ReceiveRows(wire::PayloadReader& reader, Dtype dtype, std::span<float> rows) {
  const size_t bytes = PaddedBytes(dtype, rows.size());
  if (reader.remaining() < bytes) return absl::InternalError("the reply has too few rows");
  reader.ReadValues(dtype, rows);
  uint32_t padding = 0;
  reader.Read(&padding, bytes - rows.size() * SizeOf(dtype));
  return absl::OkStatus();
}

class LookupExchange : public ReadExchange {
 public:
  LookupExchange(std::shared_ptr<const ShardMap> map, std::span<TableFetch> fetches)
      : ReadExchange(std::move(map)), fetches_(fetches) {
    for (const TableFetch& fetch : fetches) {
      const size_t weight = wire::ReadWeight(RowLayout(fetch.table->spec()));
      Add(*fetch.table, fetch.plan, weight, fetch.keys.get())
          .set_read_as(wire::ToProto(fetch.sent_as));
    }
    Pack();
  }

  absl::Status Decode(size_t index, const grpc::ByteBuffer& bytes) override {
    wire::PayloadReader reader;
    v1::ReadPartsResponse reply;
    RB_RETURN_IF_ERROR(reader.Open(bytes, reply));
    for (int i = 0; i < std::min<int>(reply.marks_size(), fetches_.size()); ++i) {
      AddMark(fetches_[i].marks, message(index).server, reply.marks(i));
    }
    for (const Part& part : message(index).parts) {
      for (const Segment& segment : part.segments) {
        const TableFetch& fetch = fetches_[segment.share];
        const size_t dim = fetch.table->dim();
        RB_RETURN_IF_ERROR(
            ReceiveRows(reader, fetch.sent_as,
                        fetch.rows.As<float>().subspan(segment.begin * dim, segment.count * dim)));
      }
    }
    return absl::OkStatus();
  }

 private:
  std::span<TableFetch> fetches_;
};

// Returns the ids, which may be those of its keys.
absl::StatusOr<std::span<const int64_t>> CheckLookup(const LookupInput& input) {
  const RemoteTable& table = *input.table;
  RB_ASSIGN_OR_RETURN(const std::span<const int64_t> ids, IdsOf(table, input.ids, input.keys));
  if (input.bags) {
    RB_RETURN_IF_ERROR(table.Named(ValidateBags(*input.bags, ids.size())));
    RB_RETURN_IF_ERROR(
        table.CheckShape("the output", input.out.size(), input.bags->offsets.size(), "bags"));
  } else {
    RB_RETURN_IF_ERROR(table.CheckShape("the output", input.out.size(), ids.size(), "ids"));
    if (input.saved != nullptr) {
      return table.Named(absl::InvalidArgumentError("only a lookup with bags can be saved"));
    }
  }
  return ids;
}

absl::StatusOr<TableFetch> PlanFetch(const LookupInput& input) {
  RemoteTable& table = *input.table;
  RB_ASSIGN_OR_RETURN(const std::span<const int64_t> ids, CheckLookup(input));
  RB_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, table.PlanFor(ids));
  RB_ASSIGN_OR_RETURN(auto keys, PlannedKeys::Make(table, *plan, input.keys));
  Buffer rows(plan->distinct().size() * table.dim() * sizeof(float));
  return TableFetch{&table, std::move(plan), std::move(rows), std::move(keys)};
}

void Deliver(const LookupInput& input, TableFetch fetch) {
  fetch.table->lookup_marks().Remember(*fetch.plan, fetch.marks);
  const float* const rows = fetch.rows.As<float>().data();
  if (!input.bags) return fetch.plan->Expand(rows, input.table->dim(), input.out.data());
  const Bags& bags = *input.bags;
  Pool(*fetch.plan, bags, rows, input.table->dim(), input.out.data());
  if (input.saved == nullptr) return;
  *input.saved =
      std::make_shared<PooledState>(PooledState{input.table,
                                                std::move(fetch.plan),
                                                {bags.offsets.begin(), bags.offsets.end()},
                                                {bags.weights.begin(), bags.weights.end()},
                                                bags.mode,
                                                std::move(fetch.rows)});
}

absl::Status LookupSparse(const Cluster& cluster, const LookupInput& input,
                          const net::CallContext& context) {
  if (!input.bags) {
    RB_ASSIGN_OR_RETURN(const std::span<const int64_t> ids, CheckLookup(input));
    return ReadAsDense(cluster, *input.table, ids, input.out, context);
  }
  RB_RETURN_IF_ERROR(CheckPoolable(*input.table, input.ids.size()));
  RB_ASSIGN_OR_RETURN(TableFetch fetch, PlanFetch(input));
  RB_RETURN_IF_ERROR(
      ReadAsDense(cluster, *input.table, fetch.plan->distinct(), fetch.rows.As<float>(), context));
  Deliver(input, std::move(fetch));
  return absl::OkStatus();
}

}  // namespace

absl::Status Lookup(const Cluster& cluster, std::span<const LookupInput> inputs,
                    const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(inputs.size()));
  std::vector<const LookupInput*> dense;
  size_t floats = 0;
  for (const LookupInput& input : inputs) {
    if (input.table->spec().pattern) {
      RB_RETURN_IF_ERROR(LookupSparse(cluster, input, context));
    } else {
      dense.push_back(&input);
      floats +=
          (input.keys != nullptr ? input.keys->size() : input.ids.size()) * input.table->dim();
    }
  }
  std::vector<absl::StatusOr<TableFetch>> prepared(dense.size());
  ShareItems(dense.size(), floats, [&](size_t i) { prepared[i] = PlanFetch(*dense[i]); });
  std::vector<TableFetch> fetches;
  std::vector<const RemoteTable*> tables;
  for (absl::StatusOr<TableFetch>& fetch : prepared) {
    RB_RETURN_IF_ERROR(fetch.status());
    // A 16-bit table's own dtype is exact, and no other is smaller.
    const Dtype stored = fetch->table->spec().dtype;
    fetch->sent_as = stored == Dtype::kFloat32 ? cluster.wire_dtype() : stored;
    tables.push_back(fetch->table);
    fetches.push_back(*std::move(fetch));
  }
  LookupExchange exchange(cluster.latest_map(), fetches);
  if (const absl::Status read = cluster.channels().Run(wire::kReadParts, exchange, context);
      !read.ok()) {
    return Prefixed("lookup in " + NameTables(tables), read);
  }
  ShareItems(dense.size(), floats, [&](size_t i) { Deliver(*dense[i], std::move(fetches[i])); });
  return absl::OkStatus();
}

}  // namespace rowbank::client
