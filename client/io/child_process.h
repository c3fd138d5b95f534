// A program that runs beside this one, and exchanges bytes with it over a socket.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/io/spill_file.h"
#include "core/file.h"

namespace rowbank::formats {

// The child has the socket as its descriptor 3. It is in a process group of its own, so Ctrl-C
// reaches only the parent. It should end when the socket closes, and the destructor kills it.
class ChildProcess {
 public:
  // The child gets `file`, if that is set, as its descriptor 4.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(std::span<const std::string> command,
                                                             std::optional<int> file,
                                                             const Interrupted& interrupted);
  ~ChildProcess();

  // If the child has ended, these fail with the last line that it printed.
  absl::Status Send(std::string_view bytes);
  absl::Status Receive(std::span<char> out);

 private:
  ChildProcess(File socket, File output) : socket_(std::move(socket)), output_(std::move(output)) {}

  absl::Status Ended();

  const File socket_;
  const File output_;  // What it prints.
  pid_t pid_ = 0;
};

}  // namespace rowbank::formats
