#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "server/security/roles.h"

namespace rowbank::server {

// Who makes a call, and in which namespace.
struct Caller {
  Role role = Role::kAdmin;
  std::string name = {};         // The token's name, for the log. It is empty without tokens.
  std::string ns = {};           // It is empty for the default namespace.
  bool confined = false;         // The token may use no other namespace, and learn nothing of one.
  bool chose_namespace = false;  // The call or its token has named `ns`.

  // Whether a report on the server has the tables of that namespace.
  bool Sees(const std::string& other) const { return !chose_namespace || other == ns; }
};

// Moves the caller to the namespace that its call asks for, unless `asked` is empty. The refusal of
// a confined token is the same whether or not anything is in that namespace.
absl::Status EnterNamespace(std::string_view asked, Caller& caller);

}  // namespace rowbank::server
