// Connects for the commands that call the servers' administrative RPCs, which Bank does not offer.
#pragma once

#include <memory>

#include "client/cli/support/context.h"
#include "client/engine/cluster.h"
#include "core/status.h"
#include "net/dialer.h"
#include "rowbank/credentials.h"

namespace rowbank::cli {

// Uses the same address, namespace, credentials and timeout as Context::Connect.
inline absl::StatusOr<std::unique_ptr<client::Cluster>> ConnectToCluster(const Context& context) {
  RB_ASSIGN_OR_RETURN(const CallOptions call, context.ConnectCall());
  RB_ASSIGN_OR_RETURN(const Credentials credentials, Credentials::FromEnvironment());
  RB_ASSIGN_OR_RETURN(const net::Dialer dialer, net::Dialer::From(credentials));
  return client::Cluster::Connect(context.server(), dialer, {*call.timeout, call.interrupted},
                                  Dtype::kFloat32, context.namespace_name());
}

}  // namespace rowbank::cli
