#include "net/trusted_users.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/identity.h"
#include "core/text.h"
#include "net/peer_user.h"

namespace rowbank::net {
namespace {

constexpr uid_t kFirstOrdinaryUser = 1000;
// systemd takes the ids of services with DynamicUser= from this range.
constexpr uid_t kFirstDynamicUser = 61'184;
constexpr uid_t kLastDynamicUser = 65'519;
constexpr uid_t kImageUser = 10'001;

// Only root can start a process under such an account.
bool IsServiceAccount(uid_t user) {
  if (user < kFirstOrdinaryUser) return true;
  const bool is_dynamic = user >= kFirstDynamicUser && user <= kLastDynamicUser;
  if (!is_dynamic && user != kImageUser) return false;
  // A directory service may have given the same number to a person.
  const std::optional<Account> account = FindAccount(user);
  return !account || !account->can_log_in;
}

std::string Refusal(uid_t user) {
  const std::optional<Account> account = FindAccount(user);
  return absl::StrFormat(
      "another user (%suid %d) listens on its port, so nothing was sent. If that is the right "
      "server, set ROWBANK_SERVER_USER=%d",
      account ? Printable(account->name) + ", " : "", user, user);
}

}  // namespace

absl::StatusOr<std::shared_ptr<TrustedUsers>> TrustedUsers::Parse(Caller caller,
                                                                  std::string_view named) {
  auto users = std::make_shared<TrustedUsers>(caller);
  const absl::MutexLock lock(&users->mutex_);
  const std::vector<std::string> words =
      absl::StrSplit(std::string(named), ',', absl::SkipWhitespace());
  for (std::string word : words) {
    absl::StripAsciiWhitespace(&word);
    if (word == "*") {
      users->everyone_ = true;
    } else if (uid_t id = 0; absl::SimpleAtoi(word, &id)) {
      users->named_.push_back(id);
    } else if (const std::optional<Account> account = FindAccount(word)) {
      users->named_.push_back(account->id);
    } else {
      return absl::InvalidArgumentError("ROWBANK_SERVER_USER: there is no user " + Quoted(word));
    }
  }
  return users;
}

absl::StatusOr<std::shared_ptr<TrustedUsers>> TrustedUsers::FromEnvironment(Caller caller) {
  const char* const named = std::getenv("ROWBANK_SERVER_USER");
  return Parse(caller, named != nullptr ? named : "");
}

absl::Status TrustedUsers::Check(int socket) {
  if (everyone_) return absl::OkStatus();
  const absl::StatusOr<uid_t> user = ServerUser(socket);
  if (absl::IsNotFound(user.status())) return absl::UnavailableError("it closed the connection");
  const absl::MutexLock lock(&mutex_);
  const absl::StatusCode refused =
      is_first_contact_ ? absl::StatusCode::kPermissionDenied : absl::StatusCode::kUnavailable;
  if (!user.ok()) {
    return {refused, absl::StrFormat("nothing was sent, because it is not known who listens on its "
                                     "port: %s. Use TLS, or set ROWBANK_SERVER_USER='*'",
                                     user.status().message())};
  }
  if (is_first_contact_ && geteuid() == 0 && named_.empty()) named_.push_back(*user);
  const bool is_own = *user == geteuid() && !MayStandForOthers(*user);
  if (!is_own && std::ranges::count(named_, *user) == 0 && !IsServiceAccount(*user)) {
    return {refused, Refusal(*user)};
  }
  is_first_contact_ = false;
  return absl::OkStatus();
}

}  // namespace rowbank::net
