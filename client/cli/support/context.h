// What all commands of the CLI have in common.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/support/command_line.h"
#include "rowbank/bank.h"

namespace rowbank::cli {

// The options that may stand before or after a command, and the connection that they describe.
// It must outlive the commands that it is added to. Only the main thread may use it.
class Context {
 public:
  Context();

  // Adds --server, --namespace and --timeout.
  void AddConnectionOptions(Command& command);
  // Adds those and --json.
  void AddOptions(Command& command);
  // Adds a command that takes all four options.
  Command& AddCommand(Command& parent, const std::string& name, const std::string& summary,
                      const std::string& examples);

  const std::string& server() const { return server_; }
  // It is empty unless --namespace or ROWBANK_NAMESPACE gives one.
  const std::string& namespace_name() const { return namespace_; }
  Reader NamespaceReader();
  std::optional<absl::Duration> timeout() const { return timeout_; }
  bool json() const { return json_; }

  // Checks the address of the server, and returns the options for the call that connects to it.
  absl::StatusOr<CallOptions> ConnectCall() const;
  absl::StatusOr<Bank> Connect(Dtype wire_dtype = Dtype::kFloat32) const;
  absl::StatusOr<Bank> ConnectTo(const std::string& namespace_name,
                                 Dtype wire_dtype = Dtype::kFloat32) const;
  absl::StatusOr<Table> OpenTable(const std::string& name) const;

 private:
  std::string server_ = "127.0.0.1:7420";
  std::string namespace_;
  std::optional<absl::Duration> timeout_;
  bool json_ = false;
};

}  // namespace rowbank::cli
