// faulty-server: rowbank-server on a FaultFs, which the signals of disk_signals.h control.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <memory>
#include <random>
#include <thread>

#include "server/program.h"
#include "tests/support/disk_signals.h"
#include "tests/support/fault_fs.h"

namespace rowbank::test {
namespace {

void Obey(FaultFs& fs, DiskFault fault) {
  switch (fault) {
    case DiskFault::kHang:
      return fs.Hang(true);
    case DiskFault::kFill:
      return fs.SetCapacity(fs.UsedBytes());
    case DiskFault::kKeepFull:
      return fs.SetCapacity(0);
    case DiskFault::kMend:
      fs.SetCapacity(std::nullopt);
      return fs.Hang(false);
    case DiskFault::kPowerCut:
      fs.Hang(true);
      std::mt19937 random(getpid());
      fs.LoseUnsynced(random, random() % 2 == 0 ? 1 : 0.3);
      std::raise(SIGKILL);
  }
}

void UseFaultFs(server::ServerOptions& options) {
  const auto fs = std::make_shared<FaultFs>(std::filesystem::weakly_canonical(options.data));
  options.file_system = fs;
  sigset_t orders;
  sigemptyset(&orders);
  for (int signal = SIGRTMIN; signal <= SignalFor(DiskFault::kPowerCut); ++signal) {
    sigaddset(&orders, signal);
  }
  // The new thread must not take the signals that stop the server either.
  sigset_t blocked = orders;
  sigaddset(&blocked, SIGTERM);
  sigaddset(&blocked, SIGINT);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  std::thread([fs, orders] {
    for (int signal = 0; sigwait(&orders, &signal) == 0;) {
      Obey(*fs, static_cast<DiskFault>(signal - SIGRTMIN));
    }
  }).detach();
}

}  // namespace
}  // namespace rowbank::test

int main(int argc, char** argv) {
  return rowbank::server::RunProgram(argc, argv, rowbank::test::UseFaultFs);
}
