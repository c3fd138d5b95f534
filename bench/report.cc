#include "bench/report.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/text.h"

namespace rowbank::bench {
namespace {

struct Ratio {
  std::string of;
  std::string to;
  double value = 0;
};

// Rowbank is set against both echoes, and against RocksDB with the same optimizer.
std::vector<Ratio> Ratios(std::span<const Result> results) {
  std::vector<Ratio> ratios;
  for (const Result& ours : results) {
    if (!ours.name.starts_with("rowbank")) continue;
    const std::string twin = "rocksdb" + ours.name.substr(ours.name.find('-'));
    for (const Result& baseline : results) {
      if (baseline.name.starts_with("echo") || baseline.name == twin) {
        ratios.push_back({ours.name, baseline.name, ours.ChargedMs() / baseline.ChargedMs()});
      }
    }
  }
  return ratios;
}

int64_t BytesWritten(const Result& result) {
  return result.client.bytes_written + result.server.bytes_written;
}

std::string Fixed(double value) { return absl::StrFormat("%.2f", value); }

}  // namespace

void PrintTables(const cli::Workload& workload, const Setup& setup,
                 std::span<const Result> results) {
  absl::PrintF("%s%d cores; rowbank-server %s.\n\n", workload.Describe(),
               std::thread::hardware_concurrency(),
               Printable(absl::StrJoin(setup.server_flags, " ")));

  cli::Lines times = {{"ms a step", "steps", "charged", "mean", "median", "p99", "lookup", "push"}};
  cli::Lines costs = {
      {"in all", "client CPU s", "server CPU s", "stop s", "written", "server's memory"}};
  for (const Result& result : results) {
    const cli::StepTimes& ms = result.times;
    times.push_back({result.name, cli::WithCommas(result.steps), Fixed(result.ChargedMs()),
                     Fixed(ms.mean), Fixed(ms.median), Fixed(ms.p99), Fixed(ms.lookup),
                     Fixed(ms.push)});
    costs.push_back({result.name, Fixed(result.client.cpu_seconds),
                     Fixed(result.server.cpu_seconds), Fixed(result.stop_seconds),
                     FormatBytes(BytesWritten(result)), FormatBytes(result.server_peak_memory)});
  }
  absl::PrintF("%s\n%s\n", cli::FormatColumns(times, "lr"), cli::FormatColumns(costs, "lr"));
  absl::PrintF("\"charged\" is the mean plus a share of the time that the server took to stop.\n");

  cli::Lines ratios;
  for (const Ratio& ratio : Ratios(results)) {
    ratios.push_back({ratio.of, absl::StrFormat("%.3f x", ratio.value), ratio.to});
  }
  if (!ratios.empty()) absl::PrintF("\n%s", cli::FormatColumns(ratios, "lrl"));
}

void PrintJson(const cli::Workload& workload, const Setup& setup, std::span<const Result> results) {
  cli::Json json = {{"workload", workload.ToJson()},
                    {"cores", std::thread::hardware_concurrency()},
                    {"server_flags", setup.server_flags},
                    {"results", cli::Json::object()},
                    {"ratios", cli::Json::object()}};
  for (const Result& result : results) {
    cli::Json& entry = json["results"][result.name];
    entry = {{"steps", result.steps}, {"charged_ms", result.ChargedMs()}};
    entry.update(cli::ToJson(result.times));
    entry.update(cli::Json{{"client_cpu_seconds", result.client.cpu_seconds},
                           {"server_cpu_seconds", result.server.cpu_seconds},
                           {"stop_seconds", result.stop_seconds},
                           {"bytes_written", BytesWritten(result)},
                           {"server_peak_memory", result.server_peak_memory}});
  }
  for (const Ratio& ratio : Ratios(results)) json["ratios"][ratio.of][ratio.to] = ratio.value;
  cli::PrintJson(json);
}

}  // namespace rowbank::bench
