#include <memory>
#include <nlohmann/json.hpp>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/spec_options.h"
#include "client/cli/support/interrupt.h"
#include "client/cli/support/workload.h"
#include "core/dtype.h"
#include "core/settings.h"
#include "core/status.h"

namespace rowbank::cli {
namespace {

struct BenchOptions {
  WorkloadOptions workload;
  Optimizer optimizer = RowwiseAdagrad{};
  Dtype dtype = Dtype::kFloat32;
  Dtype wire_dtype = Dtype::kFloat32;
  bool no_fill = false;
};

absl::StatusOr<StepTimes> TimeOnNewTable(const Bank& bank, const std::string& name,
                                         const BenchOptions& options, Workload& workload) {
  const WorkloadOptions& size = options.workload;
  RB_ASSIGN_OR_RETURN(const Table table, bank.CreateTable({.name = name,
                                                           .dim = size.dim,
                                                           .rows = size.rows,
                                                           .optimizer = options.optimizer,
                                                           .dtype = options.dtype}));
  TableTarget target(bank, table);
  if (!options.no_fill) RB_RETURN_IF_ERROR(workload.Fill(target));
  RB_RETURN_IF_ERROR(workload.WarmUp(target));
  return workload.Measure(target, size.steps);
}

void Report(const Context& context, const BenchOptions& options, const Workload& workload,
            const StepTimes& times) {
  const double ids_per_second = options.workload.ids * 1000.0 / times.mean;
  if (context.json()) {
    Json json = workload.ToJson();
    json["optimizer"] = NameOf(options.optimizer);
    json["dtype"] = NameOf(options.dtype);
    json["wire_dtype"] = NameOf(options.wire_dtype);
    json["filled"] = !options.no_fill;
    json.update(ToJson(times));
    json["ids_per_second"] = ids_per_second;
    PrintJson(json);
    return;
  }
  const auto ms = [](double value) { return absl::StrFormat("%.2f", value); };
  absl::PrintF("%s\n", workload.Describe());
  PrintColumns(
      {{"ms a step", "mean", "median", "p99", "lookup", "push", "ids a second"},
       {std::string(NameOf(options.optimizer)), ms(times.mean), ms(times.median), ms(times.p99),
        ms(times.lookup), ms(times.push), WithCommas(static_cast<int64_t>(ids_per_second))}},
      "lr");
}

absl::Status Bench(const Context& context, const BenchOptions& options) {
  CatchInterrupts();
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect(options.wire_dtype));
  RB_ASSIGN_OR_RETURN(Workload workload, Workload::Draw(options.workload));

  const std::string name = absl::StrFormat("bench-%016x", absl::Uniform<uint64_t>(absl::BitGen()));
  const absl::StatusOr<StepTimes> times = TimeOnNewTable(bank, name, options, workload);
  absl::Status dropped = bank.DropTable(name);
  if (absl::IsNotFound(dropped)) dropped = absl::OkStatus();

  if (times.ok()) Report(context, options, workload, *times);
  if (dropped.ok()) return times.status();
  const std::string advice =
      absl::StrFormat("the scratch table is left; remove it with 'rowbank drop %s'", name);
  return Prefixed(advice, times.ok() ? dropped : times.status());
}

}  // namespace

void AddBenchCommand(Command& program, Context& context) {
  const auto options = std::make_shared<BenchOptions>();
  Command& bench =
      context.AddCommand(program, "bench", "Time training steps on a scratch table, then remove it",
                         "  rowbank bench\n"
                         "  rowbank bench --optimizer adam --uniform --steps 1000\n"
                         "  rowbank bench --rows 100000 --dim 16 --ids 4096 --json");
  options->workload.AddTo(bench);
  AddOptimizerOption(bench, options->optimizer);
  AddDtypeOption(bench, "--dtype", "How values are stored", options->dtype);
  AddDtypeOption(bench, "--wire-dtype", "How rows travel", options->wire_dtype);
  bench.AddFlag("--no-fill", "Start from an empty table, not one with every row written",
                options->no_fill);
  bench.SetAction([&context, options] { return Bench(context, *options); });
}

}  // namespace rowbank::cli
