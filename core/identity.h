// Who is running this process, for showing to people.
#pragma once

#include <string>

namespace rowbank {

// Returns the user's login name or, for a user who has none, the number.
std::string UserName();
std::string HostName();

}  // namespace rowbank
