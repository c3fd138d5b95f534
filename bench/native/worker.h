// The C++ twin of bench/harness/worker.py, which describes the orders and their answers.
#pragma once

#include "absl/status/status.h"

namespace rowbank::bench {

// Obeys the orders on standard input until it ends. The first names the trainer: "echo",
// "rocksdb", or "rowbank" for the C++ client. It takes one table, without bags.
absl::Status Work();

}  // namespace rowbank::bench
