// A gRPC channel to one server, with its credentials.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "net/dialer.h"
#include "net/loopback_channel.h"
#include "net/renewing_channel.h"
#include "net/shared_slots.h"

namespace grpc {
class ClientContext;
class Status;
}  // namespace grpc

namespace rowbank::net {

class TlsFiles;

// What a Dialer holds. It does not change once it is shared.
struct DialSettings {
  // These two are null without TLS.
  const TlsFiles* tls = nullptr;
  std::shared_ptr<grpc::ChannelCredentials> credentials = {};
  std::string server_name = {};
  std::function<std::string()> token =
      {};                          // Returns the current token. It is null if there is none.
  bool token_without_tls = false;  // Whether it may go beyond loopback in the clear.
  bool shares_memory = true;       // Whether to ask servers for shared memory.
  // Whose servers may be called on loopback without TLS.
  std::shared_ptr<TrustedUsers> users =
      std::make_shared<TrustedUsers>(TrustedUsers::Caller::kClient);

  // In a server, the address at which it reaches itself, and the settings for that address.
  std::string own_address = {};
  std::shared_ptr<const DialSettings> own = {};
};

// Owns the channel, signs calls, and interprets the errors of the transport. Thread-safe.
class Link {
 public:
  // Connects only when the server is first called.
  Link(std::string address, Dialer dialer, const grpc::ChannelArguments& arguments);

  // Returns the channel for the next call. Unavailable means that a later try may get one.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Channel() const;
  bool IsConnected() const;

  // Adds the token. Every call needs this.
  void Sign(grpc::ClientContext& context) const;
  // Whether there is a token that Sign leaves out, since it would cross a network in the clear.
  bool withholds_token() const { return withholds_token_; }

  // Returns null if this end does not use shared memory.
  SharedSlots* shared_slots() { return settings_.shares_memory ? &shared_slots_ : nullptr; }

  // Records how a call on `channel` has ended. `refused` says that the server sent the error.
  void NoteEnd(const grpc::Channel& channel, const grpc::Status& status, bool refused);
  // Returns the error for a call that the transport has failed with `message`. A fault of TLS is
  // Unauthenticated, which ends the call, until the server has first answered. After that it is
  // Unavailable like any other failure, since a certificate may be in the middle of its renewal.
  absl::Status Explain(const std::string& message) const;

 private:
  bool IsOnLoopback() const { return loopback_ != nullptr && !loopback_->is_beyond_loopback(); }

  const std::string address_;
  const Dialer dialer_;
  const DialSettings& settings_;
  const bool withholds_token_;
  const RenewingChannel channel_;
  // It is null with TLS, and otherwise carries the calls unless the server is beyond loopback.
  const std::unique_ptr<LoopbackChannel> loopback_;
  std::atomic<bool> answered_ = false;
  SharedSlots shared_slots_;
};

}  // namespace rowbank::net
