#include "net/tls.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <map>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/log.h"
#include "core/status.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/security/server_credentials.h"
#include "net/channels.h"
#include "net/openssl.h"
#include "net/secrets.h"

namespace rowbank::net {
namespace {

namespace tls = grpc::experimental;

constexpr unsigned kGrpcPollSeconds = 1;  // The shortest that it takes.
// gRPC goes on showing a certificate for up to one of its polls after it has been replaced.
constexpr size_t kOwnCertificates = 8;

// gRPC's threads go on using OpenSSL while the process exits, so it must not free itself then.
void StartOpenSsl() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

absl::StatusOr<std::string> ReadPem(const char* name, const std::string& path) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadSecretFile(path);
  if (text.ok() && text->empty()) text = absl::InvalidArgumentError("the file is empty");
  if (!text.ok()) return Prefixed(name, text.status());
  return text;
}

absl::StatusOr<TlsPem> ReadPem(const TlsPaths& paths) {
  TlsPem pem;
  RB_ASSIGN_OR_RETURN(pem.ca, ReadPem("the TLS CA", paths.ca));
  RB_ASSIGN_OR_RETURN(pem.cert, ReadPem("the TLS certificate", paths.cert));
  RB_ASSIGN_OR_RETURN(pem.key, ReadPem("the TLS key", paths.key));
  return pem;
}

std::string PathOf(int copy) { return "/proc/self/fd/" + std::to_string(copy); }

// Makes the descriptor `copy` stand for a file in memory that holds `text`, in one step.
absl::Status Publish(const std::string& text, int& copy) {
  const int fd = memfd_create("rowbank-tls", MFD_CLOEXEC);
  const absl::Cleanup closer = [fd] { close(fd); };
  if (fd >= 0 && write(fd, text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
      access(PathOf(fd).c_str(), R_OK) == 0) {
    const int published = copy < 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : dup3(fd, copy, O_CLOEXEC);
    if (published >= 0) {
      copy = published;
      return absl::OkStatus();
    }
  }
  return absl::ErrnoToStatus(errno, "cannot hand the TLS files to gRPC through /proc/self/fd");
}

using CertificateCheck = std::function<grpc::Status(std::string_view certificate)>;

class CertificateVerifier : public tls::ExternalCertificateVerifier {
 public:
  explicit CertificateVerifier(CertificateCheck check) : check_(std::move(check)) {}

  bool Verify(tls::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*callback*/, grpc::Status* status) override {
    const grpc::string_ref shown = request->peer_cert();
    *status = check_({shown.data(), shown.size()});
    return true;
  }
  void Cancel(tls::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  const CertificateCheck check_;
};

// Makes `check` the only check of the server's certificate.
void VerifyOnlyBy(CertificateCheck check, tls::TlsChannelCredentialsOptions& options) {
  options.set_verify_server_certs(false);
  options.set_certificate_verifier(
      tls::ExternalCertificateVerifier::Create<CertificateVerifier>(std::move(check)));
  options.set_check_call_host(false);
}

}  // namespace

// All of the process's sets, and the one thread that polls them.
class TlsFiles::Registry {
 public:
  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  absl::StatusOr<TlsFiles*> Find(const TlsPaths& paths) {
    const absl::MutexLock lock(&mutex_);
    const auto found = files_.find(paths);
    if (found != files_.end()) {
      RB_RETURN_IF_ERROR(found->second->Refresh());
      return found->second.get();
    }
    std::unique_ptr<TlsFiles> files(new TlsFiles(paths));
    RB_RETURN_IF_ERROR(files->Refresh());
    if (files_.empty()) {
      StartGrpc();
      std::thread(&Registry::Run, this).detach();
    }
    return (files_[paths] = std::move(files)).get();
  }

 private:
  [[noreturn]] void Run() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (true) {
      std::this_thread::sleep_for(kReloadInterval);
      const absl::MutexLock lock(&mutex_);
      for (const auto& [paths, files] : files_) files->Poll();
    }
  }

  absl::Mutex mutex_;
  std::map<TlsPaths, std::unique_ptr<TlsFiles>> files_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<TlsFiles*> TlsFiles::Watch(const TlsPaths& paths, bool log) {
  RB_RETURN_IF_ERROR(CheckNotForked());
  StartOpenSsl();
  if (paths.cert.empty() != paths.key.empty()) {
    return absl::InvalidArgumentError("a TLS certificate and its key go together: give both");
  }
  RB_ASSIGN_OR_RETURN(TlsFiles* const files, Registry::Get().Find(paths));
  const absl::MutexLock lock(&files->mutex_);
  files->log_ |= log;
  return files;
}

absl::Status TlsFiles::Refresh() {
  RB_ASSIGN_OR_RETURN(TlsPem pem, ReadPem(paths_));
  const absl::MutexLock lock(&mutex_);
  if (current_ != nullptr && *current_ == pem) return absl::OkStatus();
  RB_RETURN_IF_ERROR(CheckPem(pem));
  if (!pem.ca.empty()) RB_RETURN_IF_ERROR(Publish(pem.ca, ca_copy_));
  if (!pem.cert.empty()) {
    // In one file, so that gRPC never sees one without the other.
    RB_RETURN_IF_ERROR(Publish(pem.cert + "\n" + pem.key, identity_copy_));
    if (own_.size() == kOwnCertificates) own_.erase(own_.begin());
    own_.push_back(DigestOfCertificate(pem.cert));
  }
  current_ = std::make_shared<const TlsPem>(std::move(pem));
  if (log_) LogInfo("reloaded the TLS files of %s", paths_.cert.empty() ? paths_.ca : paths_.cert);
  return absl::OkStatus();
}

void TlsFiles::Poll() {
  const absl::Status status = Refresh();
  const absl::MutexLock lock(&mutex_);
  failed_polls_ = status.ok() ? 0 : std::min(failed_polls_ + 1, 3);
  // The first may have come in the middle of a replacement.
  if (log_ && failed_polls_ == 2) {
    LogWarning("keeping the earlier TLS files of %s: %s",
               paths_.cert.empty() ? paths_.ca : paths_.cert, status.message());
  }
}

std::shared_ptr<const TlsPem> TlsFiles::Current() const {
  const absl::MutexLock lock(&mutex_);
  return current_;
}

bool TlsFiles::IsOwn(std::string_view certificate) const {
  const std::string digest = DigestOfCertificate(certificate);
  const absl::MutexLock lock(&mutex_);
  return !digest.empty() && std::ranges::count(own_, digest) > 0;
}

// With `own_roots`, the certificate stands in for a missing CA.
template <typename Use>
auto TlsFiles::WithProvider(bool own_roots, Use use) const {
  mutex_.Lock();
  const std::string identity = identity_copy_ >= 0 ? PathOf(identity_copy_) : "";
  const std::string fallback = own_roots ? identity : "";
  const std::string roots = ca_copy_ >= 0 ? PathOf(ca_copy_) : fallback;
  mutex_.Unlock();  // gRPC calls IsOwn under locks of its own.
  std::shared_ptr<tls::CertificateProviderInterface> provider;
  if (!identity.empty() || !roots.empty()) {
    provider = std::make_shared<tls::FileWatcherCertificateProvider>(identity, identity, roots,
                                                                     kGrpcPollSeconds);
  }
  auto options = use(provider);
  if (!identity.empty()) options->watch_identity_key_cert_pairs();
  if (!roots.empty()) options->watch_root_certs();
  return options;
}

std::shared_ptr<grpc::ChannelCredentials> TlsFiles::ForChannels() const {
  return tls::TlsCredentials(*WithProvider(false, [](const auto& provider) {
    auto options = std::make_unique<tls::TlsChannelCredentialsOptions>();
    if (provider != nullptr) options->set_certificate_provider(provider);
    options->set_certificate_verifier(std::make_shared<tls::HostNameCertificateVerifier>());
    // The handshake has checked the name, and all calls of a channel go to that one.
    options->set_check_call_host(false);
    return options;
  }));
}

std::shared_ptr<grpc::ChannelCredentials> TlsFiles::ForChannelsToSelf() const {
  return tls::TlsCredentials(*WithProvider(true, [this](const auto& provider) {
    auto options = std::make_unique<tls::TlsChannelCredentialsOptions>();
    options->set_certificate_provider(provider);
    VerifyOnlyBy(
        [this](std::string_view certificate) {
          return IsOwn(certificate) ? grpc::Status::OK
                                    : grpc::Status(grpc::StatusCode::UNAUTHENTICATED,
                                                   "the certificate is not this server's own");
        },
        *options);
    return options;
  }));
}

std::shared_ptr<grpc::ServerCredentials> TlsFiles::ForServer(bool require_client_cert) const {
  return tls::TlsServerCredentials(*WithProvider(false, [&](const auto& provider) {
    auto options = std::make_unique<tls::TlsServerCredentialsOptions>(provider);
    options->set_cert_request_type(require_client_cert
                                       ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                       : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
    return options;
  }));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReloadingChannelCredentials(
    const TlsPaths& paths) {
  RB_ASSIGN_OR_RETURN(const TlsFiles* const files, TlsFiles::Watch(paths, /*log=*/true));
  return files->ForChannels();
}

std::shared_ptr<grpc::ChannelCredentials> HandshakeOnlyCredentials(
    std::function<void()> on_certificate) {
  StartOpenSsl();
  tls::TlsChannelCredentialsOptions options;
  VerifyOnlyBy(
      [on_certificate = std::move(on_certificate)](std::string_view /*certificate*/) {
        on_certificate();
        return grpc::Status(grpc::StatusCode::UNAUTHENTICATED, "no server is trusted");
      },
      options);
  return tls::TlsCredentials(options);
}

}  // namespace rowbank::net
