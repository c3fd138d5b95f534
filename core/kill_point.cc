#include "core/kill_point.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "core/log.h"

namespace rowbank::internal {

const char* const kKillAt = std::getenv("ROWBANK_TEST_KILL_AT");

void ReachKillPoint(const char* name) {
  static const std::pair<std::string, std::string> kTarget = absl::StrSplit(kKillAt, ':');
  static std::atomic<int> passed = 0;
  int count = 0;
  if (!std::string_view(name).starts_with(kTarget.first) ||
      !absl::SimpleAtoi(kTarget.second, &count)) {
    return;
  }
  const int pass = ++passed;
  if (std::string_view(kKillAt).ends_with(":slow")) {
    if (pass > count) return;
    LogWarning("waiting at the kill point %s", name);
    return absl::SleepFor(absl::Seconds(4));
  }
  if (pass != count) return;
  const bool stops = std::string_view(kKillAt).ends_with(":stop");
  LogWarning("%s at the kill point %s", stops ? "stopping" : "dying", name);
  std::raise(stops ? SIGSTOP : SIGKILL);
}

}  // namespace rowbank::internal
