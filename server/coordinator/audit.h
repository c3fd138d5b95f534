// The log's record of who has changed what.
#pragma once

#include <string>

#include "core/log.h"
#include "core/text.h"

namespace rowbank::server {

// Logs `what`, such as "dropped table 'users'", with its namespace and the name of the caller's
// token. It leaves out either of them if it is empty.
inline void Audit(const std::string& ns, const std::string& caller, std::string what) {
  if (!ns.empty()) what += ", in namespace " + Quoted(ns);
  if (!caller.empty()) what += ", for token " + Quoted(caller);
  LogLine("info", what);
}

}  // namespace rowbank::server
