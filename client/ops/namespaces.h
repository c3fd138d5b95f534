// Lists namespaces, and reads and sets the quota of the connection's own.
#pragma once

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/v1/namespaces.pb.h"

namespace rowbank::client {

absl::StatusOr<v1::ListNamespacesResponse> ListNamespaces(const Cluster& cluster,
                                                          const net::CallContext& context);
absl::StatusOr<v1::NamespaceInfo> DescribeNamespace(const Cluster& cluster,
                                                    const net::CallContext& context);
absl::StatusOr<v1::NamespaceInfo> SetQuota(const Cluster& cluster, const v1::Quota& quota,
                                           const net::CallContext& context);

}  // namespace rowbank::client
