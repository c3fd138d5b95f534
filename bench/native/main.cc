// rowbank-contender: the benchmark's contenders that are written in C++. bench/run starts it.
#include "absl/synchronization/mutex.h"
#include "bench/native/echo.h"
#include "bench/native/worker.h"

int main(int argc, char** argv) {
  namespace bench = rowbank::bench;
  namespace cli = rowbank::cli;
  // As in rowbank-server. gRPC's locks are Abseil's too, so the echo gains as much.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  cli::Program program("rowbank-contender", "A part of the benchmark.", "  bench/run");
  program.AddCommand("work", "Take steps, as told on standard input", "").SetAction(bench::Work);

  bench::EchoOptions options;
  cli::Command& echo = program.AddCommand("serve-echo", "Be the echo's server", "");
  echo.Add("--dim N", "Floats in a row", cli::Integer(options.dim, 1, rowbank::kMaxDim)).Required();
  echo.AddFlag("--zero-copy", "Leave out protobuf", options.zero_copy);
  echo.SetAction([&] { return bench::ServeEcho(options); });
  return program.Run(argc, argv);
}
