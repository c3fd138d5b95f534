// The gateway's writes.
#include <algorithm>
#include <bit>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/engine/planned_keys.h"
#include "client/engine/sparse_read.h"
#include "client/engine/write.h"
#include "core/ids.h"
#include "core/random.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/gateway/gateway.h"
#include "server/gateway/plain_tensors.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

using client::WriteInput;
using client::WriteKind;
using Slices = google::protobuf::RepeatedPtrField<v1::IndexedSlices>;

// Turns 16-bit values_bytes into values.
absl::Status UnpackValues(v1::IndexedSlices& message) {
  RB_ASSIGN_OR_RETURN(const Dtype dtype, wire::FromProto(message.dtype()));
  if (dtype == Dtype::kFloat32) return absl::OkStatus();
  const size_t bytes = message.values_bytes().size();
  if (!message.values().empty() || bytes % SizeOf(dtype) != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("values of %s must come in values_bytes alone, at %d bytes each",
                        NameOf(dtype), SizeOf(dtype)));
  }
  message.mutable_values()->Resize(static_cast<int>(bytes / SizeOf(dtype)), 0);
  Unpack(dtype, message.values_bytes().data(), message.values_size(),
         message.mutable_values()->mutable_data());
  std::string().swap(*message.mutable_values_bytes());
  return absl::OkStatus();
}

absl::StatusOr<WriteInput> InputOf(WriteKind kind, std::shared_ptr<client::RemoteTable> table,
                                   v1::IndexedSlices& message) {
  WriteInput input = {.table = std::move(table)};
  RB_ASSIGN_OR_RETURN(input.slices.indices,
                      TakeTensor(kind == WriteKind::kDelete ? "ids" : "indices",
                                 *message.mutable_indices(), *message.mutable_indices_bytes()));
  RB_RETURN_IF_ERROR(UnpackValues(message));
  RB_ASSIGN_OR_RETURN(input.slices.values, TakeTensor("values", *message.mutable_values(),
                                                      *message.mutable_values_bytes()));
  if (message.dense_shape_size() == 2) {
    input.slices.dense_shape = {message.dense_shape(0), message.dense_shape(1)};
  } else if (!message.dense_shape().empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("wrong shape: dense_shape must be [rows, dim], but has %d numbers",
                        message.dense_shape_size()));
  }
  RB_ASSIGN_OR_RETURN(
      const std::span<const int64_t> columns,
      TakeTensor("columns", *message.mutable_columns(), *message.mutable_columns_bytes()));
  if (!columns.empty()) {
    const IndexedSlices given = std::exchange(input.slices, {});
    input.sparse = Coo{given.indices, columns, given.values, given.dense_shape};
  }
  if (kind != WriteKind::kPush && (message.has_lr() || message.has_step())) {
    return absl::InvalidArgumentError("only a push takes lr and step");
  }
  if (message.has_lr()) input.options.lr = message.lr();
  if (message.has_step()) input.options.step = message.step();
  return input;
}

template <typename T>
uint64_t Checksum(std::span<const T> tensor, uint64_t seed) {
  return storage::Checksum({reinterpret_cast<const char*>(tensor.data()), tensor.size_bytes()},
                           seed);
}

// Servers of different releases must agree on these two hashes.
client::WriteId RelayedId(const v1::WriteId& id, WriteKind kind,
                          std::span<const WriteInput> inputs) {
  auto fingerprint = static_cast<uint64_t>(kind);
  for (const WriteInput& input : inputs) {
    fingerprint = Checksum(input.slices.indices, Mix64(fingerprint ^ input.table->id()));
    fingerprint = Checksum(input.slices.values, fingerprint);
    if (input.sparse) {
      const Coo& coo = std::get<Coo>(*input.sparse);
      fingerprint = Checksum(coo.values, Checksum(coo.columns, Checksum(coo.rows, fingerprint)));
    }
    fingerprint = Mix64(fingerprint ^ std::bit_cast<uint64_t>(input.options.lr.value_or(-1)));
    fingerprint = Mix64(fingerprint ^ static_cast<uint64_t>(input.options.step.value_or(0)));
  }
  return {std::max<uint64_t>(storage::Checksum(id.client()), 1), id.sequence(),
          id.lowest_unfinished(), fingerprint};
}

absl::Status CheckId(const v1::WriteId& id) {
  if (id.client().empty() == (id.sequence() == 0) && id.lowest_unfinished() <= id.sequence()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "write_id needs a client, and a sequence from 1 that is not below lowest_unfinished");
}

v1::WriteResponse WriteReply(const WriteResult& result) {
  v1::WriteResponse reply;
  reply.set_rejected_count(result.rejected_count);
  for (const RejectedRow& row : result.rejected) {
    v1::WriteResponse::RejectedRow& added = *reply.add_rejected();
    added.set_table(row.table);
    added.set_id(row.id);
    if (row.key) added.set_key(*row.key);
  }
  return reply;
}

Slices& SlicesOf(v1::PushRequest& request) { return *request.mutable_tables(); }
Slices& SlicesOf(v1::WriteRowsRequest& request) { return *request.mutable_tables(); }
Slices SlicesOf(v1::DeleteRowsRequest& request) {
  Slices tables;
  for (v1::TableIds& ids : *request.mutable_tables()) {
    v1::IndexedSlices& slices = *tables.Add();
    slices.set_table(ids.table());
    slices.set_generation(ids.generation());
    slices.mutable_indices()->Swap(ids.mutable_ids());
    slices.mutable_indices_bytes()->swap(*ids.mutable_ids_bytes());
    slices.mutable_keys()->Swap(ids.mutable_keys());
  }
  return tables;
}

