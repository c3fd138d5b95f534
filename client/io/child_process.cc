#include "client/io/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// Returns the child's wait status, which is that of its own end if it has ended already.
int KillAndWait(pid_t pid) {
  int status = 0;
  kill(pid, SIGKILL);
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    std::span<const std::string> command, std::optional<int> file, const Interrupted& interrupted) {
  const std::string& program = command[0];
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return FileError("run", program);
  const File theirs(ends[1], program);
  std::unique_ptr<ChildProcess> child(new ChildProcess(
      {ends[0], program, interrupted}, {memfd_create("output", MFD_CLOEXEC), program}));

  // The copies lie above all of the child's numbers, so that none is closed before its turn.
  std::vector<File> copies;
  for (const int fd : {child->output_.fd(), child->output_.fd(), ends[1], file.value_or(ends[1])}) {
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 8);
    if (copy < 0) return FileError("run", program);
    copies.emplace_back(copy, program);
  }
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (size_t i = 0; i < copies.size(); ++i) {
    posix_spawn_file_actions_adddup2(&actions, copies[i].fd(), static_cast<int>(i) + 1);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) return FileError("run", program);
  child->pid_ = pid;
  return child;
}

ChildProcess::~ChildProcess() {
  if (pid_ != 0) KillAndWait(pid_);
}

absl::Status ChildProcess::Send(std::string_view bytes) {
  while (!bytes.empty()) {
    RB_RETURN_IF_ERROR(socket_.Await(POLLOUT));
    const ssize_t count =
        send(socket_.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EINTR && errno != EAGAIN) return Ended();
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status ChildProcess::Receive(std::span<char> out) {
  while (!out.empty()) {
    const absl::StatusOr<size_t> count = socket_.ReadPipe(out);
    if (absl::IsCancelled(count.status())) return count.status();
    if (count.value_or(0) == 0) return Ended();
    out = out.subspan(*count);
  }
  return absl::OkStatus();
}

absl::Status ChildProcess::Ended() {
  const int status = pid_ == 0 ? 0 : KillAndWait(std::exchange(pid_, 0));
  std::string text(1024, '\0');
  const off_t size = lseek(output_.fd(), 0, SEEK_END);
  text.resize(output_.ReadAt(std::max<off_t>(size - std::ssize(text), 0), text).value_or(0));
  absl::StripAsciiWhitespace(&text);
  text.erase(0, text.rfind('\n') + 1);
  if (text.empty() && WIFSIGNALED(status))
    text = "it got signal " + std::to_string(WTERMSIG(status));
  return absl::FailedPreconditionError(Printable(socket_.path()) +
                                       " has ended: " + Printable(text));
}

}  // namespace rowbank::formats
