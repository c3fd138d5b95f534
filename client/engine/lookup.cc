#include "client/engine/lookup.h"

#include <algorithm>
#include <utility>

#include "client/batch/pooling.h"
#include "client/batch/workers.h"
#include "client/engine/planned_keys.h"
#include "client/engine/sparse_read.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::client {
namespace {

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

absl::StatusOr<FetchedRows> PlanFetch(const LookupInput& input) {
  RB_ASSIGN_OR_RETURN(const std::span<const int64_t> ids, CheckLookup(input));
  if (input.fetched == nullptr) return PlanRows(*input.table, ids, input.keys);
  input.table->NoteLookup(input.fetched->plan);
  return *input.fetched;
}

void Deliver(const LookupInput& input, FetchedRows fetch) {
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
                          const net::CallContext& context, const UnsyncedPoints& unsynced) {
  if (!input.bags) {
    RB_ASSIGN_OR_RETURN(const std::span<const int64_t> ids, CheckLookup(input));
    return ReadAsDense(cluster, *input.table, ids, input.out, context, unsynced);
  }
  RB_RETURN_IF_ERROR(CheckPoolable(*input.table, input.ids.size()));
  RB_ASSIGN_OR_RETURN(FetchedRows fetch, PlanFetch(input));
  RB_RETURN_IF_ERROR(ReadAsDense(cluster, *input.table, fetch.plan->distinct(),
                                 fetch.rows.As<float>(), context, unsynced));
  Deliver(input, std::move(fetch));
  return absl::OkStatus();
}

}  // namespace

absl::Status Lookup(const Cluster& cluster, std::span<const LookupInput> inputs,
                    const net::CallContext& context, const UnsyncedPoints& unsynced) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(inputs.size()));
  std::vector<const LookupInput*> dense;
  size_t floats = 0;
  for (const LookupInput& input : inputs) {
    if (input.table->spec().pattern) {
      RB_RETURN_IF_ERROR(LookupSparse(cluster, input, context, unsynced));
    } else {
      dense.push_back(&input);
      floats +=
          (input.keys != nullptr ? input.keys->size() : input.ids.size()) * input.table->dim();
    }
  }
  std::vector<absl::StatusOr<FetchedRows>> prepared(dense.size());
  ShareItems(dense.size(), floats, [&](size_t i) { prepared[i] = PlanFetch(*dense[i]); });
  std::vector<FetchedRows> fetches;
  for (absl::StatusOr<FetchedRows>& fetch : prepared) {
    RB_RETURN_IF_ERROR(fetch.status());
    fetches.push_back(*std::move(fetch));
  }
  RB_RETURN_IF_ERROR(FetchRows(cluster, fetches, unsynced, context));
  ShareItems(dense.size(), floats, [&](size_t i) { Deliver(*dense[i], std::move(fetches[i])); });
  return absl::OkStatus();
}

}  // namespace rowbank::client
