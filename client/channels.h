// Sending requests to servers, and sending them again.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/dialer.h"
#include "grpcpp/support/byte_buffer.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace rowbank::client {

class Link;

// When a call gives up.
struct Patience {
  absl::Duration timeout;  // Counted from the last answer, so a large call may take longer.
  std::function<bool()> interrupted = {};
  // Told, about ten times a second while the call waits, when its last answer came (InfinitePast
  // before the first) and which servers owe one.
  std::function<void(absl::Time, std::string)> waiting = {};
};

// Requests to one method, numbered from 0, that may be in flight together and may be repeated.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual size_t size() const = 0;
  virtual int ServerOf(size_t request) const = 0;
  // For a request that goes to another method than the one that the exchange is run with.
  virtual const char* MethodOf(size_t /*request*/, const char* usual) const { return usual; }
  // Called for each attempt.
  virtual grpc::ByteBuffer Encode(size_t request) = 0;
  // Unavailable asks for another attempt. Any other error ends the exchange.
  virtual absl::Status Decode(size_t request, const grpc::ByteBuffer& reply) = 0;
  // An attempt ended without an answer from its handler, which may or may not have run.
  virtual void OnLost(size_t /*request*/) {}
};

// Comes before any other use of gRPC, and may be repeated.
void StartGrpc();
// FailedPrecondition in a process forked from one that had started gRPC.
absl::Status CheckNotForked();

// One connection to each server of a cluster. A call runs on its caller's thread alone, which
// spares a small one two switches of thread. Thread-safe.
class Channels {
 public:
  // Connects only when a server is first called.
  Channels(std::vector<std::string> addresses, Dialer dialer);
  // As above, with the dialer of `entry`, and its one connection for server `index`.
  Channels(std::vector<std::string> addresses, const Channels& entry, int index);

  int size() const { return static_cast<int>(addresses_.size()); }
  const std::string& address(int server) const { return addresses_[server]; }
  const Dialer& dialer() const { return dialer_; }

  // Sends every request until it is answered. Errors name the server. Nothing is in flight when
  // this returns.
  absl::Status Run(const char* method, Exchange& exchange, const Patience& patience) const;

  // One request to one server.
  absl::Status Call(int server, const char* method, const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, const Patience& patience) const;

  bool AreConnected(std::span<const int> servers) const;
  // Waits until there is a connection to each of the servers.
  absl::Status AwaitConnected(std::span<const int> servers, const Patience& patience) const;

 private:
  class Runner;

  std::vector<std::string> addresses_;
  Dialer dialer_;
  std::vector<std::shared_ptr<Link>> links_;
};

// The same request to each of `servers`, whose replies go to `decode` with their index.
class Broadcast : public Exchange {
 public:
  using Decoder = std::function<absl::Status(size_t, const grpc::ByteBuffer&)>;

  Broadcast(std::vector<int> servers, const google::protobuf::MessageLite& request, Decoder decode);

  size_t size() const override { return servers_.size(); }
  int ServerOf(size_t request) const override { return servers_[request]; }
  grpc::ByteBuffer Encode(size_t /*request*/) override { return request_; }
  absl::Status Decode(size_t request, const grpc::ByteBuffer& reply) override {
    return decode_(request, reply);
  }

 private:
  std::vector<int> servers_;
  grpc::ByteBuffer request_;
  Decoder decode_;
};

}  // namespace rowbank::client
