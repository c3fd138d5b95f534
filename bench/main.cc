// rowbank-compare: one workload on Rowbank and on its baselines. bench/run builds and starts it.
#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "bench/echo.h"
#include "bench/report.h"
#include "client/cli/interrupt.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::bench {
namespace {

struct Options {
  // Long enough for every shard to be checkpointed many times, and compacted.
  cli::WorkloadOptions workload = {.steps = 2000};
  Setup setup = {.directory = ".", .rocksdb_steps = 100};
  std::string memory = "4GiB";
  std::set<std::string> only = {std::begin(kContenders), std::end(kContenders)};
  bool quick = false;
  bool json = false;
  bool serve_echo = false;
  bool zero_copy = false;
};

absl::StatusOr<std::set<std::string>> ParseContenders(std::string_view text) {
  std::set<std::string> names = absl::StrSplit(std::string(text), ',');
  for (const std::string& name : names) {
    if (std::ranges::count(kContenders, name) == 0) {
      return cli::UsageError(Quoted(name) + " is not one of " + absl::StrJoin(kContenders, ", "));
    }
  }
  return names;
}

absl::Status Compare(Options options) {
  if (options.serve_echo) return ServeEcho({options.workload.dim, options.zero_copy});
  if (options.quick) {
    cli::WorkloadOptions& size = options.workload;
    size.rows = std::min<int64_t>(size.rows, 50'000);
    size.ids = std::min<int64_t>(size.ids, 16'384);
    size.steps = std::min<int64_t>(size.steps, 10);
    size.warmup = std::min<int64_t>(size.warmup, 2);
  }
  options.setup.server_flags.push_back("--memory=" + options.memory);

  cli::CatchInterrupts();
  RB_ASSIGN_OR_RETURN(cli::Workload workload, cli::Workload::Draw(options.workload));
  std::vector<Result> results;
  for (const std::string name : kContenders) {
    if (!options.only.contains(name)) continue;
    absl::FPrintF(stderr, "Running %s\n", name);
    const absl::StatusOr<Result> result = RunContender(name, options.setup, workload);
    RB_RETURN_IF_ERROR(Prefixed(name, result.status()));
    results.push_back(*result);
  }
  (options.json ? PrintJson : PrintTables)(workload, options.setup, results);
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Options options;
  cli::Program program("rowbank-compare",
                       "Time one workload on Rowbank, on an empty gRPC echo of the same bytes, and "
                       "on plain RocksDB.",
                       "  bench/run\n"
                       "  bench/run --only rowbank-rowwise,echo --steps 300 --json\n"
                       "  bench/run --server-flag=--sync");
  options.workload.AddTo(program);
  program.Add("--rocksdb-steps N", "The most steps to time on plain RocksDB (default 100)",
              cli::Integer(options.setup.rocksdb_steps, 1));
  program.AddFlag("--quick", "Shrink the workload, to check that all of it runs", options.quick);
  program.Add("--only NAME,...", "Some of " + absl::StrJoin(kContenders, ", "),
              cli::Store(options.only, ParseContenders));
  program.Add("--dir FOLDER", "Where to keep data during the run; it should be on a real disk",
              cli::Text(options.setup.directory));
  program.Add("--memory SIZE", "The server's --memory (default 4GiB)", cli::Text(options.memory));
  const cli::Reader add_flag = [&](std::string_view flag) {
    options.setup.server_flags.emplace_back(flag);
    return absl::OkStatus();
  };
  program.Add("--server-flag FLAG", "One more flag for the server", add_flag).Repeated();
  program.AddFlag("--json", "Print the result as JSON", options.json);
  // With these, which the help leaves out, the program is its own echo server.
  program.AddFlag("--serve-echo", "", options.serve_echo).Group("");
  program.AddFlag("--zero-copy", "", options.zero_copy).Group("");
  program.SetAction([&] { return Compare(options); });
  return program.Run(argc, argv);
}

}  // namespace
}  // namespace rowbank::bench

int main(int argc, char** argv) { return rowbank::bench::Main(argc, argv); }
