#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <string_view>

#include "absl/time/clock.h"
#include "core/random.h"
#include "net/listen.h"

namespace rowbank::test {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Process::Process(const std::vector<std::string>& command,
                 const std::vector<std::string>& environment) {
  std::vector<std::string> variables = environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("ROWBANK_")) variables.emplace_back(*variable);
  }
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(variables);
  constexpr int kCreate = O_WRONLY | O_CREAT | O_CLOEXEC;
  const int streams[] = {open("/dev/null", O_RDONLY | O_CLOEXEC),
                         open((files_ / "out").c_str(), kCreate, 0600),
                         open((files_ / "err").c_str(), kCreate, 0600)};
  // Unlike fork(), this runs none of gRPC's handlers.
  pid_ = _Fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int i = 0; i < 3; ++i) dup2(streams[i], i);
    execvpe(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  if (pid_ < 0) LogFatal("cannot start " + command[0]);
  for (const int stream : streams) close(stream);
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
}

void Process::Signal(int signal) const {
  if (status_) return;
  kill(pid_, signal);
  if (signal == SIGSTOP) AwaitStop();
}

void Process::AwaitStop() const {
  siginfo_t unused = {};
  waitid(P_PID, pid_, &unused, WSTOPPED | WEXITED | WNOWAIT);
}

std::optional<int> Process::Wait(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (absl::Now() >= deadline) {
      break;
    } else {
      absl::SleepFor(absl::Milliseconds(2));
    }
  }
  return status_;
}

bool Process::WaitForOutput(const std::string& text, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (true) {
    const bool over = Wait(absl::Milliseconds(5)).has_value() || absl::Now() >= deadline;
    if ((out() + err()).find(text) != std::string::npos) return true;
    if (over) return false;
  }
}

std::string Process::out() const { return ReadFile(files_ / "out"); }
std::string Process::err() const { return ReadFile(files_ / "err"); }

size_t Process::StatusBytes(const std::string& label) const {
  const std::string status = ReadFile("/proc/" + std::to_string(pid_) + "/status");
  return std::stoul(status.substr(status.find(label) + label.size())) * 1024;
}

std::string ProgramPath(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void ReplaceTree(const std::string& path, const std::string& source) {
  std::filesystem::remove_all(path);
  Process copy({"cp", "--archive", "--sparse=always", source, path});
  if (copy.Wait() != 0) LogFatal(copy.err());
}

std::string FreeAddress(const std::string& ip) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    // All of 127/8 is loopback, and tests that run side by side then never meet.
    const uint64_t random = RandomId();
    const std::string any = absl::StrFormat("127.%d.%d.%d", 1 + random % 250, (random >> 8) % 256,
                                            1 + (random >> 16) % 250);
    std::string address =
        absl::StrFormat("%s:%d", ip.empty() ? any : ip, 10'000 + (random >> 32) % 20'000);
    if (net::CheckCanListen(address).ok()) return address;
  }
  LogFatal("there is no free port");
}

}  // namespace rowbank::test