// A few coordinates of a sparse variable can stand for long rows.
absl::StatusOr<size_t> WeightOfEntries(GatewayCall& call, const WriteInput& input) {
  if (!input.sparse || !input.table->spec().pattern) return 0;
  const Coo& coo = std::get<Coo>(*input.sparse);
  RB_RETURN_IF_ERROR(call.Admit(coo.rows.size() * kEntryBytes));
  std::vector<int64_t> runs;
  std::ranges::unique_copy(coo.rows, std::back_inserter(runs));
  RB_ASSIGN_OR_RETURN(
      const client::Selection selection,
      client::Select(call.cluster(), *input.table, runs, client::Needs::kLengths, call.context()));
  return coo.rows.size() * kEntryBytes +
         wire::kSparseReadWeight.Of(selection.rows->size(), selection.rows->entries());
}

// The result points into `tables`, and into `keys`, which has a list for each of them.
absl::StatusOr<std::vector<WriteInput>> InputsOf(GatewayCall& call, WriteKind kind, Slices& tables,
                                                 std::span<Keys> keys) {
  std::vector<std::string> names;
  for (const v1::IndexedSlices& slices : tables) names.push_back(slices.table());
  // Afresh each time, because other servers' pushes move the step too.
  RB_ASSIGN_OR_RETURN(const RemoteTables opened, call.Open(names));
  std::vector<WriteInput> inputs;
  size_t weight = 0;
  for (int i = 0; i < tables.size(); ++i) {
    RB_RETURN_IF_ERROR(CheckGeneration(*opened[i], tables[i].generation()));
    absl::StatusOr<WriteInput> input = InputOf(kind, opened[i], tables[i]);
    RB_RETURN_IF_ERROR(opened[i]->Named(input.status()));
    IndexedSlices& slices = input->slices;
    keys[i] = KeysFrom(tables[i].keys());
    slices.keys = &keys[i];
    RB_ASSIGN_OR_RETURN(slices.indices, client::IdsOf(*opened[i], slices.indices, slices.keys));
    RB_ASSIGN_OR_RETURN(const size_t of_entries, WeightOfEntries(call, *input));
    weight += of_entries + WeightOf(keys[i]) + slices.indices.size() * wire::kRowOverhead +
              slices.values.size_bytes();
    inputs.push_back(*std::move(input));
  }
  RB_RETURN_IF_ERROR(call.Admit(weight));
  return inputs;
}

// Relays the writes of plain clients to the shards. Thread-safe.
class WriteService {
 public:
  explicit WriteService(Gateway& gateway) : gateway_(gateway) {}

  absl::StatusOr<v1::WriteResponse> Write(WriteKind kind, Slices& tables, const v1::WriteId& id,
                                          Call& plain_call) {
    const auto unsent = [](const absl::Status& status) {
      return client::WithOutcome(status, WriteOutcome::kNotApplied);
    };
    RB_RETURN_IF_ERROR(unsent(CheckId(id)));
    absl::StatusOr<GatewayCall> call = gateway_.Begin(plain_call);
    RB_RETURN_IF_ERROR(unsent(call.status()));
    std::vector<Keys> keys(tables.size());
    const absl::StatusOr<std::vector<WriteInput>> inputs = InputsOf(*call, kind, tables, keys);
    RB_RETURN_IF_ERROR(unsent(inputs.status()));

    const bool relayed = !id.client().empty();
    RB_ASSIGN_OR_RETURN(
        const auto write,
        client::Write::Prepare(call->cluster(), kind, *inputs, call->context(),
                               relayed ? client::Origin::kRelayed : client::Origin::kOwn));
    const client::WriteId stamp = relayed ? RelayedId(id, kind, *inputs) : BorrowId();
    write->Stamp(stamp);
    const absl::StatusOr<WriteResult> result = write->Send(call->uncancellable_context());
    if (!relayed) ReturnId(stamp);
    RB_RETURN_IF_ERROR(result.status());
    return WriteReply(*result);
  }

 private:
  // A write without an id is made exactly-once between here and the shards by a borrowed one.
  client::WriteId BorrowId() {
    const absl::MutexLock lock(&mutex_);
    if (spare_ids_.empty()) spare_ids_.push_back({.client = RandomId()});
    client::WriteId id = spare_ids_.back();
    spare_ids_.pop_back();
    id.lowest_unfinished = ++id.sequence;
    return id;
  }

  void ReturnId(const client::WriteId& id) {
    const absl::MutexLock lock(&mutex_);
    spare_ids_.push_back(id);
  }

  Gateway& gateway_;
  absl::Mutex mutex_;
  std::vector<client::WriteId> spare_ids_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void AddWriteMethods(Gateway& gateway) {
  const auto service = std::make_shared<WriteService>(gateway);
  const auto add = [&](auto rpc, WriteKind kind) {
    gateway.methods().Add(rpc, gateway.lanes().plain, Role::kTrain,
                          [service, kind](auto& request, Call& call) {
                            auto&& tables = SlicesOf(request);
                            return service->Write(kind, tables, request.write_id(), call);
                          });
  };
  add(wire::kPush, WriteKind::kPush);
  add(wire::kAssign, WriteKind::kAssign);
  add(wire::kScatterAdd, WriteKind::kAdd);
  add(wire::kScatterSub, WriteKind::kSubtract);
  add(wire::kDeleteRows, WriteKind::kDelete);
}

}  // namespace rowbank::server
