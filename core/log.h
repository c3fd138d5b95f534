// The server's log: one line on stderr for each event.
#pragma once

#include <string_view>

#include "absl/strings/str_format.h"

namespace rowbank {

// Writes the time, the level and the message, with its control characters escaped. Thread-safe.
void LogLine(std::string_view level, std::string_view message);

template <typename... Args>
void LogInfo(const absl::FormatSpec<Args...>& format, const Args&... args) {
  LogLine("info", absl::StrFormat(format, args...));
}

template <typename... Args>
void LogWarning(const absl::FormatSpec<Args...>& format, const Args&... args) {
  LogLine("warning", absl::StrFormat(format, args...));
}

// Aborts the process, which loses no acknowledged write.
[[noreturn]] void LogFatal(std::string_view message);

}  // namespace rowbank
