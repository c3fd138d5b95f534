// Sending requests to servers, and sending them again.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "grpcpp/support/byte_buffer.h"
#include "net/dialer.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace rowbank {
struct ShardMap;
}  // namespace rowbank

namespace rowbank::v1 {
class ShardMap;
}  // namespace rowbank::v1

namespace rowbank::net {

class Router;

// When a call gives up.
struct CallContext {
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
  virtual int DestinationOf(size_t request) const = 0;
  // Shards may have moved since the request was packed. If it is for several, this leaves it with
  // one, and adds a request for each of the others.
  virtual void Unpack(size_t /*request*/) {}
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
// spares a small one two switches of thread. A server is connected to only when it is first called.
// Copies share the connections. Thread-safe.
class Channels {
 public:
  // The destinations are the servers, by their places in the list.
  Channels(std::vector<std::string> addresses, Dialer dialer);
  // The destinations are the shards, wherever they move.
  Channels(const v1::ShardMap& map, Dialer dialer);
  // The same, for a map that the one server of `entry` has given.
  Channels(const v1::ShardMap& map, const Channels& entry);

  int size() const;  // Of the destinations.
  std::string address(int destination) const;
  const Dialer& dialer() const;

  // The latest map that it knows, and that one's version.
  std::shared_ptr<const ShardMap> map() const;
  uint64_t version() const;
  // Takes the map if it is a later one.
  void Adopt(const v1::ShardMap& map) const;

  // Sends every request until it is answered. Errors name the server. Nothing is in flight when
  // this returns.
  absl::Status Run(const char* method, Exchange& exchange, const CallContext& context) const;

  // One request to one destination.
  absl::Status Call(int destination, const char* method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, const CallContext& context) const;

  bool AreConnected(std::span<const int> destinations) const;
  // Waits until there is a connection for each of them.
  absl::Status AwaitConnected(std::span<const int> destinations, const CallContext& context) const;

 private:
  std::shared_ptr<Router> router_;
};

// The same request to each of `destinations`, whose replies go to `decode` with their index.
class Broadcast : public Exchange {
 public:
  using Decoder = std::function<absl::Status(size_t, const grpc::ByteBuffer&)>;

  Broadcast(std::vector<int> destinations, const google::protobuf::MessageLite& request,
            Decoder decode);
  Broadcast(std::vector<int> destinations, const grpc::ByteBuffer& request, Decoder decode)
      : destinations_(std::move(destinations)), request_(request), decode_(std::move(decode)) {}

  size_t size() const override { return destinations_.size(); }
  int DestinationOf(size_t request) const override { return destinations_[request]; }
  grpc::ByteBuffer Encode(size_t /*request*/) override { return request_; }
  absl::Status Decode(size_t request, const grpc::ByteBuffer& reply) override {
    return decode_(request, reply);
  }

 private:
  std::vector<int> destinations_;
  grpc::ByteBuffer request_;
  Decoder decode_;
};

}  // namespace rowbank::net
