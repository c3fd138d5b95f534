// Who may call what.
#pragma once

#include <optional>
#include <string_view>

namespace grpc {
class ByteBuffer;
}  // namespace grpc

namespace rowbank::server {

// Each may do all that those before it may.
enum class Role { kRead, kTrain, kAdmin, kServer };

const char* NameOf(Role role);
std::optional<Role> RoleNamed(std::string_view name);

struct Rule {
  // Checked before the request is admitted or read.
  Role role = Role::kServer;
  // For a method of which some requests need the admin role: what such a request does, as in "to
  // reset a table", and null for any other.
  const char* (*needs_admin)(const grpc::ByteBuffer& request) = nullptr;
};

// The rule that is stated for "/package.Service/Method". Without one, only servers may call it.
std::optional<Rule> RuleOf(std::string_view method);

}  // namespace rowbank::server
