// Certificates and keys in PEM files, which may be replaced while they are in use.
#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace rowbank::net {

struct TlsPaths {
  std::string ca = {};    // If empty, the system's authorities.
  std::string cert = {};  // With `key`, or both empty.
  std::string key = {};

  auto operator<=>(const TlsPaths&) const = default;
};

// The contents of the files at one moment. They are valid PEM, and the key fits the certificate.
struct TlsPem {
  std::string ca;
  std::string cert;
  std::string key;

  bool operator==(const TlsPem&) const = default;
};

// Watches one set of TLS files, and makes gRPC credentials that follow their changes.
//
// gRPC can watch files itself, but it does not check them, and a set that is half replaced must not
// stop new connections. So gRPC watches copies in memory, which only a valid set replaces. It never
// says when it has finished with those, so there is one object for each set of paths, which lasts
// as long as the process. Thread-safe.
class TlsFiles {
 public:
  // With `log`, each change is logged, and so is one that is ignored. Errors are InvalidArgument.
  static absl::StatusOr<TlsFiles*> Watch(const TlsPaths& paths, bool log = false);

  const TlsPaths& paths() const { return paths_; }
  std::shared_ptr<const TlsPem> Current() const;

  // These credentials check the server's certificate chain and its name.
  std::shared_ptr<grpc::ChannelCredentials> ForChannels() const;
  // These accept only this set's own certificate, whatever its names and whoever has signed it.
  std::shared_ptr<grpc::ChannelCredentials> ForChannelsToSelf() const;
  std::shared_ptr<grpc::ServerCredentials> ForServer(bool require_client_cert) const;

  // Returns whether the certificate is this set's current one, or one of its last few.
  bool IsOwn(std::string_view certificate) const;

 private:
  class Registry;

  explicit TlsFiles(TlsPaths paths) : paths_(std::move(paths)) {}
  absl::Status Refresh();
  void Poll();
  template <typename Use>
  auto WithProvider(bool own_roots, Use use) const;

  const TlsPaths paths_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const TlsPem> current_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> own_ ABSL_GUARDED_BY(mutex_);  // Digests, oldest first.
  // Descriptors of the copies. Their numbers never change.
  int ca_copy_ ABSL_GUARDED_BY(mutex_) = -1;
  int identity_copy_ ABSL_GUARDED_BY(mutex_) = -1;
  bool log_ ABSL_GUARDED_BY(mutex_) = false;
  int failed_polls_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Makes credentials for a server's channels to another service, such as etcd. Each new connection
// uses the current contents of the files.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReloadingChannelCredentials(
    const TlsPaths& paths);

// Makes credentials that call `on_certificate` if the server shows one, and then end the
// connection.
std::shared_ptr<grpc::ChannelCredentials> HandshakeOnlyCredentials(
    std::function<void()> on_certificate);

}  // namespace rowbank::net
