// Certificates and keys in PEM files, which may be replaced while they are in use.
#pragma once

#include <compare>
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

// The files' contents at one moment. They parse, and the key is the certificate's.
struct TlsPem {
  std::string ca;
  std::string cert;
  std::string key;

  bool operator==(const TlsPem&) const = default;
};

// gRPC can watch files itself, but it takes them unchecked, and a set that is half replaced must
// not stop new connections. So it watches copies in memory, which only a sound set replaces.
// gRPC does not tell when it is done with those, so an object lasts as long as the process, and
// there is one for each set of paths. Thread-safe.
class TlsFiles {
 public:
  // With `log`, each change is logged, and so is one that is ignored. Errors are InvalidArgument.
  static absl::StatusOr<TlsFiles*> Watch(const TlsPaths& paths, bool log = false);

  const TlsPaths& paths() const { return paths_; }
  std::shared_ptr<const TlsPem> Current() const;

  // They check the server's chain and its name.
  std::shared_ptr<grpc::ChannelCredentials> ForChannels() const;
  // They take only this set's own certificate, whatever its names and whoever has signed it.
  std::shared_ptr<grpc::ChannelCredentials> ForChannelsToSelf() const;
  std::shared_ptr<grpc::ServerCredentials> ForServer(bool require_client_cert) const;

  // Whether the certificate is this set's, or was until lately.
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

// For a server's channels to another service. New connections use what the files hold by then.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReloadingChannelCredentials(
    const TlsPaths& paths);

}  // namespace rowbank::net
