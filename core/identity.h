// Who is running this process, and the accounts of its machine.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace rowbank {

struct Account {
  uid_t id = 0;
  std::string name;
  bool can_log_in = false;  // Whether its shell is other than nologin or false.
};

std::optional<Account> FindAccount(uid_t id);
std::optional<Account> FindAccount(const std::string& name);

// Returns the user's login name or, for a user who has none, the number.
std::string UserName();
std::string HostName();
// Returns the kernel's id for this boot of the machine, or "" if that cannot be read.
std::string BootId();

}  // namespace rowbank
