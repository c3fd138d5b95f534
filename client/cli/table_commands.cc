#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/policy_options.h"
#include "client/cli/spec_options.h"
#include "client/cli/support/keys.h"
#include "client/cli/support/output.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/policies.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

template <typename Choice>
Json SettingsJson(Choice choice) {
  Json json = {{"name", NameOf(choice)}};
  for (const Setting& setting : SettingsOf(choice)) {
    std::visit([&](auto* value) { json[std::string(setting.name)] = *value; }, setting.value);
  }
  return json;
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::string IdText(const TableInfo& info) { return absl::StrFormat("%016x", info.id); }

std::string RowsText(const TableSpec& spec) {
  if (spec.keys == KeyType::kString) return "by key";
  return spec.rows ? WithCommas(*spec.rows) : "open";
}

std::vector<std::string> PaddingLine(const TableSpec& spec) {
  if (spec.keys == KeyType::kString) {
    return {"padding key", spec.padding_key ? Quoted(*spec.padding_key) : "none"};
  }
  return {"padding id", spec.padding_id ? std::to_string(*spec.padding_id) : "none"};
}

std::string StoredText(const TableInfo& info) {
  return info.spec.pattern ? WithCommas(info.spec.pattern->nnz) + " nnz"
                           : WithCommas(info.rows_stored);
}

Json TableJson(const TableInfo& info) {
  const TableSpec& spec = info.spec;
  Json json = {{"name", spec.name},
               {"dim", spec.dim},
               {"dtype", NameOf(spec.dtype)},
               {"keys", NameOf(spec.keys)},
               {"rows", OrNull(spec.rows)},
               {"padding_id", OrNull(spec.padding_id)},
               {"padding_key", nullptr},
               {"optimizer", SettingsJson(spec.optimizer)},
               {"init", SettingsJson(spec.init)},
               {"seed", OrNull(spec.seed)},
               {"nnz", spec.pattern ? Json(spec.pattern->nnz) : Json()},
               {"rows_stored", info.rows_stored},
               {"step", info.step},
               {"id", IdText(info)},
               {"generation", info.generation}};
  if (spec.padding_key) SetKey(json, *spec.padding_key, "padding_key");
  AddPolicyJson(spec, json);
  return json;
}

absl::Status Create(const Context& context, const SpecOptions& options, bool reset, bool yes) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, options.Spec());
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  // In a script, --reset is consent enough.
  if (reset && !yes && CanAsk()) {
    absl::Status confirmed = ConfirmTableLoss(bank, "Reset", spec.name);
    if (!confirmed.ok() && !absl::IsNotFound(confirmed)) return confirmed;
  }
  bool existed = false;
  RB_ASSIGN_OR_RETURN(const Table table,
                      bank.CreateTable(spec, {.reset = reset, .existed = &existed}));
  if (context.json()) {
    RB_ASSIGN_OR_RETURN(const TableInfo info, table.Describe());
    Json json = TableJson(info);
    json["created"] = !existed;
    PrintJson(json);
  } else if (const std::string since = DescribeAlteration(spec, table.spec()); !since.empty()) {
    absl::PrintF("Table %s exists, and stays as it has been altered: %s.\n", Quoted(spec.name),
                 since);
  } else if (existed) {
    absl::PrintF("Table %s exists with this spec, and is left as it is.\n", Quoted(spec.name));
  } else {
    absl::PrintF("Created table %s: dim %d, %s.\n", Quoted(spec.name), spec.dim,
                 ToString(spec.optimizer));
  }
  return absl::OkStatus();
}

absl::Status List(const Context& context, const std::string& pattern) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  RB_ASSIGN_OR_RETURN(const std::vector<TableInfo> tables, bank.FindTables(pattern));
  context.json() ? PrintJson(TablesJson(tables)) : PrintTables(tables);
  return absl::OkStatus();
}

