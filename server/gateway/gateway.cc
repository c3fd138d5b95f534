#include "server/gateway/gateway.h"

#include "absl/strings/str_format.h"
#include "client/engine/planned_keys.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {

Gateway::Gateway(const MemoryPlan& memory, MethodTable& methods)
    : methods_(methods), max_call_bytes_(memory.max_plain_call), work_(memory.plain_work) {
  AddTableMethods(*this);
  AddReadMethods(*this);
  AddWriteMethods(*this);
  AddSparseMethods(*this);
  AddSnapshotMethods(*this);
  AddChangeMethods(*this);
  AddInspectionMethods(*this);
  AddNamespaceMethods(*this);
}

absl::StatusOr<GatewayCall> Gateway::Begin(Call& call) {
  constexpr size_t kMostViews = 64;
  decltype(views_) former;  // They end outside the lock, since each may make a last call.
  const std::string description = "a gRPC client of server " + own_address_;
  const absl::MutexLock lock(&connect_mutex_);
  if (cluster_ == nullptr) {
    RB_ASSIGN_OR_RETURN(cluster_, client::Cluster::Connect(own_address_, dialer_, ContextOf(call)));
    cluster_->KeepNoPatterns();
    cluster_->uses().Describe(description);
  }
  const std::string& ns = call.caller().ns;
  if (ns.empty()) return GatewayCall(*this, cluster_, call);
  if (!views_.contains(ns)) {
    if (views_.size() >= kMostViews) former.swap(views_);
    (views_[ns] = cluster_->InNamespace(ns))->uses().Describe(description);
  }
  return GatewayCall(*this, views_[ns], call);
}

absl::StatusOr<RemoteTables> GatewayCall::Open(std::span<const std::string> names) {
  RemoteTables tables;
  if (names.empty()) return tables;
  RB_RETURN_IF_ERROR(wire::CheckTableCount(names.size()));
  RB_ASSIGN_OR_RETURN(const auto found, cluster_->FindTables(names, context()));
  const absl::MutexLock lock(&gateway_.mutex_);
  if (gateway_.opened_.size() > wire::kMaxTables) gateway_.opened_.clear();
  for (const client::FoundTable& table : found) {
    tables.push_back(gateway_.opened_[{caller().ns, table.info.spec.name}] = table.table);
  }
  return tables;
}

absl::StatusOr<std::shared_ptr<client::RemoteTable>> GatewayCall::Open(const std::string& name,
                                                                       uint32_t generation) {
  RB_ASSIGN_OR_RETURN(const RemoteTables tables, Open({&name, 1}));
  RB_RETURN_IF_ERROR(CheckGeneration(*tables[0], generation));
  return tables[0];
}

RemoteTables GatewayCall::Remembered(std::span<const std::string> names) {
  RemoteTables tables;
  const absl::MutexLock lock(&gateway_.mutex_);
  for (const std::string& name : names) {
    const auto found = gateway_.opened_.find(std::pair(caller().ns, name));
    if (found == gateway_.opened_.end()) return {};
    tables.push_back(found->second);
  }
  return tables;
}

absl::Status GatewayCall::Admit(size_t weight) {
  if (weight > max_bytes()) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the call is too large: its rows come to %s, and the limit at this --memory is %s. Split "
        "it, or use the C++ or Python client, which does so by itself",
        FormatBytes(weight), FormatBytes(max_bytes())));
  }
  // Each row is there in the message, in the list of ids, and among the distinct ones.
  Reserve(3 * weight);
  return absl::OkStatus();
}

void GatewayCall::Reserve(size_t bytes) {
  call_.Hold({});
  call_.Hold(gateway_.work_.Acquire(bytes));
}

absl::Status CheckGeneration(const client::RemoteTable& table, uint32_t generation) {
  const bool matches = generation == 0 || generation == table.generation();
  return matches ? absl::OkStatus() : wire::StaleTableError(table.spec().name);
}

absl::StatusOr<std::span<const int64_t>> TakeIds(const client::RemoteTable& table,
                                                 v1::TableIds& asked, Keys& keys) {
  RB_RETURN_IF_ERROR(CheckGeneration(table, asked.generation()));
  const auto ids = TakeTensor("ids", *asked.mutable_ids(), *asked.mutable_ids_bytes());
  RB_RETURN_IF_ERROR(table.Named(ids.status()));
  keys = KeysFrom(asked.keys());
  return client::IdsOf(table, *ids, &keys);
}

}  // namespace rowbank::server
