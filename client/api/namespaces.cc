// The methods of Bank that concern its namespace as a whole.
#include "client/ops/namespaces.h"

#include "client/api/session.h"
#include "client/engine/infos.h"
#include "core/status.h"
#include "rowbank/bank.h"

namespace rowbank {
namespace {

NamespaceInfo InfoOf(const v1::NamespaceInfo& message) {
  return {message.name(), message.bytes(), message.tables(), message.snapshots(),
          client::FromProto(message.quota())};
}

}  // namespace

std::string Bank::namespace_name() const { return session_->cluster().namespace_name(); }

absl::StatusOr<std::vector<NamespaceInfo>> Bank::ListNamespaces(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(const auto reply, client::ListNamespaces(session_->cluster(), context));
  std::vector<NamespaceInfo> infos;
  infos.reserve(reply.namespaces_size());
  for (const v1::NamespaceInfo& info : reply.namespaces()) infos.push_back(InfoOf(info));
  return infos;
}

absl::StatusOr<NamespaceInfo> Bank::DescribeNamespace(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, session_->BeginWithoutRows(call));
  RB_ASSIGN_OR_RETURN(const auto info, client::DescribeNamespace(session_->cluster(), context));
  return InfoOf(info);
}

absl::StatusOr<NamespaceInfo> Bank::SetQuota(const Quota& quota, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, session_->BeginWithoutRows(call));
  v1::Quota message;
  if (quota.bytes) message.set_bytes(*quota.bytes);
  if (quota.tables) message.set_tables(*quota.tables);
  if (quota.snapshots) message.set_snapshots(*quota.snapshots);
  RB_ASSIGN_OR_RETURN(const auto info, client::SetQuota(session_->cluster(), message, context));
  return InfoOf(info);
}

}  // namespace rowbank
