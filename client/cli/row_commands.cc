#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/support/keys.h"
#include "client/cli/support/output.h"
#include "core/status.h"

namespace rowbank::cli {
namespace {

// Only the entries of the pattern, as COLUMN:VALUE.
absl::Status GetEntries(const Context& context, const SparseVariable& variable,
                        std::span<const int64_t> ids) {
  RB_ASSIGN_OR_RETURN(const CsrRows csr, variable.Rows(ids));
  Json rows = Json::array();
  for (size_t i = 0; i < ids.size(); ++i) {
    std::string line = std::to_string(ids[i]);
    Json row = {{"id", ids[i]}, {"columns", Json::array()}, {"values", Json::array()}};
    for (int64_t k = csr.starts[i]; k < csr.starts[i + 1]; ++k) {
      if (context.json()) {
        row["columns"].push_back(csr.columns[k]);
        row["values"].push_back(JsonNumber(csr.values[k]));
      } else {
        absl::StrAppendFormat(&line, "  %d:%s", csr.columns[k], ShortestText(csr.values[k]));
      }
    }
    context.json() ? rows.push_back(std::move(row)) : PrintColumns({{line}}, "l");
  }
  if (context.json()) PrintJson({{"table", variable.spec().name}, {"rows", std::move(rows)}});
  return absl::OkStatus();
}

absl::Status Get(const Context& context, const std::string& name,
                 std::span<const std::string> words, bool state) {
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(name));
  if (state) return PrintRowStates(context, table, words);
  RB_ASSIGN_OR_RETURN(const RowNames names, ParseRowNames(table.spec(), words));
  const std::vector<int64_t>& ids = names.ids;
  if (const auto variable = SparseVariable::From(table); variable.ok()) {
    return GetEntries(context, *variable, ids);
  }
  const size_t dim = table.dim();
  std::vector<float> values(ids.size() * dim);
  RB_RETURN_IF_ERROR(names.keys ? table.LookupKeys(*names.keys, values)
                                : table.Lookup(ids, values));

  if (!context.json()) {
    Lines lines(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      lines[i].push_back(RowLabel(names.KeyAt(i), ids[i]));
      for (size_t j = 0; j < dim; ++j) lines[i].push_back(ShortestText(values[i * dim + j]));
    }
    PrintColumns(lines, names.keys ? "lr" : "r");
    return absl::OkStatus();
  }
  Json rows = Json::array();
  for (size_t i = 0; i < ids.size(); ++i) {
    Json row = RowJson(names.KeyAt(i), ids[i]);
    for (size_t j = 0; j < dim; ++j) row["values"].push_back(JsonNumber(values[i * dim + j]));
    rows.push_back(std::move(row));
  }
  PrintJson({{"table", name}, {"rows", std::move(rows)}});
  return absl::OkStatus();
}

}  // namespace

void AddRowCommands(Command& program, Context& context) {
  struct Arguments {
    std::string name;
    std::vector<std::string> keys;
    bool state = false;
  };
  const auto given = std::make_shared<Arguments>();

  Command& get = context.AddCommand(program, "get", "Print rows, each after its id or key",
                                    "  rowbank get users 7 42 -1\n"
                                    "  rowbank get words king 'New York'\n"
                                    "  rowbank get users 7 --state --json");
  get.Add("TABLE", "The table's name", Text(given->name)).Required();
  get.Add("KEY", "The rows' ids, or their string keys", Texts(given->keys)).Required().Repeated();
  get.AddFlag("--state", "Also show the optimizer's state, the updates and the last step",
              given->state);
  get.SetAction([&context, given] { return Get(context, given->name, given->keys, given->state); });
}

}  // namespace rowbank::cli