absl::Status Describe(const Context& context, const std::string& name) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  RB_ASSIGN_OR_RETURN(const Table table, bank.OpenTable(name));
  RB_ASSIGN_OR_RETURN(const TableInfo info, table.Describe());
  if (context.json()) {
    Json json = TableJson(info);
    json["namespace"] = bank.namespace_name();
    json["writers"] = info.writers;
    PrintJson(json);
    return absl::OkStatus();
  }
  const TableSpec& spec = info.spec;
  Lines lines = {{"name", spec.name},
                 {"dim", std::to_string(spec.dim)},
                 {"dtype", std::string(NameOf(spec.dtype))},
                 {"keys", std::string(NameOf(spec.keys))},
                 {"rows", RowsText(spec)},
                 {"pattern", spec.pattern ? WithCommas(spec.pattern->nnz) + " entries" : "dense"},
                 PaddingLine(spec),
                 {"optimizer", ToString(spec.optimizer)},
                 {"init", ToString(spec.init)},
                 {"seed", std::to_string(spec.seed.value_or(0))},
                 {"rows stored", WithCommas(info.rows_stored)},
                 {"step", WithCommas(info.step)},
                 {"id", IdText(info)},
                 {"generation", std::to_string(info.generation)}};
  for (const auto& line : PolicyLines(spec)) lines.push_back(line);
  lines.push_back({"namespace", bank.namespace_name()});
  lines.push_back({"written by", info.writers.empty() ? "nobody now" : info.writers.front()});
  for (size_t i = 1; i < info.writers.size(); ++i) lines.push_back({"", info.writers[i]});
  PrintColumns(lines, "l");
  return absl::OkStatus();
}

absl::Status Rename(const Context& context, const std::string& name, const std::string& new_name) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  RB_RETURN_IF_ERROR(bank.RenameTable(name, new_name).status());
  if (context.json()) {
    PrintJson({{"name", new_name}, {"old_name", name}});
  } else {
    absl::PrintF("Renamed table %s to %s.\n", Quoted(name), Quoted(new_name));
  }
  return absl::OkStatus();
}

}  // namespace

Json TablesJson(const std::vector<TableInfo>& tables) {
  Json json = Json::array();
  for (const TableInfo& info : tables) json.push_back(TableJson(info));
  return json;
}

void PrintTables(const std::vector<TableInfo>& tables) {
  Lines lines = {{"NAME", "DIM", "ROWS", "STORED", "STEP", "OPTIMIZER"}};
  for (const TableInfo& info : tables) {
    lines.push_back({info.spec.name, std::to_string(info.spec.dim), RowsText(info.spec),
                     StoredText(info), WithCommas(info.step), ToString(info.spec.optimizer)});
  }
  PrintColumns(lines, "lrrrrl");
}

void AddTableCommands(Command& program, Context& context) {
  struct Arguments {
    SpecOptions spec;
    std::string name;
    std::string new_name;
    std::string pattern = "*";
    bool reset = false;
    bool yes = false;
  };
  const auto given = std::make_shared<Arguments>();

  Command& create = context.AddCommand(
      program, "create", "Create a table, unless it exists with the same spec",
      "  rowbank create users --dim 64 --lr 0.05\n"
      "  rowbank create words --dim 100 --keys string\n"
      "  rowbank create tokens --dim 300 --rows 50000 --padding-id 0 --optimizer adam\n"
      "  rowbank create items --dim 32 --init uniform --init-low -0.1 --init-high 0.1");
  given->spec.AddTo(create);
  create.AddFlag("--reset", "Replace a table of this name with an empty one", given->reset);
  create.AddFlag("-y,--yes", "Do not ask before --reset", given->yes);
  create.SetAction(
      [&context, given] { return Create(context, given->spec, given->reset, given->yes); });

  Command& list = context.AddCommand(program, "tables", "List the tables",
                                     "  rowbank tables --json\n"
                                     "  rowbank tables 'run7/*'");
  list.Add("PATTERN", "Only these. * stands for any characters, and ? for one",
           Text(given->pattern));
  list.SetAction([&context, given] { return List(context, given->pattern); });

  Command& describe = context.AddCommand(
      program, "describe", "Show a table's spec, size and writers", "  rowbank describe users");
  describe.Add("TABLE", "The table's name", Text(given->name)).Required();
  describe.SetAction([&context, given] { return Describe(context, given->name); });

  Command& rename = context.AddCommand(program, "rename", "Give a table another name",
                                       "  rowbank rename users users-v1");
  rename.Add("TABLE", "The table's name", Text(given->name)).Required();
  rename.Add("NEW", "A name that no table has", Text(given->new_name)).Required();
  rename.SetAction([&context, given] { return Rename(context, given->name, given->new_name); });
}

}  // namespace rowbank::cli
