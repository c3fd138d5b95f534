// The process in which pyarrow decodes and encodes Parquet and Arrow. rowbank/arrow_worker.py is
// its program, and describes the messages.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/io/child_process.h"
#include "rowbank/transfer.h"

namespace rowbank::formats {

class ArrowWorker {
 public:
  // Without a command, it says how to get one. The worker can read `file` as kFile.
  static absl::StatusOr<std::shared_ptr<ArrowWorker>> Start(const ArrowCommand& command,
                                                            std::optional<int> file,
                                                            const Interrupted& interrupted);
  static constexpr char kFile[] = "/dev/fd/4";

  explicit ArrowWorker(std::unique_ptr<ChildProcess> process) : process_(std::move(process)) {}

  absl::Status Send(std::string_view message);
  // Returns the next message, or the error that the worker has sent in its place.
  absl::StatusOr<std::string> Receive();
  // These read a large message in pieces. The first returns its size.
  absl::StatusOr<uint64_t> Begin();
  absl::Status Continue(std::span<char> out) { return process_->Receive(out); }

 private:
  const std::unique_ptr<ChildProcess> process_;
};

}  // namespace rowbank::formats
