#include "client/ops/namespaces.h"

#include "core/status.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

absl::StatusOr<v1::ListNamespacesResponse> ListNamespaces(const Cluster& cluster,
                                                          const net::CallContext& context) {
  v1::FindNamespacesRequest request;
  request.set_all(true);
  return cluster.CallCoordinator(wire::kFindNamespaces, request, context);
}

absl::StatusOr<v1::NamespaceInfo> DescribeNamespace(const Cluster& cluster,
                                                    const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(
      const v1::ListNamespacesResponse reply,
      cluster.CallCoordinator(wire::kFindNamespaces, v1::FindNamespacesRequest(), context));
  if (reply.namespaces_size() != 1) return MalformedReply();
  return reply.namespaces(0);
}

absl::StatusOr<v1::NamespaceInfo> SetQuota(const Cluster& cluster, const v1::Quota& quota,
                                           const net::CallContext& context) {
  v1::ChangeQuotaRequest request;
  *request.mutable_quota() = quota;
  return cluster.CallCoordinator(wire::kChangeQuota, request, context);
}

}  // namespace rowbank::client
