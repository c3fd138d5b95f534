// The commands under `namespace`.
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

using Limit = std::optional<int64_t>;

struct NamespaceArguments {
  // What is unset stays as it is.
  std::optional<Limit> bytes;
  std::optional<Limit> tables;
  std::optional<Limit> snapshots;
  bool dry_run = false;
  bool yes = false;
};

Reader LimitReader(std::optional<Limit>& target, bool is_size) {
  return [&target, is_size](std::string_view text) {
    target.emplace();
    if (text == "none") return absl::OkStatus();
    if (!is_size) return Integer(*target, 0)(text);
    RB_ASSIGN_OR_RETURN(const uint64_t bytes, ParseBytes(text));
    if (bytes > INT64_MAX) return UsageError(Quoted(text) + " is too large");
    *target = static_cast<int64_t>(bytes);
    return absl::OkStatus();
  };
}

Json NamespaceJson(const NamespaceInfo& info) {
  const auto limit = [](Limit value) { return value ? Json(*value) : Json(); };
  return {{"name", info.name},
          {"bytes", info.bytes},
          {"tables", info.tables},
          {"snapshots", info.snapshots},
          {"quota",
           {{"bytes", limit(info.quota.bytes)},
            {"tables", limit(info.quota.tables)},
            {"snapshots", limit(info.quota.snapshots)}}}};
}

// The name, and then bytes, tables and snapshots, each as "3" or "3 of 10".
std::vector<std::string> NamespaceCells(const NamespaceInfo& info) {
  const auto share = [](auto format, int64_t used, Limit limit) {
    return format(used) + (limit ? " of " + format(*limit) : "");
  };
  return {info.name, share(FormatBytes, info.bytes, info.quota.bytes),
          share(WithCommas, info.tables, info.quota.tables),
          share(WithCommas, info.snapshots, info.quota.snapshots)};
}

void PrintNamespace(const Context& context, const NamespaceInfo& info) {
  if (context.json()) return PrintJson(NamespaceJson(info));
  const std::vector<std::string> cells = NamespaceCells(info);
  PrintColumns({{"namespace", cells[0]},
                {"stored", cells[1]},
                {"tables", cells[2]},
                {"snapshots", cells[3]}},
               "l");
}

absl::Status ListNamespaces(const Context& context, const Bank& bank,
                            const NamespaceArguments& /*given*/) {
  RB_ASSIGN_OR_RETURN(const std::vector<NamespaceInfo> infos, bank.ListNamespaces());
  Json json = Json::array();
  Lines lines = {{"NAMESPACE", "STORED", "TABLES", "SNAPSHOTS"}};
  for (const NamespaceInfo& info : infos) {
    json.push_back(NamespaceJson(info));
    lines.push_back(NamespaceCells(info));
  }
  context.json() ? PrintJson(json) : PrintColumns(lines, "lr");
  return absl::OkStatus();
}

absl::Status DescribeNamespace(const Context& context, const Bank& bank,
                               const NamespaceArguments& /*given*/) {
  RB_ASSIGN_OR_RETURN(const NamespaceInfo info, bank.DescribeNamespace());
  PrintNamespace(context, info);
  return absl::OkStatus();
}

absl::Status ChangeQuota(const Context& context, const Bank& bank,
                         const NamespaceArguments& given) {
  RB_ASSIGN_OR_RETURN(NamespaceInfo info, bank.DescribeNamespace());
  if (given.bytes || given.tables || given.snapshots) {
    const Quota quota = {given.bytes.value_or(info.quota.bytes),
                         given.tables.value_or(info.quota.tables),
                         given.snapshots.value_or(info.quota.snapshots)};
    RB_ASSIGN_OR_RETURN(info, bank.SetQuota(quota));
  }
  PrintNamespace(context, info);
  return absl::OkStatus();
}

absl::Status DropNamespace(const Context& context, const Bank& bank,
                           const NamespaceArguments& given) {
  return DropMatching(context, bank, "*", "in namespace " + Quoted(bank.namespace_name()),
                      {.snapshots = true, .dry_run = given.dry_run}, given.yes);
}

}  // namespace

void AddNamespaceCommands(Command& program, Context& context) {
  const auto given = std::make_shared<NamespaceArguments>();
  Command& parent =
      context.AddCommand(program, "namespace", "List namespaces, set their quotas, or empty one",
                         "  rowbank namespace list\n"
                         "  rowbank namespace describe ads\n"
                         "  rowbank namespace drop sweep-7");
  const auto add = [&](const char* name, const char* summary, const char* examples,
                       auto action) -> Command& {
    Command& command = context.AddCommand(parent, name, summary, examples);
    command.SetAction([&context, given, action] {
      RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
      return action(context, bank, *given);
    });
    return command;
  };
  add("list", "List the namespaces that have a table, a snapshot or a quota",
      "  rowbank namespace list --json", ListNamespaces);
  add("describe", "Show what a namespace holds, and its quota", "  rowbank namespace describe ads",
      DescribeNamespace)
      .Add("NAMESPACE", "Its name (default: the one in use)", context.NamespaceReader());

  Command& quota = add("quota", "Limit a namespace's growth. A limit that is not given stays",
                       "  rowbank namespace quota ads --bytes 200GiB --snapshots 20\n"
                       "  rowbank namespace quota ads --tables none",
                       ChangeQuota);
  quota.Add("NAMESPACE", "Its name", context.NamespaceReader()).Required();
  quota.Add("--bytes SIZE", "Of rows with their state, or none", LimitReader(given->bytes, true));
  quota.Add("--tables N", "The most tables, or none", LimitReader(given->tables, false));
  quota.Add("--snapshots N", "The most snapshots, or none", LimitReader(given->snapshots, false));

  Command& drop = add("drop", "Remove all tables and snapshots of a namespace. Its quota stays",
                      "  rowbank namespace drop sweep-7 --dry-run\n"
                      "  rowbank namespace drop sweep-7 --yes",
                      DropNamespace);
  drop.Add("NAMESPACE", "Its name", context.NamespaceReader()).Required();
  drop.AddFlag("--dry-run", "Only list them", given->dry_run);
  drop.AddFlag("-y,--yes", "Do not ask first", given->yes);
}

}  // namespace rowbank::cli
