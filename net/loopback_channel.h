#pragma once

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/file.h"
#include "grpcpp/support/channel_arguments.h"
#include "net/trusted_users.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace rowbank::net {

// A channel without TLS to a server on loopback, whose user is checked before anything is sent.
// gRPC's own channels reconnect unseen, so this class makes each connection itself, and hands the
// socket to a channel that ends with it. Thread-safe.
class LoopbackChannel {
 public:
  // `address` is HOST:PORT. It connects only when Get is called.
  LoopbackChannel(std::string address, std::shared_ptr<TrustedUsers> users,
                  const grpc::ChannelArguments& arguments);

  // Returns the channel for the next call, and first connects if need be. Returns null once the
  // address has turned out to be beyond loopback. Errors are Unavailable, or those of TrustedUsers.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Get();

  // Whether Get has returned null.
  bool is_beyond_loopback() const;
  // Whether the connection is open, and the server has answered on it.
  bool IsReady() const;

  // These record how a call on `channel` has ended. After a failure, the next call connects anew,
  // since a server may take no more calls on a connection that it keeps open.
  void NoteAnswer(const grpc::Channel& channel);
  void NoteFailure(const grpc::Channel& channel);

 private:
  struct Connection {
    bool IsOpen() const;

    std::shared_ptr<grpc::Channel> channel;
    File socket;  // A duplicate of the channel's descriptor.
    bool answered = false;
    bool failed = false;
  };

  absl::Status Connect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string address_;
  const std::shared_ptr<TrustedUsers> users_;
  grpc::ChannelArguments arguments_;
  mutable absl::Mutex mutex_;
  std::unique_ptr<Connection> connection_ ABSL_GUARDED_BY(mutex_);
  bool is_beyond_loopback_ ABSL_GUARDED_BY(mutex_) = false;
  // The last failure to resolve the host, which is repeated until it is time to ask again.
  absl::Status unresolved_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_resolution_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace rowbank::net
