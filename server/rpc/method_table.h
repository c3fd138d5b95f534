// The methods that a server offers. Each has one entry, which gives its lane, role and handler.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/status.h"
#include "proto/frame.h"
#include "proto/rpcs.h"
#include "server/rpc/call.h"
#include "server/rpc/lanes.h"
#include "server/rpc/traffic.h"
#include "server/security/roles.h"

namespace rowbank::server {

// Says who may call a method. There is no default, so no method can be served without a role.
struct Rule {
  Rule(Role least) : role(least) {}  // NOLINT(google-explicit-constructor)

  // For a method that trainers may call unless the request would destroy something. `why` returns
  // what such a request is for, as in "to replace a table", and null for any other request.
  template <typename Request>
  static Rule TrainOrOwner(const char* (*why)(const Request&)) {
    Rule rule = Role::kTrain;
    rule.needs_owner = [why](const grpc::ByteBuffer& bytes) {
      Request request;
      // The handler refuses what does not decode.
      return wire::Decode(bytes, request).ok() ? why(request) : nullptr;
    };
    return rule;
  }

  Role role;  // It is checked before the request is admitted or read.
  std::function<const char*(const grpc::ByteBuffer&)> needs_owner;
};

inline constexpr char kToReplaceTable[] = "to replace a table";
inline constexpr char kToReplaceSnapshot[] = "to replace a snapshot";

template <typename Request>
const char* ResetsTable(const Request& request) {
  return request.reset() ? kToReplaceTable : nullptr;
}

// Returns the reply, or an empty ByteBuffer if it has streamed its replies.
using Handler = std::function<absl::StatusOr<grpc::ByteBuffer>(Call&)>;

// `function` is a Handler already, or takes (Request&, Call&). It then returns the Reply, or only a
// Status if it streams its replies.
template <typename Request, typename Reply, typename Function>
Handler HandlerOf(wire::Rpc<Request, Reply> /*rpc*/, Function function) {
  if constexpr (std::is_invocable_v<Function, Call&>) {
    return function;
  } else {
    return [function = std::move(function)](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
      Request request;
      RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
      if constexpr (std::is_same_v<decltype(function(request, call)), absl::Status>) {
        RB_RETURN_IF_ERROR(function(request, call));
        return grpc::ByteBuffer();
      } else {
        const absl::StatusOr<Reply> reply = function(request, call);
        if (!reply.ok()) return reply.status();
        return wire::Encode(*reply);
      }
    };
  }
}

struct Method {
  std::string path;  // "/package.Service/Method"
  Lane lane;
  Rule rule;
  Handler handler;
};

// The services add their methods on one thread, before the RpcServer starts. From then on it is
// thread-safe. It must outlive the RpcServer.
class MethodTable {
 public:
  // Until StartServing, calls fail with the error that `starting` returns.
  MethodTable(const MemoryPlan& memory, bool replicated, std::function<absl::Status()> starting)
      : lanes_(memory, replicated), starting_(std::move(starting)) {}

  const Lanes& lanes() const { return lanes_; }
  const std::vector<Method>& methods() const { return methods_; }
  Traffic& traffic() { return traffic_; }

  // `function` is as for HandlerOf.
  template <typename Rpc, typename Function>
  void Add(Rpc rpc, const Lane& lane, const Rule& rule, Function function) {
    AddDuringStart(rpc, lane, rule, WhenServing(HandlerOf(rpc, std::move(function))));
  }
  // Adds a method whose handler runs even before StartServing.
  void AddDuringStart(const char* path, const Lane& lane, const Rule& rule, Handler handler) {
    methods_.push_back({path, lane, rule, std::move(handler)});
  }

  void StartServing() { serving_ = true; }
  absl::Status CheckServing() const { return serving_ ? absl::OkStatus() : starting_(); }

 private:
  Handler WhenServing(Handler handler) const {
    return [this, handler = std::move(handler)](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
      RB_RETURN_IF_ERROR(CheckServing());
      return handler(call);
    };
  }

  Lanes lanes_;
  Traffic traffic_;
  const std::function<absl::Status()> starting_;
  std::vector<Method> methods_;
  std::atomic<bool> serving_ = false;
};

}  // namespace rowbank::server
