// The roles that a caller can have.
#pragma once

#include <optional>
#include <string_view>

namespace rowbank::server {

// Each role may do everything that the ones before it may.
enum class Role { kRead, kTrain, kAdmin, kServer };

inline const char* NameOf(Role role) {
  constexpr const char* kNames[] = {"read", "train", "admin", "server"};
  return kNames[static_cast<int>(role)];
}

inline std::optional<Role> RoleNamed(std::string_view name) {
  for (const Role role : {Role::kRead, Role::kTrain, Role::kAdmin, Role::kServer}) {
    if (name == NameOf(role)) return role;
  }
  return std::nullopt;
}

}  // namespace rowbank::server
