#include "bench/contenders.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "bench/echo.h"
#include "bench/plain_rocksdb.h"
#include "client/cli/interrupt.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/bank.h"

namespace rowbank::bench {
namespace {

namespace fs = std::filesystem;

fs::path ThisProgram() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);
}

// Warms up, times `steps` steps, and then stops `server`, if there is one.
absl::StatusOr<Result> Measure(cli::Workload& workload, cli::StepTarget& target, int64_t steps,
                               Child* server) {
  RB_RETURN_IF_ERROR(workload.WarmUp(target));
  Usage server_before;
  if (server != nullptr) {
    RB_ASSIGN_OR_RETURN(server_before, UsageOf(server->pid()));
  }
  RB_ASSIGN_OR_RETURN(const Usage before, UsageOf(getpid()));
  Result result = {.steps = steps};
  RB_ASSIGN_OR_RETURN(result.times, workload.Measure(target, steps));
  const absl::Time last_step = absl::Now();
  RB_ASSIGN_OR_RETURN(const Usage after, UsageOf(getpid()));
  result.client = after - before;
  if (server == nullptr) return result;

  RB_ASSIGN_OR_RETURN(result.server_peak_memory, server->PeakMemory());
  RB_ASSIGN_OR_RETURN(const Usage server_after, server->Stop());
  result.server = server_after - server_before;
  result.stop_seconds = absl::ToDoubleSeconds(absl::Now() - last_step);
  return result;
}

absl::StatusOr<Result> RunRowbank(const Setup& setup, const std::string& data, bool rowwise,
                                  cli::Workload& workload) {
  std::vector<std::string> command = {ThisProgram().replace_filename("rowbank-server"), "--listen",
                                      "127.0.0.1:0", "--data", data};
  command.insert(command.end(), setup.server_flags.begin(), setup.server_flags.end());
  RB_ASSIGN_OR_RETURN(const std::unique_ptr<Child> server, Child::Start(command));
  RB_ASSIGN_OR_RETURN(const Bank bank, Bank::Connect(server->address(), {}, cli::Interruptible()));

  const cli::WorkloadOptions& size = workload.options();
  TableSpec spec = {.name = "bench", .dim = size.dim, .rows = size.rows, .optimizer = Adagrad{}};
  if (rowwise) spec.optimizer = RowwiseAdagrad{};
  RB_ASSIGN_OR_RETURN(const Table table, bank.CreateTable(spec));
  cli::TableTarget target(table);
  RB_RETURN_IF_ERROR(workload.Fill(target));
  return Measure(workload, target, size.steps, server.get());
}

absl::StatusOr<Result> RunEcho(bool zero_copy, cli::Workload& workload) {
  KeepFreedMemory();
  const cli::WorkloadOptions& size = workload.options();
  std::vector<std::string> command = {ThisProgram(), "--serve-echo", "--dim",
                                      std::to_string(size.dim)};
  if (zero_copy) command.emplace_back("--zero-copy");
  RB_ASSIGN_OR_RETURN(const std::unique_ptr<Child> server, Child::Start(command));
  const auto target = EchoTarget::Connect(server->address(), {size.dim, zero_copy});
  RB_ASSIGN_OR_RETURN(Result result, Measure(workload, *target, size.steps, server.get()));
  result.stop_seconds = 0;
  return result;
}

absl::StatusOr<Result> RunRocksDb(const Setup& setup, const std::string& data, bool rowwise,
                                  cli::Workload& workload) {
  KeepFreedMemory();
  const cli::WorkloadOptions& size = workload.options();
  RB_ASSIGN_OR_RETURN(const auto target, MakePlainRocksDb({data, size.rows, size.dim, rowwise}));
  return Measure(workload, *target, std::min(size.steps, setup.rocksdb_steps), nullptr);
}

}  // namespace

absl::StatusOr<Result> RunContender(const std::string& name, const Setup& setup,
                                    cli::Workload& workload) {
  std::string scratch = setup.directory + "/rowbank-compare-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, "cannot make a folder in " + Quoted(setup.directory));
  }
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  };
  const std::string data = scratch + "/data";
  const bool rowwise = name.ends_with("rowwise");
  RB_ASSIGN_OR_RETURN(Result result,
                      name.starts_with("rowbank") ? RunRowbank(setup, data, rowwise, workload)
                      : name.starts_with("echo")  ? RunEcho(name.ends_with("zero-copy"), workload)
                                                  : RunRocksDb(setup, data, rowwise, workload));
  result.name = name;
  return result;
}

}  // namespace rowbank::bench
