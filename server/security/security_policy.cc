#include "server/security/security_policy.h"

#include <unistd.h>

#include <atomic>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "core/log.h"
#include "core/namespaces.h"
#include "core/random.h"
#include "core/status.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"
#include "net/link.h"
#include "net/listen.h"
#include "net/openssl.h"
#include "net/peer_user.h"
#include "net/secrets.h"
#include "net/tls.h"
#include "proto/protocol.h"
#include "server/security/tokens.h"

namespace rowbank::server {
namespace {

using TokenFile = net::Reloaded<Tokens>;

constexpr size_t kMostCertificates = 1024;

absl::Status CheckFlags(const SecurityOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key go together: give both");
  }
  if (options.tls_cert.empty() && (!options.tls_ca.empty() || !options.tls_server_name.empty() ||
                                   options.tls_require_client_cert)) {
    return absl::InvalidArgumentError(
        "--tls-ca, --tls-server-name and --tls-require-client-cert, and their variables, need "
        "--tls-cert and --tls-key");
  }
  if (options.tls_require_client_cert && options.tls_ca.empty()) {
    return absl::InvalidArgumentError("--tls-require-client-cert needs --tls-ca");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TokenFile>> OpenTokens(const std::string& path, bool clustered,
                                                      const std::string& own_token) {
  const auto parse = [clustered, own_token](const std::string& text) -> absl::StatusOr<Tokens> {
    RB_ASSIGN_OR_RETURN(Tokens tokens, Tokens::Parse(text));
    if (clustered && tokens.server_token().empty()) {
      return absl::InvalidArgumentError(
          "the servers of a cluster call one another, so the file needs a line `server TOKEN`");
    }
    tokens.Add({.role = Role::kServer, .name = "server"}, own_token);
    return tokens;
  };
  return TokenFile::Open("--tokens", path, parse, [](const absl::Status& status) {
    status.ok() ? LogInfo("reloaded the tokens")
                : LogWarning("keeping the earlier tokens: --tokens: %s", status.message());
  });
}

absl::StatusOr<Caller> CallerWithToken(TokenFile& tokens, std::string_view authorization) {
  const std::optional<std::string> token = TokenIn(authorization);
  if (!token) {
    return absl::UnauthenticatedError(
        "a token is required: set ROWBANK_TOKEN or ROWBANK_TOKEN_FILE, or send the header "
        "`authorization: Bearer TOKEN`");
  }
  const auto known = tokens.Get();
  if (const Caller* const caller = known->Find(*token)) return *caller;
  return absl::UnauthenticatedError("the token is not one that this server knows");
}

std::string_view Metadata(const grpc::ServerContext& call, const char* key) {
  const auto found = call.client_metadata().find(key);
  if (found == call.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// Remembers which certificates are those of servers, since one is slow to parse.
class ServerCertificates {
 public:
  bool Has(const grpc::ServerContext& call) {
    const std::shared_ptr<const grpc::AuthContext> peer = call.auth_context();
    if (peer == nullptr) return false;
    const auto shown = peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    if (shown.empty()) return false;
    const std::string_view pem(shown[0].data(), shown[0].size());
    const absl::MutexLock lock(&mutex_);
    if (const auto found = known_.find(pem); found != known_.end()) return found->second;
    if (known_.size() == kMostCertificates) known_.clear();
    return known_[std::string(pem)] = net::MayBeServer(pem);
  }

 private:
  absl::Mutex mutex_;
  std::map<std::string, bool, std::less<>> known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

struct SecurityPolicy::State {
  SecurityOptions options;
  const net::TlsFiles* tls = nullptr;
  std::shared_ptr<grpc::ChannelCredentials> to_others;
  std::shared_ptr<grpc::ChannelCredentials> to_self;
  std::shared_ptr<net::TrustedUsers> peer_users;
  std::shared_ptr<TokenFile> tokens;  // Null without --tokens.
  // For calls to itself, which thus need no line in the file, and outlast any change of it.
  std::string own_token = absl::StrFormat("%016x%016x%016x", RandomId(), RandomId(), RandomId());
  ServerCertificates server_certificates;
  std::atomic<bool> cannot_tell_users = false;  // Whether that has been logged.
};

SecurityPolicy::SecurityPolicy(std::unique_ptr<State> state) : state_(std::move(state)) {}

SecurityPolicy::~SecurityPolicy() = default;

absl::StatusOr<std::unique_ptr<SecurityPolicy>> SecurityPolicy::Open(const SecurityOptions& options,
                                                                     bool clustered) {
  RB_RETURN_IF_ERROR(CheckFlags(options));
  auto state = std::make_unique<State>();
  state->options = options;
  constexpr auto kAsServer = net::TrustedUsers::Caller::kServer;
  RB_ASSIGN_OR_RETURN(state->peer_users, options.insecure
                                             ? net::TrustedUsers::Parse(kAsServer, "*")
                                             : net::TrustedUsers::FromEnvironment(kAsServer));
  if (!options.tokens.empty()) {
    RB_ASSIGN_OR_RETURN(state->tokens, OpenTokens(options.tokens, clustered, state->own_token));
  }
  if (!options.tls_cert.empty()) {
    RB_ASSIGN_OR_RETURN(state->tls, net::TlsFiles::Watch(
                                        {options.tls_ca, options.tls_cert, options.tls_key}, true));
    const std::string fault =
        options.tls_require_client_cert ? net::FaultAsClient(*state->tls->Current()) : "";
    if (!fault.empty()) {
      return absl::InvalidArgumentError(
          "a server is a client of itself and of the others, so with --tls-require-client-cert its "
          "--tls-cert must be signed by --tls-ca and allow client authentication: " +
          fault);
    }
    state->to_others = state->tls->ForChannels();
    state->to_self = state->tls->ForChannelsToSelf();
  }
  return std::unique_ptr<SecurityPolicy>(new SecurityPolicy(std::move(state)));
}

absl::Status SecurityPolicy::CheckExposure(const char* flag, const std::string& address) const {
  const bool checks_callers = state_->tokens != nullptr || requires_client_cert();
  RB_ASSIGN_OR_RETURN(const bool exposed, net::IsBeyondLoopback(address));
  if (!exposed || (tls() != nullptr && checks_callers)) return absl::OkStatus();
  const char* const risk = checks_callers ? "tokens and rows would cross the network in the clear"
                                          : "anyone who can reach it could use the tables";
  if (state_->options.insecure) {
    LogWarning("--insecure: %s %s is beyond loopback, and %s", flag, address,
               checks_callers ? "has no TLS" : "is open to anyone who can reach it");
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s %s is beyond loopback, and %s. Give --tls-cert and --tls-key, with --tokens or "
      "--tls-require-client-cert; or, on a network that you trust, --insecure",
      flag, address, risk));
}

absl::Status SecurityPolicy::CheckEtcd(const EtcdOptions& etcd) const {
  const bool has_tls = !etcd.ca.empty() || !etcd.cert.empty();
  if (has_tls || (tls() == nullptr && state_->tokens == nullptr)) return absl::OkStatus();
  for (const std::string& endpoint : etcd.endpoints) {
    if (!net::IsBeyondLoopback(endpoint).value_or(true)) continue;
    if (state_->options.insecure) {
      LogWarning("--insecure: --etcd %s is beyond loopback, and has no TLS", endpoint);
      continue;
    }
    return absl::InvalidArgumentError(absl::StrFormat(
        "--etcd %s is beyond loopback and has no TLS, so anyone on that network could take over "
        "the cluster. Give --etcd-ca, with --etcd-cert and --etcd-key; or, on a network that you "
        "trust, --insecure",
        endpoint));
  }
  return absl::OkStatus();
}

absl::Status SecurityPolicy::CheckConnection(int socket) const {
  if (state_->tokens != nullptr || requires_client_cert() || state_->options.insecure) {
    return absl::OkStatus();
  }
  const absl::StatusOr<uid_t> user = net::PeerUser(socket);
  if (user.ok() && (*user == geteuid() || *user == 0)) return absl::OkStatus();
  if (!user.ok() && !absl::IsNotFound(user.status())) {
    if (!state_->cannot_tell_users.exchange(true)) {
      LogWarning("closing connections whose user cannot be found out: %s. --tokens needs no user",
                 user.status().message());
    }
    return user.status();
  }
  return absl::PermissionDeniedError(absl::StrFormat(
      "this server has no tokens, so it admits only its own user (uid %d) and root, on its own "
      "machine. Connect as that user, or start the server with --tokens or --insecure",
      geteuid()));
}

const net::TlsFiles* SecurityPolicy::tls() const { return state_->tls; }

bool SecurityPolicy::requires_client_cert() const {
  return state_->options.tls_require_client_cert;
}

std::shared_ptr<grpc::ServerCredentials> SecurityPolicy::ListenerCredentials() const {
  return tls() != nullptr ? tls()->ForServer(requires_client_cert())
                          : grpc::InsecureServerCredentials();
}

net::Dialer SecurityPolicy::DialerFor(const std::string& own_address) const {
  net::DialSettings own = {.tls = tls(),
                           .credentials = state_->to_self,
                           .token_without_tls = true,
                           .shares_memory = false,
                           .users = state_->peer_users};
  net::DialSettings others = {.tls = tls(),
                              .credentials = state_->to_others,
                              .server_name = state_->options.tls_server_name,
                              .token_without_tls = state_->options.insecure,
                              .shares_memory = false,
                              .users = state_->peer_users,
                              .own_address = own_address};
  if (state_->tokens != nullptr) {
    own.token = [token = state_->own_token] { return token; };
    others.token = [tokens = state_->tokens] { return tokens->Get()->server_token(); };
  }
  others.own = std::make_shared<net::DialSettings>(std::move(own));
  return net::Dialer(std::make_shared<net::DialSettings>(std::move(others)));
}

absl::StatusOr<Caller> SecurityPolicy::Check(const grpc::ServerContext& call, Role needed,
                                             std::string_view purpose) const {
  Caller caller;
  if (state_->tokens != nullptr) {
    RB_ASSIGN_OR_RETURN(caller, CallerWithToken(*state_->tokens, Metadata(call, "authorization")));
    if (caller.role < needed) {
      return absl::PermissionDeniedError(absl::StrFormat(
          "it takes the %s role %s, and this token has the %s role%s", NameOf(needed),
          std::string(purpose), NameOf(caller.role), caller.confined ? " in one namespace" : ""));
    }
    const std::string_view client = Metadata(call, wire::kCallerKey);
    if (caller.role == Role::kServer && IsPlainName(client)) caller.name = client;
  } else if (needed == Role::kServer && requires_client_cert() &&
             !state_->server_certificates.Has(call)) {
    return absl::PermissionDeniedError(
        absl::StrFormat("it takes a server's certificate %s", std::string(purpose)));
  }
  RB_RETURN_IF_ERROR(EnterNamespace(Metadata(call, wire::kNamespaceKey), caller));
  return caller;
}

absl::StatusOr<Caller> SecurityPolicy::CheckReader(std::string_view authorization) const {
  if (state_->tokens == nullptr) return Caller();
  if (!TokenIn(authorization)) {
    return absl::UnauthenticatedError(
        "a token is required: give it as the password, with any user name, or send the header "
        "`Authorization: Bearer TOKEN`");
  }
  return CallerWithToken(*state_->tokens, authorization);
}

}  // namespace rowbank::server
