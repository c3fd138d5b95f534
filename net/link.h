// A gRPC channel to one server, with its credentials.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "net/dialer.h"
#include "net/renewing_channel.h"
#include "net/shared_slots.h"

namespace grpc {
class ClientContext;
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

  // In a server, the address at which it reaches itself, and the settings for that address.
  std::string own_address = {};
  std::shared_ptr<const DialSettings> own = {};
};

// Owns the channel, signs calls, and interprets the errors of the transport. Thread-safe.
class Link {
 public:
  // Connects only when the server is first called.
  Link(std::string address, Dialer dialer, const grpc::ChannelArguments& arguments);

  // Returns the channel for the next call.
  std::shared_ptr<grpc::Channel> channel() const { return channel_.Get(); }

  // Adds the token. Every call needs this.
  void Sign(grpc::ClientContext& context) const;
  // Whether there is a token that Sign leaves out, since it would cross a network in the clear.
  bool withholds_token() const { return withholds_token_; }

  // Returns null if this end does not use shared memory.
  SharedSlots* shared_slots() { return settings_.shares_memory ? &shared_slots_ : nullptr; }

  // Records that the server has answered a call.
  void NoteAnswer() { answered_.store(true, std::memory_order_relaxed); }
  // Returns the error for a call that the transport has failed with `message`. A fault of TLS is
  // Unauthenticated, which ends the call, until the server has first answered. After that it is
  // Unavailable like any other failure, since a certificate may be in the middle of its renewal.
  absl::Status Explain(const std::string& message) const;

 private:
  const std::string address_;
  const Dialer dialer_;
  const DialSettings& settings_;
  const bool withholds_token_;
  const RenewingChannel channel_;
  std::atomic<bool> answered_ = false;
  SharedSlots shared_slots_;
};

}  // namespace rowbank::net
