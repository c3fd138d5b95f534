// Machines for tests: network namespaces on a bridge, whose links can be cut.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/process.h"

namespace rowbank::test {

// Where a process runs. By default beside the test, on loopback.
struct Host {
  std::string ip = {};
  std::vector<std::string> launcher = {};

  std::string NewAddress() const;
  std::vector<std::string> Run(const std::vector<std::string>& command) const;
};

// Runs the current test once more, in a process that has a network of its own with nothing but
// loopback, and returns whether it passed. Returns nullopt in that process, and also if this user
// may make no namespace.
std::optional<bool> RerunInOwnNetwork();
bool HasOwnNetwork();

// Host 0 is the test's own. Without HasOwnNetwork all are, and nothing can be cut.
class Network {
 public:
  explicit Network(int others);

  const Host& host(int index) const { return hosts_[index]; }

  // What `from` sends to `to` vanishes, with no error to either.
  void Cut(int from, int to);
  void Heal();

 private:
  std::vector<Host> hosts_;
  std::vector<std::unique_ptr<Process>> holders_;  // Each keeps a namespace in being.
  std::set<std::pair<int, int>> cuts_;
};

}  // namespace rowbank::test

// Begins a test that runs in a network of its own, and is skipped where there can be none.
#define REQUIRE_OWN_NETWORK()                                                    \
  if (const std::optional<bool> passed = ::rowbank::test::RerunInOwnNetwork()) { \
    ASSERT_TRUE(*passed);                                                        \
    return;                                                                      \
  }                                                                              \
  if (!::rowbank::test::HasOwnNetwork()) GTEST_SKIP() << "this user may make no network namespace"
