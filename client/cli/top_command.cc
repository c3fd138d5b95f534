// The command `top`.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <iterator>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "client/cli/admin.h"
#include "client/cli/commands.h"
#include "client/cli/support/interrupt.h"
#include "client/ops/activity_meter.h"
#include "core/clock.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/json.h"

namespace rowbank::cli {
namespace {

using Load = v1::Activity::Load;

struct TopArguments {
  absl::Duration interval = absl::Seconds(1);
  std::optional<int64_t> count;
};

// "0", "7.5", "812", "36.8k", "1.2M".
std::string Short(double value) {
  constexpr const char* kUnits[] = {"", "k", "M", "G", "T"};
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < std::size(kUnits); ++unit) value /= 1000;
  return absl::StrFormat("%.*g%s", value < 1 ? 2 : 3, value, kUnits[unit]);
}

std::string Bytes(double bytes) { return FormatBytes(std::llround(bytes)); }

std::string Percent(double part, double whole) {
  return whole > 0 ? absl::StrFormat("%.0f%%", 100 * part / whole) : "-";
}

std::string LatencyText(bool measured, const v1::Activity::Latency& latency) {
  if (!measured) return "no calls";
  return absl::StrFormat("p50 %s ms, p99 %s ms", Short(latency.p50_ms()), Short(latency.p99_ms()));
}

std::string HitsText(const Load& load) {
  // Down, so that 100% means no miss.
  return load.has_cache_hit_ratio()
             ? absl::StrFormat("%.1f%%", std::floor(1000 * load.cache_hit_ratio()) / 10)
             : "-";
}

std::string Totals(const Load& load) {
  const auto calls = [](const char* title, double count, double rows, const std::string& latency) {
    return std::vector<std::string>{
        title, absl::StrFormat("%s rows/s in %s calls/s; %s", Short(rows), Short(count), latency)};
  };
  return FormatColumns(
      {calls("Lookups", load.lookups_per_second(), load.rows_read_per_second(),
             LatencyText(load.has_lookup_latency(), load.lookup_latency())),
       calls("Writes", load.writes_per_second(), load.rows_written_per_second(),
             LatencyText(load.has_write_latency(), load.write_latency())),
       {"Network",
        absl::StrFormat("%s/s in, %s/s out; %s errors/s", Bytes(load.bytes_received_per_second()),
                        Bytes(load.bytes_sent_per_second()), Short(load.errors_per_second()))},
       {"Memory", absl::StrFormat("%s of %s; cache %s of %s", Bytes(load.resident_bytes()),
                                  Bytes(load.memory_budget()), Bytes(load.cache_bytes()),
                                  Bytes(load.cache_capacity()))},
       {"Disk", absl::StrFormat("%s; of %d shards, %d checkpointing and %d compacting",
                                Bytes(load.database_bytes()), load.shards(), load.checkpointing(),
                                load.compacting())}},
      "l");
}

std::string ServerLines(const v1::Activity& activity) {
  Lines lines = {{"SERVER", "READ/S", "WRITTEN/S", "P99 MS", "HITS", "MEMORY", "LOG", "CPU"}};
  std::string errors;
  for (const v1::Activity::Server& server : activity.servers()) {
    const Load& load = server.load();
    if (server.has_error()) {
      lines.push_back({server.address(), "down"});
      errors += server.error() + "\n";
      continue;
    }
    const double slowest = std::max(load.lookup_latency().p99_ms(), load.write_latency().p99_ms());
    lines.push_back({server.address(), Short(load.rows_read_per_second()),
                     Short(load.rows_written_per_second()), slowest > 0 ? Short(slowest) : "-",
                     HitsText(load), Bytes(load.resident_bytes()),
                     Percent(load.log_bytes(), load.log_capacity()), Percent(load.cpu_cores(), 1)});
  }
  return FormatColumns(lines, "lr") + errors;
}

// The busiest first.
std::string TableLines(const v1::Activity& activity) {
  std::vector<v1::Activity::Table> tables(activity.tables().begin(), activity.tables().end());
  std::ranges::stable_sort(tables, std::greater(), [](const v1::Activity::Table& table) {
    return table.rows_read_per_second() + table.rows_written_per_second();
  });
  Lines lines = {{"TABLE", "ROWS", "STEP", "PUSHES/S", "READ/S", "WRITTEN/S", "GRADIENT", "STALE"}};
  for (const v1::Activity::Table& table : tables) {
    lines.push_back(
        {table.name(), WithCommas(std::llround(table.rows_stored())),
         absl::StrFormat("%.0f", table.step()), Short(table.pushes_per_second()),
         Short(table.rows_read_per_second()), Short(table.rows_written_per_second()),
         table.has_gradient_norm() ? absl::StrFormat("%.3g", table.gradient_norm()) : "-",
         table.has_staleness() ? absl::StrFormat("%.1f", table.staleness()) : "-"});
  }
  const auto is_default = [](const auto& table) { return table.namespace_() == kDefaultNamespace; };
  if (std::ranges::all_of(tables, is_default)) return FormatColumns(lines, "lr");
  lines[0].insert(lines[0].begin(), "NAMESPACE");
  for (size_t i = 0; i < tables.size(); ++i)
    lines[i + 1].insert(lines[i + 1].begin(), tables[i].namespace_());
  return FormatColumns(lines, "llr");
}

// A confined token gets no figure in which other namespaces have a part.
std::string ConfinedLines(const v1::Activity& activity) {
  std::string text = absl::StrFormat("Namespace %s: %s rows read and %s written a second\n",
                                     Quoted(activity.confined_to()),
                                     Short(activity.total().rows_read_per_second()),
                                     Short(activity.total().rows_written_per_second()));
  for (const v1::Activity::Server& server : activity.servers()) {
    if (server.has_error()) text += server.error() + "\n";
  }
  return text;
}

std::string View(const v1::Activity& activity) {
  const absl::Time time = absl::UnixEpoch() + absl::Seconds(activity.time());
  const std::string load = activity.confined_to().empty()
                               ? Totals(activity.total()) + "\n" + ServerLines(activity)
                               : ConfinedLines(activity);
  return absl::StrFormat("Cluster %s at %s\n%s\n%s", activity.cluster_id(),
                         absl::FormatTime("%H:%M:%S", time, absl::LocalTimeZone()), load,
                         TableLines(activity));
}

// Draws over the last view, as much as the terminal has lines for. Long lines are cut.
void Redraw(std::string view) {
  winsize size = {};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1) {
    size_t end = 0;
    for (int line = 1; line < size.ws_row && end < view.size(); ++line) {
      end = view.find('\n', end) + 1;
    }
    view.resize(end);
  }
  absl::PrintF("\x1b[H\x1b[?7l%s\x1b[?7h\x1b[J", absl::StrReplaceAll(view, {{"\n", "\x1b[K\n"}}));
}

