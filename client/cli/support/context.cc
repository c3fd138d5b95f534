#include "client/cli/support/context.h"

#include <cstdlib>

#include "client/cli/support/interrupt.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr char kGroup[] = "Common options";
constexpr absl::Duration kConnectTimeout = absl::Seconds(5);

}  // namespace

Context::Context() {
  const char* server = std::getenv("ROWBANK_SERVER");
  if (server != nullptr && *server != '\0') server_ = server;
  if (const char* const name = std::getenv("ROWBANK_NAMESPACE")) namespace_ = name;
}

Reader Context::NamespaceReader() {
  return [this](std::string_view name) {
    namespace_ = name;
    return ParseNamespace(name).status();
  };
}

void Context::AddConnectionOptions(Command& command) {
  command
      .Add("--server HOST:PORT", "Any one server (default $ROWBANK_SERVER, or 127.0.0.1:7420)",
           Text(server_))
      .Group(kGroup);
  command
      .Add("--namespace NAMESPACE",
           "Of tables and snapshots (default $ROWBANK_NAMESPACE, or the token's)",
           NamespaceReader())
      .Group(kGroup);
  command
      .Add("--timeout TIME", "How long to wait for an answer (default 5s to connect, then 60s)",
           Store(timeout_, ParseDuration))
      .Group(kGroup);
}

void Context::AddOptions(Command& command) {
  AddConnectionOptions(command);
  command.AddFlag("--json", "Print the result as JSON", json_).Group(kGroup);
}

Command& Context::AddCommand(Command& parent, const std::string& name, const std::string& summary,
                             const std::string& examples) {
  Command& command = parent.AddCommand(name, summary, examples);
  AddOptions(command);
  return command;
}

absl::StatusOr<CallOptions> Context::ConnectCall() const {
  if (const absl::Status valid = ParseHostPort(server_).status(); !valid.ok()) {
    return UsageError("--server or ROWBANK_SERVER: " + std::string(valid.message()));
  }
  return CallOptions{timeout_.value_or(kConnectTimeout), Interruptible().interrupted};
}

absl::StatusOr<Bank> Context::Connect(Dtype wire_dtype) const {
  return ConnectTo(namespace_, wire_dtype);
}

absl::StatusOr<Bank> Context::ConnectTo(const std::string& namespace_name, Dtype wire_dtype) const {
  RB_ASSIGN_OR_RETURN(const CallOptions call, ConnectCall());
  ConnectOptions options = {.wire_dtype = wire_dtype, .namespace_name = namespace_name};
  options.timeout = timeout_.value_or(options.timeout);
  return Bank::Connect(server_, options, call);
}

absl::StatusOr<Table> Context::OpenTable(const std::string& name) const {
  RB_ASSIGN_OR_RETURN(const Bank bank, Connect());
  return bank.OpenTable(name);
}

}  // namespace rowbank::cli
