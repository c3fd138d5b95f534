// Real processes for tests.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tests/support/temp_dir.h"

namespace rowbank::test {

// A child process whose output goes to files. It is killed with this object, or with the thread
// that made it. It inherits no ROWBANK_ variable.
class Process {
 public:
  // `command[0]` is looked up on PATH. `environment` has NAME=VALUE pairs.
  explicit Process(const std::vector<std::string>& command,
                   const std::vector<std::string>& environment = {});
  ~Process();

  pid_t pid() const { return pid_; }
  // Threads run on for a while after SIGSTOP, so for that it waits until all have stopped.
  void Signal(int signal) const;
  // Waits until all of its threads have stopped, or it has ended.
  void AwaitStop() const;

  // The exit status, or 128 plus the signal that ended it; nullopt if it is still running.
  std::optional<int> Wait(absl::Duration timeout = absl::Seconds(60));
  // Whether `text` came on stdout or stderr before the timeout, or the process's end.
  bool WaitForOutput(const std::string& text, absl::Duration timeout = absl::Seconds(60));

  // What it has written so far.
  std::string out() const;
  std::string err() const;

  // The memory that it has resident, and the most that it has had, in bytes. It must be running.
  size_t Memory() const { return StatusBytes("VmRSS:"); }
  size_t PeakMemory() const { return StatusBytes("VmHWM:"); }

 private:
  size_t StatusBytes(const std::string& label) const;

  TempDir files_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

// The path of one of the build's programs, such as "rowbank-server".
std::string ProgramPath(const std::string& name);

std::string ReadFile(const std::string& path);
// Makes `path` a copy of the directory `source`, with its hard links and holes.
void ReplaceTree(const std::string& path, const std::string& source);

// A loopback address that nothing listens on. Its port is below those that the kernel gives to
// outgoing connections, so it stays free while a server restarts.
std::string FreeAddress(const std::string& ip = "");

}  // namespace rowbank::test
