// The transport of clients and servers: it sends requests, and retries the unanswered ones.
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
struct SharedSlot;

// The timeout of a call, and the callbacks that it runs on its caller's thread while it waits.
struct CallContext {
  bool IsInterrupted() const { return interrupted && interrupted(); }

  absl::Duration timeout;  // It counts from the last answer, so a large call may take longer.
  // Polled about ten times a second. If it returns true, the call ends with Cancelled.
  std::function<bool()> interrupted = {};
  // Called as often, with the time of the last answer (InfinitePast before the first) and the names
  // of the servers that have yet to answer.
  std::function<void(absl::Time, std::string)> waiting = {};
  // In a server, the name of the token for which the call is made. It is empty without tokens.
  std::string caller = {};
};

// A set of requests, numbered from 0, that may be in flight together and are safe to send again.
// Channels::Run calls these methods on its own caller's thread.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual size_t size() const = 0;
  virtual int DestinationOf(size_t request) const = 0;
  // Called before a retry, since shards may have moved. A request for several shards must be cut
  // down to one of them, with a new request appended for each of the others.
  virtual void Unpack(size_t /*request*/) {}
  // Lets a request go to another method than `usual`, which is the one given to Channels::Run.
  virtual const char* MethodOf(size_t /*request*/, const char* usual) const { return usual; }
  // Called for each attempt.
  virtual grpc::ByteBuffer Encode(size_t request) = 0;
  // Returning Unavailable asks for another attempt. Any other error ends the exchange.
  virtual absl::Status Decode(size_t request, const grpc::ByteBuffer& reply) = 0;
  // Called when an attempt ends without an answer, so that its handler may or may not have run.
  virtual void OnLost(size_t /*request*/) {}

  // Whether the request or its reply has rows enough for shared memory. If so, an attempt that gets
  // a slot uses the next two methods in place of Encode and Decode.
  virtual bool WantsSlot(size_t /*request*/) const { return false; }
  virtual grpc::ByteBuffer EncodeShared(size_t request, const SharedSlot& /*slot*/) {
    return Encode(request);
  }
  virtual absl::Status DecodeShared(size_t request, const grpc::ByteBuffer& reply,
                                    const SharedSlot& /*slot*/) {
    return Decode(request, reply);
  }
};

// Call this before any other use of gRPC. It may be called more than once.
void StartGrpc();
// Returns FailedPrecondition in a process forked from one that had started gRPC.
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
  // The destinations are the shards of a map that the only server of `entry` has returned.
  Channels(const v1::ShardMap& map, const Channels& entry);

  // Returns channels on the same connections whose calls concern the namespace of that name. With
  // an empty name, as at first, the servers go by the token.
  Channels InNamespace(std::string name) const;
  const std::string& namespace_name() const { return namespace_; }

  int size() const;  // The number of destinations.
  std::string address(int destination) const;
  const Dialer& dialer() const;

  // These return the newest shard map seen so far, and its version.
  std::shared_ptr<const ShardMap> map() const;
  uint64_t version() const;
  // Switches to `map` if it is newer.
  void Adopt(const v1::ShardMap& map) const;

  // Sends every request until it is answered. Errors name the server. Nothing is in flight when
  // this returns.
  absl::Status Run(const char* method, Exchange& exchange, const CallContext& context) const;

  // Sends one request to one destination.
  absl::Status Call(int destination, const char* method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, const CallContext& context) const;

  bool AreConnected(std::span<const int> destinations) const;
  // Waits until there is a connection for each of them.
  absl::Status AwaitConnected(std::span<const int> destinations, const CallContext& context) const;

 private:
  std::shared_ptr<Router> router_;
  std::string namespace_;
};

// Sends the same request to each destination, and passes each reply to `decode` with its index.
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
