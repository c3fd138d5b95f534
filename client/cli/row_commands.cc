#include <memory>
#include <nlohmann/json.hpp>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/status.h"

namespace rowbank::cli {
namespace {

absl::Status Get(const Context& context, const std::string& name, std::span<const int64_t> ids) {
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(name));
  const size_t dim = table.dim();
  std::vector<float> values(ids.size() * dim);
  RB_RETURN_IF_ERROR(table.Lookup(ids, values));

  Lines lines(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    lines[i].push_back(std::to_string(ids[i]));
    for (size_t j = 0; j < dim; ++j) lines[i].push_back(ShortestText(values[i * dim + j]));
  }
  if (!context.json()) {
    PrintColumns(lines, "r");
    return absl::OkStatus();
  }
  Json rows = Json::array();
  for (size_t i = 0; i < ids.size(); ++i) {
    Json row = Json::array();
    // By way of the text, so that the float 0.1 is not printed as 0.10000000149011612.
    for (size_t j = 1; j <= dim; ++j) row.push_back(std::strtod(lines[i][j].c_str(), nullptr));
    rows.push_back({{"id", ids[i]}, {"values", std::move(row)}});
  }
  PrintJson({{"table", name}, {"rows", std::move(rows)}});
  return absl::OkStatus();
}

}  // namespace

void AddRowCommands(Command& program, Context& context) {
  struct Arguments {
    std::string name;
    std::vector<int64_t> ids;
  };
  const auto given = std::make_shared<Arguments>();

  Command get = context.AddCommand(program, "get", "Print rows, each after its id",
                                   "  rowbank get users 7 42 -1\n"
                                   "  rowbank get users 7 --json");
  get.Add("TABLE", "The table's name", Text(given->name)).Required();
  const Reader add_id = [given](std::string_view text) {
    return Integer(given->ids.emplace_back())(text);
  };
  get.Add("KEY", "The rows' ids", add_id).Required().Repeated();
  get.SetAction([&context, given] { return Get(context, given->name, given->ids); });
}

}  // namespace rowbank::cli
