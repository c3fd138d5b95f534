#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/policy_options.h"
#include "client/cli/support/output.h"
#include "core/policies.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

struct PolicyArguments {
  std::string name;
  Alteration alteration;
  bool freeze = false;
  bool unfreeze = false;
  bool yes = false;
};

absl::StatusOr<Alteration> AlterationOf(const PolicyArguments& given) {
  if (given.freeze && given.unfreeze) return UsageError("give --freeze or --unfreeze, not both");
  Alteration alteration = given.alteration;
  if (given.freeze || given.unfreeze) alteration.frozen = given.freeze;
  if (alteration == Alteration()) return UsageError("say what to change, such as --lr or --freeze");
  return alteration;
}

absl::Status Alter(const Context& context, const PolicyArguments& given) {
  RB_ASSIGN_OR_RETURN(const Alteration alteration, AlterationOf(given));
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(given.name));
  RB_ASSIGN_OR_RETURN(const TableInfo before, table.Describe());
  const absl::StatusOr<TableSpec> wanted = Altered(before.spec, alteration);
  if (!wanted.ok()) return UsageError(std::string(wanted.status().message()));
  const std::string what = "table " + Quoted(given.name);
  if (!given.yes && before.rows_stored > 0 && ExpiresSooner(*wanted, before.spec)) {
    RB_RETURN_IF_ERROR(
        Confirm("let rows of " + what + " expire",
                absl::StrFormat("Of the %s rows of %s, those past their age are deleted. Go on?",
                                WithCommas(before.rows_stored), what),
                what + " is left as it is"));
  }
  if (!given.yes && before.step > 0 && alteration.optimizer) {
    RB_RETURN_IF_ERROR(
        Confirm("discard the optimizer's state of " + what,
                "Discard the optimizer's state of " + what + ", and stop its trainers?",
                what + " is left as it is"));
  }
  RB_ASSIGN_OR_RETURN(const TableInfo after, table.Alter(alteration));
  if (context.json()) {
    PrintJson(TablesJson({after}).front());
  } else if (const std::string done = DescribeAlteration(before.spec, after.spec); !done.empty()) {
    absl::PrintF("Altered %s: %s.\n", what, done);
  } else if (alteration.optimizer) {
    absl::PrintF("Gave %s fresh state.\n", what);
  } else {
    absl::PrintF("Table %s has these settings already.\n", Quoted(given.name));
  }
  return absl::OkStatus();
}

absl::Status Sweep(const Context& context, const std::string& name) {
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(name));
  RB_ASSIGN_OR_RETURN(const int64_t removed, table.Sweep());
  RB_ASSIGN_OR_RETURN(const TableInfo info, table.Describe());
  if (context.json()) {
    PrintJson({{"name", name}, {"rows_removed", removed}, {"rows_stored", info.rows_stored}});
  } else {
    absl::PrintF("Swept table %s: %s expired, %s stored.\n", Quoted(name), WithCommas(removed),
                 WithCommas(info.rows_stored));
  }
  return absl::OkStatus();
}

}  // namespace

void AddPolicyCommands(Command& program, Context& context) {
  const auto given = std::make_shared<PolicyArguments>();

  Command& alter = context.AddCommand(
      program, "alter", "Change a live table's size, optimizer or policies, or freeze it",
      "  rowbank alter users --lr 0.01\n"
      "  rowbank alter users --admit-after 3 --expire-after 30d\n"
      "  rowbank alter users --freeze");
  alter.Add("TABLE", "The table's name", Text(given->name)).Required();
  alter.Add("--lr X", "The learning rate of pushes that bring none of their own",
            Store(given->alteration.lr, ParseNumber));
  alter.Add("--weight-decay X", "The optimizer's weight decay",
            Store(given->alteration.weight_decay, ParseNumber));
  alter.AddFlag("--freeze", "Refuse all writes, and let no row expire", given->freeze);
  alter.AddFlag("--unfreeze", "Take writes again", given->unfreeze);
  alter.Add("--rows N", "Let a bounded table grow to N rows", Integer(given->alteration.rows, 1));
  alter.Add("--optimizer NAME", "Another optimizer, with its defaults and fresh state",
            Store(given->alteration.optimizer, OptimizerNamed));
  alter.AddFlag("-y,--yes", "Do not ask before rows expire or state is lost", given->yes);
  AddPolicyOptions(alter, given->alteration);
  alter.SetAction([&context, given] { return Alter(context, *given); });

  Command& sweep = context.AddCommand(program, "sweep", "Delete a table's expired rows now",
                                      "  rowbank sweep users");
  sweep.Add("TABLE", "The table's name", Text(given->name)).Required();
  sweep.SetAction([&context, given] { return Sweep(context, given->name); });
}

}  // namespace rowbank::cli
