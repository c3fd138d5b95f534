// Whose servers a client may call on loopback, where no certificate says who they are.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace rowbank::net {

// Trusts the process's own user, root, the accounts of services, and the users whom
// ROWBANK_SERVER_USER names. All connections to one cluster share one object. Thread-safe.
class TrustedUsers {
 public:
  enum class Caller {
    // If it runs as root and no user is named, it also trusts the user of the first server that it
    // reaches, since root administers everyone's servers.
    kClient,
    kServer,
  };

  // `named` has user names or numbers with commas between them, or is "*" for everyone. Returns
  // InvalidArgument for a name that no account has.
  static absl::StatusOr<std::shared_ptr<TrustedUsers>> Parse(Caller caller, std::string_view named);
  // Does the same with ROWBANK_SERVER_USER.
  static absl::StatusOr<std::shared_ptr<TrustedUsers>> FromEnvironment(Caller caller);

  explicit TrustedUsers(Caller caller) : is_first_contact_(caller == Caller::kClient) {}

  // Checks the other end of a socket that has just connected. A client that has yet to reach any
  // server gets PermissionDenied. Every other refusal is Unavailable, since the real server may
  // come back or be replaced.
  absl::Status Check(int socket);

 private:
  bool everyone_ = false;
  absl::Mutex mutex_;
  std::vector<uid_t> named_ ABSL_GUARDED_BY(mutex_);
  bool is_first_contact_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
