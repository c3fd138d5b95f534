#include "bench/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <fstream>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/interrupt.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::bench {
namespace {

constexpr absl::Duration kStartTimeout = absl::Minutes(1);
constexpr absl::Duration kStopTimeout = absl::Minutes(10);
constexpr std::string_view kReady = "listening on ";

// The number after `label` in a file of /proc.
absl::StatusOr<int64_t> ProcField(pid_t pid, std::string_view file, std::string_view label) {
  const std::string path = absl::StrFormat("/proc/%d/%s", pid, file);
  std::ifstream stream(path);
  int64_t value = 0;
  for (std::string word; stream >> word;) {
    if (word == label && stream >> value) return value;
  }
  return absl::NotFoundError(absl::StrFormat("cannot read %s from %s", label, path));
}

}  // namespace

absl::StatusOr<Usage> UsageOf(pid_t pid) {
  clockid_t clock = 0;
  timespec cpu = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &cpu) != 0) {
    return absl::NotFoundError(absl::StrFormat("cannot read the CPU time of process %d", pid));
  }
  RB_ASSIGN_OR_RETURN(const int64_t written, ProcField(pid, "io", "write_bytes:"));
  return Usage{absl::ToDoubleSeconds(absl::DurationFromTimespec(cpu)), written};
}

absl::StatusOr<std::unique_ptr<Child>> Child::Start(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("ROWBANK_")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  if (access(arguments[0], X_OK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot run " + Quoted(command[0]));
  }
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    execve(arguments[0], arguments.data(), environment.data());
    _exit(127);
  }
  const absl::Status forked = pid > 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, "fork");
  close(ends[1]);
  std::unique_ptr<Child> child(new Child(command[0], pid, ends[0]));
  RB_RETURN_IF_ERROR(forked);
  RB_RETURN_IF_ERROR(child->AwaitAddress());
  return child;
}

Child::~Child() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(output_);
}

absl::Status Child::AwaitAddress() {
  std::string line;
  for (const absl::Time deadline = absl::Now() + kStartTimeout; absl::Now() < deadline;) {
    RB_RETURN_IF_ERROR(cli::CheckInterrupt());
    pollfd readable = {.fd = output_, .events = POLLIN};
    if (poll(&readable, 1, 100) <= 0) continue;
    char letter = 0;
    if (read(output_, &letter, 1) != 1) {
      return absl::UnavailableError(Quoted(program_) + " ended before it was ready");
    }
    if (letter != '\n') {
      line += letter;
    } else if (line.starts_with(kReady)) {
      address_ = line.substr(kReady.size());
      return absl::OkStatus();
    } else {
      line.clear();
    }
  }
  return absl::DeadlineExceededError(Quoted(program_) + " did not become ready");
}

absl::StatusOr<int64_t> Child::PeakMemory() const {
  RB_ASSIGN_OR_RETURN(const int64_t kibibytes, ProcField(pid_, "status", "VmHWM:"));
  return kibibytes * 1024;
}

absl::StatusOr<Usage> Child::Stop() {
  kill(pid_, SIGTERM);
  int status = 0;
  rusage used = {};
  const absl::Time deadline = absl::Now() + kStopTimeout;
  while (wait4(pid_, &status, WNOHANG, &used) != pid_) {
    RB_RETURN_IF_ERROR(cli::CheckInterrupt());
    if (absl::Now() > deadline) {
      return absl::DeadlineExceededError(Quoted(program_) + " did not stop");
    }
    absl::SleepFor(absl::Milliseconds(2));
  }
  pid_ = 0;
  if (status != 0) return absl::InternalError(Quoted(program_) + " did not stop cleanly");
  const absl::Duration cpu =
      absl::DurationFromTimeval(used.ru_utime) + absl::DurationFromTimeval(used.ru_stime);
  return Usage{absl::ToDoubleSeconds(cpu), used.ru_oublock * 512};
}

}  // namespace rowbank::bench
