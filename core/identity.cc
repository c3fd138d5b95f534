#include "core/identity.h"

#include <pwd.h>
#include <unistd.h>

#include <array>

namespace rowbank {

std::string UserName() {
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> texts = {};
  getpwuid_r(geteuid(), &entry, texts.data(), texts.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(geteuid());
}

std::string HostName() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace rowbank
