#include "client/cli/live_names.h"

#include <algorithm>

#include "client/cli/support/suggestion.h"
#include "core/text.h"
#include "rowbank/bank.h"

namespace rowbank::cli {
namespace {

// Somebody is waiting at a prompt.
constexpr absl::Duration kPromptTimeout = absl::Seconds(1);

}  // namespace

std::vector<std::string> LiveNames(const std::string& server, const std::string& namespace_name,
                                   std::string_view value) {
  std::vector<std::string> names;
  if (value != "TABLE" && value != "SNAPSHOT" && value != "LATER" && value != "NAMESPACE")
    return names;
  const absl::StatusOr<Bank> bank =
      Bank::Connect(server, {.timeout = kPromptTimeout, .namespace_name = namespace_name});
  if (!bank.ok()) return names;
  if (value == "TABLE") {
    for (const TableInfo& table : bank->ListTables().value_or(std::vector<TableInfo>())) {
      names.push_back(table.spec.name);
    }
  } else if (value == "NAMESPACE") {
    for (const NamespaceInfo& one : bank->ListNamespaces().value_or(std::vector<NamespaceInfo>())) {
      names.push_back(one.name);
    }
  } else {
    for (const SnapshotInfo& one : bank->ListSnapshots().value_or(std::vector<SnapshotInfo>())) {
      if (!one.temporary) names.push_back(one.name);
    }
  }
  return names;
}

std::string SuggestName(const std::string& server, const std::string& namespace_name,
                        const Command& command, const absl::Status& error) {
  if (!absl::IsNotFound(error)) return "";
  const std::string message(error.message());
  for (const Option& option : command.options()) {
    for (const std::string& given : option.given) {
      if (message.find(Quoted(given)) == std::string::npos) continue;
      const std::vector<std::string> names = LiveNames(server, namespace_name, option.value);
      if (!names.empty() && std::ranges::count(names, given) == 0) return DidYouMean(given, names);
    }
  }
  return "";
}

}  // namespace rowbank::cli
