// The floor under any parameter server on gRPC: a step's bytes, with no work behind them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "client/cli/support/workload.h"

namespace rowbank::bench {

struct EchoOptions {
  int dim = 0;
  // Sends borrowed slices and never looks at what arrives. Otherwise each message is a protobuf
  // with one `bytes` field, which is serialized and parsed.
  bool zero_copy = false;
};

// Serves on a free port of loopback, which it prints as "listening on HOST:PORT", until SIGTERM.
absl::Status ServeEcho(const EchoOptions& options);

// A lookup sends the distinct ids and gets a row for each; a push sends both. They travel in parts
// of about 1 MiB of rows, eight at a time. For one thread.
class EchoTarget : public cli::StepTarget {
 public:
  static std::unique_ptr<EchoTarget> Connect(const std::string& address,
                                             const EchoOptions& options);

  // The payload sent and received so far.
  virtual int64_t bytes_moved() const = 0;
};

// Makes malloc keep freed memory from now on, so that buffers are not faulted in afresh.
void KeepFreedMemory();

}  // namespace rowbank::bench
