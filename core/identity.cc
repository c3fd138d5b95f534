#include "core/identity.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <string_view>

namespace rowbank {
namespace {

template <typename Key, typename Find>
std::optional<Account> AccountBy(Key key, Find find) {
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> texts = {};
  find(key, &entry, texts.data(), texts.size(), &found);
  if (found == nullptr) return std::nullopt;
  const std::string_view shell = found->pw_shell;
  return Account{found->pw_uid, found->pw_name,
                 !shell.ends_with("/nologin") && !shell.ends_with("/false")};
}

}  // namespace

std::optional<Account> FindAccount(uid_t id) { return AccountBy(id, getpwuid_r); }

std::optional<Account> FindAccount(const std::string& name) {
  return AccountBy(name.c_str(), getpwnam_r);
}

std::string UserName() {
  const std::optional<Account> account = FindAccount(geteuid());
  return account ? account->name : std::to_string(geteuid());
}

std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::string HostName() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace rowbank
