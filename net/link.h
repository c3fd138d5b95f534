// A channel to one server, with what secures it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "net/dialer.h"

namespace grpc {
class Channel;
class ChannelArguments;
class ChannelCredentials;
class ClientContext;
}  // namespace grpc

namespace rowbank::net {

class TlsFiles;

struct DialSettings {
  // Both null without TLS.
  const TlsFiles* tls = nullptr;
  std::shared_ptr<grpc::ChannelCredentials> credentials = {};
  std::string server_name = {};
  std::function<std::string()> token = {};  // Null for none.

  // In a server: where it reaches itself, and what holds for that address instead.
  std::string own_address = {};
  std::shared_ptr<const DialSettings> own = {};
};

// Thread-safe.
class Link {
 public:
  // Connects only when the server is first called.
  Link(std::string address, Dialer dialer, grpc::ChannelArguments arguments);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // Adds the token. Every call needs this.
  void Sign(grpc::ClientContext& context) const;

  void NoteAnswer() { answered_.store(true, std::memory_order_relaxed); }
  // The error for a call that the transport has failed with `message`. That is Unavailable, except
  // that it is Unauthenticated if the two ends disagree about TLS and the server has never
  // answered: once it has, a certificate may just be in the middle of its renewal. Finding the
  // cause may take a second, but does not go past `deadline`.
  absl::Status Explain(const std::string& message, absl::Time deadline);

 private:
  const std::string address_;
  const Dialer dialer_;
  const DialSettings& settings_;
  std::shared_ptr<grpc::Channel> channel_;
  std::atomic<bool> answered_ = false;

  absl::Mutex mutex_;
  absl::Time next_probe_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::string fault_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
