// The gateway's methods of namespaces.proto.
#include "client/ops/namespaces.h"

#include "core/status.h"
#include "server/gateway/gateway.h"

namespace rowbank::server {
namespace {

absl::StatusOr<v1::NamespaceInfo> DescribeNamespace(GatewayCall& call,
                                                    v1::DescribeNamespaceRequest& /*request*/) {
  return client::DescribeNamespace(call.cluster(), call.context());
}

absl::StatusOr<v1::ListNamespacesResponse> ListNamespaces(GatewayCall& call,
                                                          v1::ListNamespacesRequest& /*request*/) {
  // The gateway's own token is not confined.
  if (!call.caller().confined) return client::ListNamespaces(call.cluster(), call.context());
  v1::ListNamespacesResponse reply;
  RB_ASSIGN_OR_RETURN(*reply.add_namespaces(),
                      client::DescribeNamespace(call.cluster(), call.context()));
  return reply;
}

absl::StatusOr<v1::NamespaceInfo> SetQuota(GatewayCall& call, v1::SetQuotaRequest& request) {
  return client::SetQuota(call.cluster(), request.quota(), call.context());
}

}  // namespace

void AddNamespaceMethods(Gateway& gateway) {
  const Lanes& lanes = gateway.lanes();
  gateway.Add(wire::kListNamespaces, lanes.small_plain, Role::kRead, ListNamespaces);
  gateway.Add(wire::kDescribeNamespace, lanes.small_plain, Role::kRead, DescribeNamespace);
  gateway.Add(wire::kSetQuota, lanes.small_plain, Role::kAdmin, SetQuota);
}

}  // namespace rowbank::server
