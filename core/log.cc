#include "core/log.h"

#include <cstdio>
#include <cstdlib>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/text.h"

namespace rowbank {

void LogLine(std::string_view level, std::string_view message) {
  const std::string line = absl::StrFormat(
      "%s %s: %s\n", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
      level, Printable(message));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

void LogFatal(std::string_view message) {
  LogLine("error", message);
  std::abort();
}

}  // namespace rowbank
