// The servers that a comparison starts, and what they cost.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rowbank::bench {

// What a process has used since it began, over all of its threads.
struct Usage {
  double cpu_seconds = 0;
  int64_t bytes_written = 0;  // To storage. Zero on a file system in memory.

  Usage operator-(const Usage& earlier) const {
    return {cpu_seconds - earlier.cpu_seconds, bytes_written - earlier.bytes_written};
  }
};

absl::StatusOr<Usage> UsageOf(pid_t pid);

// A process that serves on a port. It is killed when this object or its parent thread ends. For
// one thread.
class Child {
 public:
  // Runs `command` without the ROWBANK_ variables, and waits for its line "listening on HOST:PORT".
  static absl::StatusOr<std::unique_ptr<Child>> Start(std::vector<std::string> command);

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  const std::string& address() const { return address_; }
  absl::StatusOr<int64_t> PeakMemory() const;

  // Sends SIGTERM, waits for a clean exit, and returns all that the process used.
  absl::StatusOr<Usage> Stop();

 private:
  Child(std::string program, pid_t pid, int output)
      : program_(std::move(program)), pid_(pid), output_(output) {}

  absl::Status AwaitAddress();

  const std::string program_;
  pid_t pid_;  // Zero once it has been reaped.
  const int output_;
  std::string address_;
};

}  // namespace rowbank::bench
