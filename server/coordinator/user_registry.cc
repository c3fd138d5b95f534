#include "server/coordinator/user_registry.h"

#include <utility>

#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::server {
namespace {

constexpr std::chrono::seconds kReportLifetime(10);
// Every live client has reconnected and reported by then.
constexpr std::chrono::seconds kTimeToHearAll(3);
constexpr size_t kMaxReportingClients = 16'384;
constexpr size_t kMaxDescriptionBytes = 512;
constexpr int kMaxUsersListed = 1024;

}  // namespace

absl::StatusOr<v1::ReportUseResponse> UserRegistry::Report(const v1::ReportUseRequest& request,
                                                           const net::CallContext& /*context*/) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.uses_size()));
  if (request.user().description().size() > kMaxDescriptionBytes) {
    return absl::InvalidArgumentError("malformed message: the user's description is too long");
  }
  v1::ReportUseResponse reply;
  Client client = {.user = request.user(), .training = {}, .reported = Clock::now()};
  client.user.DiscardUnknownFields();
  for (const v1::ReportUseRequest::Use& use : request.uses()) {
    if (catalog_.Find(use.generation()) == nullptr) {
      reply.add_dropped(use.generation());
    } else {
      client.training[use.generation()] = use.training();
    }
  }
  const absl::MutexLock lock(&mutex_);
  const auto earlier = clients_.extract(request.user().client());
  if (client.training.empty()) return reply;
  if (!earlier) ForgetSilent();
  if (clients_.size() >= kMaxReportingClients) {
    return absl::ResourceExhaustedError("too many clients are using tables at once");
  }
  client.reports = earlier ? earlier.mapped().reports + 1 : 0;
  clients_.emplace(request.user().client(), std::move(client));
  return reply;
}

absl::StatusOr<v1::FindUsersResponse> UserRegistry::Find(const v1::FindUsersRequest& request,
                                                         const net::CallContext& /*context*/) {
  v1::FindUsersResponse reply;
  reply.set_incomplete(request.generation() <= inherited_through_ &&
                       Clock::now() - started_ < kTimeToHearAll);
  const absl::MutexLock lock(&mutex_);
  ForgetSilent();
  for (const auto& [id, client] : clients_) {
    const auto use = client.training.find(request.generation());
    if (use == client.training.end() || reply.users_size() == kMaxUsersListed) continue;
    v1::FindUsersResponse::Found& found = *reply.add_users();
    *found.mutable_user() = client.user;
    found.set_training(use->second);
    found.set_reports(client.reports);
  }
  return reply;
}

void UserRegistry::ForgetSilent() {
  absl::erase_if(clients_, [since = Clock::now() - kReportLifetime](const auto& pair) {
    return pair.second.reported < since;
  });
}

}  // namespace rowbank::server