// Returns whether it got there without an interrupt.
bool SleepUntil(absl::Time time) {
  while (CheckInterrupt().ok() && SteadyNow() < time) {
    absl::SleepFor(std::min(time - SteadyNow(), absl::Milliseconds(50)));
  }
  return CheckInterrupt().ok();
}

absl::Status Top(const Context& context, const TopArguments& given) {
  RB_ASSIGN_OR_RETURN(const auto cluster, ConnectToCluster(context));
  CatchInterrupts();
  client::ActivityMeter meter(cluster->map(), cluster->channels().dialer(),
                              context.namespace_name());
  const net::CallContext call_context = {context.timeout().value_or(absl::Seconds(2)),
                                         Interruptible().interrupted};
  const bool live = !context.json() && !given.count && isatty(STDOUT_FILENO) != 0;
  absl::Time last = SteadyNow();
  meter.Sample(call_context);
  for (int64_t shown = 0; shown != given.count && SleepUntil(last + given.interval); ++shown) {
    last = SteadyNow();
    const v1::Activity activity = meter.Sample(call_context);
    if (!CheckInterrupt().ok()) break;
    if (live) {
      if (shown == 0) absl::PrintF("\x1b[2J");
      Redraw(View(activity));
    } else if (context.json()) {
      absl::PrintF("%s\n",
                   Json::parse(wire::ToJson(activity)).dump(-1, ' ', /*ensure_ascii=*/true));
    } else {
      absl::PrintF("%s%s", shown > 0 ? "\n" : "", View(activity));
    }
    if (std::fflush(stdout) != 0) break;
  }
  return absl::OkStatus();
}

}  // namespace

void AddTopCommand(Command& program, Context& context) {
  const auto given = std::make_shared<TopArguments>();
  Command& top = context.AddCommand(program, "top",
                                    "Watch the cluster's rates, latency, cache hits and memory",
                                    "  rowbank top\n"
                                    "  rowbank top --count 1\n"
                                    "  rowbank top --interval 10s --json >> load.jsonl");
  top.Add("--interval TIME", "Between samples (default 1s)", Store(given->interval, ParseDuration));
  top.Add("--count N", "Stop after so many samples (default: at Ctrl-C)", Integer(given->count, 1));
  top.SetAction([&context, given] { return Top(context, *given); });
}

}  // namespace rowbank::cli
