// Calls into the client's own layers, which the public classes do not offer.
#pragma once

#include "client/api/session.h"
#include "client/python/interpreter.h"
#include "core/status.h"

namespace rowbank::python {

// Runs `function(const net::CallContext&)` as Call does.
template <typename Function>
auto CallInSession(client::Session& session, const Function& function) {
  using Result = decltype(function(net::CallContext()));
  return Call(Kind::kRead, [&](const CallOptions& call) -> Result {
    RB_ASSIGN_OR_RETURN(const net::CallContext context, session.Begin(call));
    return function(context);
  });
}

}  // namespace rowbank::python
