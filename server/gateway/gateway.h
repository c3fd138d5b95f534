// The services for clients that have only generated stubs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/cluster.h"
#include "rowbank/keys.h"
#include "rowbank/v1/rowbank.pb.h"
#include "server/config/memory_plan.h"
#include "server/rpc/method_table.h"

namespace rowbank::server {

using RemoteTables = std::vector<std::shared_ptr<client::RemoteTable>>;

class GatewayCall;

// The gateway does for a plain gRPC client what the C++ client does, by being one. It connects to
// its own server like any other client, but with the server role, since its caller's role has been
// checked. This class is that connection, which all the gateway's services share. Their handlers
// wait for other calls, so their lanes need a pool.
//
// Thread-safe. It must outlive the RpcServer.
class Gateway {
 public:
  // Adds the methods of every service to `methods`.
  Gateway(const MemoryPlan& memory, MethodTable& methods);

  // Says where the server listens. Call it before MethodTable::StartServing.
  void SetServer(std::string address, net::Dialer dialer) {
    own_address_ = std::move(address);
    dialer_ = std::move(dialer);
  }

  // Connects, if this is the first call.
  absl::StatusOr<GatewayCall> Begin(Call& call);

  MethodTable& methods() { return methods_; }
  const Lanes& lanes() const { return methods_.lanes(); }
  // Adds a method whose handler takes (GatewayCall&, Request&).
  template <typename Request, typename Reply, typename Result>
  void Add(wire::Rpc<Request, Reply> rpc, const Lane& lane, const Rule& rule,
           Result (*handler)(GatewayCall&, Request&));

 private:
  friend class GatewayCall;

  MethodTable& methods_;
  const size_t max_call_bytes_;
  Budget work_;
  std::string own_address_;
  net::Dialer dialer_;

  absl::Mutex connect_mutex_;
  std::shared_ptr<client::Cluster> cluster_ ABSL_GUARDED_BY(connect_mutex_);
  // The views of the other namespaces that have been used lately.
  absl::flat_hash_map<std::string, std::shared_ptr<client::Cluster>> views_
      ABSL_GUARDED_BY(connect_mutex_);
  absl::Mutex mutex_;
  // By namespace and name.
  absl::flat_hash_map<std::pair<std::string, std::string>, std::shared_ptr<client::RemoteTable>>
      opened_ ABSL_GUARDED_BY(mutex_);
};

// One call to the gateway, for its handler's thread alone.
class GatewayCall {
 public:
  GatewayCall(Gateway& gateway, std::shared_ptr<client::Cluster> cluster, Call& call)
      : gateway_(gateway), cluster_(std::move(cluster)), call_(call) {}

  // It is a view of the call's namespace.
  client::Cluster& cluster() const { return *cluster_; }
  const Caller& caller() const { return call_.caller(); }
  net::CallContext context() const { return ContextOf(call_); }
  net::CallContext uncancellable_context() const { return UncancellableContextOf(call_); }
  size_t max_bytes() const { return gateway_.max_call_bytes_; }

  // Returns the tables of these names as they are now, with their steps.
  absl::StatusOr<RemoteTables> Open(std::span<const std::string> names);
  // Opens one table, which must be of that generation unless that is 0.
  absl::StatusOr<std::shared_ptr<client::RemoteTable>> Open(const std::string& name,
                                                            uint32_t generation);
  // Returns the tables as they were when last opened, or none if one of them has not been.
  RemoteTables Remembered(std::span<const std::string> names);

  // Refuses a call whose rows are past the limit, and otherwise waits for the memory to serve it.
  absl::Status Admit(size_t weight);
  // Gives back the memory that the call holds, and waits for `bytes` instead.
  void Reserve(size_t bytes);
  absl::Status Send(const grpc::ByteBuffer& reply) { return call_.Send(reply); }

 private:
  Gateway& gateway_;
  std::shared_ptr<client::Cluster> cluster_;
  Call& call_;
};

template <typename Request, typename Reply, typename Result>
void Gateway::Add(wire::Rpc<Request, Reply> rpc, const Lane& lane, const Rule& rule,
                  Result (*handler)(GatewayCall&, Request&)) {
  methods_.Add(rpc, lane, rule, [this, handler](Request& request, Call& call) -> Result {
    RB_ASSIGN_OR_RETURN(GatewayCall begun, Begin(call));
    return handler(begun, request);
  });
}

// Fails if the table has been replaced since a client saw `generation`. 0 matches any table.
absl::Status CheckGeneration(const client::RemoteTable& table, uint32_t generation);
// Returns the ids that a request names. If they are those of string keys, they lie in `keys`.
absl::StatusOr<std::span<const int64_t>> TakeIds(const client::RemoteTable& table,
                                                 v1::TableIds& asked, Keys& keys);

// Each service has a file of its own, which ends with one of these.
void AddTableMethods(Gateway& gateway);
void AddReadMethods(Gateway& gateway);
void AddWriteMethods(Gateway& gateway);
void AddSparseMethods(Gateway& gateway);
void AddSnapshotMethods(Gateway& gateway);
void AddChangeMethods(Gateway& gateway);
void AddInspectionMethods(Gateway& gateway);
void AddNamespaceMethods(Gateway& gateway);

}  // namespace rowbank::server
