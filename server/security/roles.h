// The roles that a caller can have.
#pragma once

#include <optional>
#include <string_view>

namespace rowbank::server {

// Each role may do everything that the ones before it may. An owner may do anything to tables
// and snapshots, and nothing to the cluster.
enum class Role { kRead, kTrain, kOwner, kAdmin, kServer };

inline const char* NameOf(Role role) {
  constexpr const char* kNames[] = {"read", "train", "owner", "admin", "server"};
  return kNames[static_cast<int>(role)];
}

inline std::optional<Role> RoleNamed(std::string_view name) {
  for (const Role role : {Role::kRead, Role::kTrain, Role::kOwner, Role::kAdmin, Role::kServer}) {
    if (name == NameOf(role)) return role;
  }
  return std::nullopt;
}

}  // namespace rowbank::server
