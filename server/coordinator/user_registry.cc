#include "server/coordinator/user_registry.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace rowbank::server {
namespace {

constexpr std::chrono::seconds kReportLifetime(10);
// Every live client has reconnected and reported by then.
constexpr std::chrono::seconds kTimeToHearAll(3);
constexpr size_t kMaxReportingClients = 16'384;
constexpr size_t kMaxDescriptionBytes = 512;
constexpr int kMaxUsersListed = 1024;
// For each table, and for all tables together.
constexpr size_t kMaxWritersListed = 8;
constexpr size_t kMaxWritersBytes = size_t{256} << 10;

}  // namespace

absl::StatusOr<v1::ReportUseResponse> UserRegistry::Report(const v1::ReportUseRequest& request,
                                                           const std::string& token_name) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(std::max(request.uses_size(), request.written_size())));
  if (request.user().description().size() > kMaxDescriptionBytes) {
    return absl::InvalidArgumentError("malformed message: the user's description is too long");
  }
  v1::ReportUseResponse reply;
  Client client = {.user = request.user(),
                   .training = {},
                   .written = {},
                   .token = token_name,
                   .reported = Clock::now()};
  client.user.DiscardUnknownFields();
  for (const v1::ReportUseRequest::Use& use : request.uses()) {
    if (catalog_.Find(request.namespace_(), use.generation()) == nullptr) {
      reply.add_dropped(use.generation());
    } else {
      client.training[use.generation()] = use.training();
    }
  }
  for (const uint32_t generation : request.written()) {
    if (catalog_.Find(request.namespace_(), generation) != nullptr)
      client.written.push_back(generation);
  }
  const std::pair key(request.namespace_(), request.user().client());
  const absl::MutexLock lock(&mutex_);
  const auto earlier = clients_.extract(key);
  if (client.training.empty() && client.written.empty()) return reply;
  if (!earlier) ForgetSilent();
  if (clients_.size() >= kMaxReportingClients) {
    return absl::ResourceExhaustedError("too many clients are using tables at once");
  }
  client.reports = earlier ? earlier.mapped().reports + 1 : 0;
  clients_.emplace(key, std::move(client));
  return reply;
}

absl::StatusOr<v1::FindUsersResponse> UserRegistry::Find(const v1::FindUsersRequest& request,
                                                         const net::CallContext& /*context*/) {
  v1::FindUsersResponse reply;
  reply.set_incomplete(request.generation() <= inherited_through_ &&
                       Clock::now() - started_ < kTimeToHearAll);
  const absl::MutexLock lock(&mutex_);
  ForgetSilent();
  for (const auto& [key, client] : clients_) {
    if (key.first != request.namespace_()) continue;
    const auto use = client.training.find(request.generation());
    if (use == client.training.end() || reply.users_size() == kMaxUsersListed) continue;
    v1::FindUsersResponse::Found& found = *reply.add_users();
    *found.mutable_user() = client.user;
    found.set_training(use->second);
    found.set_reports(client.reports);
  }
  return reply;
}

WritersByTable UserRegistry::Writers(const std::string* ns) {
  WritersByTable writers;
  absl::flat_hash_map<uint32_t, int> unlisted;
  size_t bytes = 0;
  const absl::MutexLock lock(&mutex_);
  ForgetSilent();
  for (const auto& [key, client] : clients_) {
    if (ns != nullptr && key.first != *ns) continue;
    std::string text = Printable(client.user.description());
    if (!client.token.empty()) text += ", token " + client.token;
    for (const uint32_t generation : client.written) {
      std::vector<std::string>& listed = writers[generation];
      if (listed.size() == kMaxWritersListed || bytes > kMaxWritersBytes) {
        ++unlisted[generation];
      } else {
        bytes += listed.emplace_back(text).size();
      }
    }
  }
  for (auto& [generation, listed] : writers) {
    std::ranges::sort(listed);
    if (const int more = unlisted[generation]; more > 0)
      listed.push_back(absl::StrFormat("%d more", more));
  }
  return writers;
}

void UserRegistry::ForgetSilent() {
  absl::erase_if(clients_, [since = Clock::now() - kReportLifetime](const auto& pair) {
    return pair.second.reported < since;
  });
}

}  // namespace rowbank::server
