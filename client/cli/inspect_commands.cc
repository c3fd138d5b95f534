// The commands `stats` and `nearest`, and `get --state`.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/support/keys.h"
#include "client/cli/support/output.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/inspection_protocol.h"
#include "proto/search_protocol.h"
#include "rowbank/inspection.h"

namespace rowbank::cli {
namespace {

absl::StatusOr<std::vector<IdOrKey>> ParseRows(const Table& table,
                                               std::span<const std::string> words) {
  if (table.spec().keys == KeyType::kString)
    return std::vector<IdOrKey>(words.begin(), words.end());
  RB_ASSIGN_OR_RETURN(const RowNames names, ParseRowNames(table.spec(), words));
  return std::vector<IdOrKey>(names.ids.begin(), names.ids.end());
}

const char* RowHeading(const Table& table) {
  return table.spec().keys == KeyType::kString ? "KEY" : "ID";
}

std::string Number(double value) { return absl::StrFormat("%.6g", value); }

std::string UtcTimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

Json SummaryJson(const RowSummary& row) {
  Json json = RowJson(row.key, row.id);
  json.update({{"norm", row.norm},
               {"updates", row.updates},
               {"last_step", row.last_step},
               {"write_time", UtcTimeText(row.write_time)}});
  return json;
}

Json FloatsJson(std::span<const float> values) {
  Json list = Json::array();
  for (const float value : values) list.push_back(JsonNumber(value));
  return list;
}

Json StateJson(const Table& table, const RowState& row) {
  Json json = SummaryJson(row);
  if (!row.stored) json["write_time"] = nullptr;
  json["stored"] = row.stored;
  if (table.spec().pattern) json["columns"] = row.columns;
  json["values"] = FloatsJson(row.values);
  json["state"] = Json::object();
  for (const auto& [name, values] : row.state) json["state"][name] = FloatsJson(values);
  return json;
}

void PrintState(const RowState& row) {
  const std::string history =
      row.stored
          ? absl::StrFormat("%s, last written in step %s at %s", Counted(row.updates, "update"),
                            WithCommas(row.last_step), UtcTimeText(row.write_time))
          : "not stored";
  absl::PrintF("%s: norm %s, %s\n", Printable(RowLabel(row.key, row.id)), Number(row.norm),
               history);
  Lines lines;
  const auto add = [&](const std::string& name, const auto& values, const auto& text_of) {
    if (values.empty()) return;
    lines.push_back({"  " + name});
    for (const auto value : values) lines.back().push_back(text_of(value));
  };
  add("columns", row.columns, [](int32_t column) { return std::to_string(column); });
  add("values", row.values, ShortestText);
  for (const auto& [name, values] : row.state) add(name, values, ShortestText);
  PrintColumns(lines, "lr");
}

Json StatsJson(const Table& table, const TableStats& stats) {
  const TableStats::Norms& norms = stats.norms;
  Json json = {{"table", table.spec().name},
               {"rows", stats.rows},
               {"bytes", stats.bytes},
               {"step", stats.step},
               {"shards", Json::array()},
               {"norms",
                {{"min", norms.min},
                 {"mean", norms.mean},
                 {"max", norms.max},
                 {"zeros", norms.zeros},
                 {"edges", norms.edges},
                 {"counts", norms.counts}}}};
  for (const auto& [server, rows, bytes] : stats.shards) {
    json["shards"].push_back({{"server", server}, {"rows", rows}, {"bytes", bytes}});
  }
  const auto add = [&](const char* name, const std::vector<RowSummary>& rows) {
    json[name] = Json::array();
    for (const RowSummary& row : rows) json[name].push_back(SummaryJson(row));
  };
  add("largest", stats.largest);
  add("most_updated", stats.most_updated);
  add("stalest", stats.stalest);
  return json;
}

void PrintBalance(const TableStats& stats) {
  const auto [fewest, most] = std::ranges::minmax(stats.shards, {}, &TableStats::Shard::rows);
  const double mean = static_cast<double>(stats.rows) / static_cast<double>(stats.shards.size());
  absl::PrintF("Its shards hold from %s to %s rows. The fullest is %.1f%% above the mean.\n\n",
               WithCommas(fewest.rows), WithCommas(most.rows),
               100 * (static_cast<double>(most.rows) / mean - 1));
  std::vector<std::pair<int, TableStats::Shard>> servers;  // With their numbers of shards.
  for (const TableStats::Shard& shard : stats.shards) {
    auto found = std::ranges::find_if(
        servers, [&](const auto& server) { return server.second.server == shard.server; });
    if (found == servers.end()) found = servers.insert(found, {0, {shard.server}});
    ++found->first;
    found->second.rows += shard.rows;
    found->second.bytes += shard.bytes;
  }
  Lines lines = {{"SERVER", "SHARDS", "ROWS", "SIZE"}};
  for (const auto& [shards, sum] : servers) {
    lines.push_back(
        {sum.server, std::to_string(shards), WithCommas(sum.rows), FormatBytes(sum.bytes)});
  }
  PrintColumns(lines, "lr");
}

void PrintNorms(const TableStats::Norms& norms) {
  constexpr double kLongestBar = 40;
  absl::PrintF("\nNorms go from %s to %s, with a mean of %s.\n\n", Number(norms.min),
               Number(norms.max), Number(norms.mean));
  int64_t tallest = norms.zeros;
  for (const int64_t count : norms.counts) tallest = std::max(tallest, count);
  Lines lines = {{"FROM", "BELOW", "ROWS"}};
  const auto add = [&](std::string from, std::string below, int64_t count) {
    const double share = static_cast<double>(count) / static_cast<double>(tallest);
    lines.push_back({std::move(from), std::move(below), WithCommas(count),
                     std::string(static_cast<size_t>(std::ceil(kLongestBar * share)), '#')});
  };
  if (norms.zeros > 0) add("0", "", norms.zeros);
  const auto edge = [&](size_t i) {
    std::string text = absl::StrFormat("%#.4g", norms.edges[i]);
    if (text.ends_with('.')) text.pop_back();
    return text;
  };
  for (size_t i = 0; i < norms.counts.size(); ++i) add(edge(i), edge(i + 1), norms.counts[i]);
  PrintColumns(lines, "rrrl");
}

void PrintStats(const Table& table, const TableStats& stats) {
  absl::PrintF("Table %s stores %s in %s, at step %s.\n", Quoted(table.spec().name),
               Counted(stats.rows, "row"), FormatBytes(stats.bytes), WithCommas(stats.step));
  if (stats.rows == 0) return;
  PrintBalance(stats);
  PrintNorms(stats.norms);
  Lines lines;
  const auto add = [&](const char* title, const std::vector<RowSummary>& rows) {
    if (rows.empty()) return;
    lines.emplace_back();
    lines.push_back({title, "NORM", "UPDATES", "LAST STEP"});
    for (const RowSummary& row : rows) {
      lines.push_back({RowLabel(row.key, row.id), Number(row.norm), WithCommas(row.updates),
                       WithCommas(row.last_step)});
    }
  };
  add("LARGEST", stats.largest);
  add("MOST UPDATED", stats.most_updated);
  add("STALEST", stats.stalest);
  PrintColumns(lines, "lr");
}

struct InspectArguments {
  std::string table;
  StatsOptions stats;
  NearestOptions nearest;
  std::optional<std::string> key;
  std::optional<std::vector<float>> vector;
  std::vector<std::string> exclude;
};

absl::Status Stats(const Context& context, const InspectArguments& given) {
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(given.table));
  RB_ASSIGN_OR_RETURN(
      const TableStats stats,
      GetTableStats(table, {given.stats.top, given.stats.bins, ShowProgress("Rows read")}));
  context.json() ? PrintJson(StatsJson(table, stats)) : PrintStats(table, stats);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Neighbor>> FindNeighbors(const Table& table,
                                                    const InspectArguments& given) {
  NearestOptions options = given.nearest;
  options.progress = ShowProgress("Rows searched");
  RB_ASSIGN_OR_RETURN(options.exclude, ParseRows(table, given.exclude));
  if (given.vector) return FindNearest(table, *given.vector, options);
  RB_ASSIGN_OR_RETURN(const std::vector<IdOrKey> rows, ParseRows(table, {&*given.key, 1}));
  return FindNearest(table, rows.front(), options);
}

absl::Status Nearest(const Context& context, const InspectArguments& given) {
  if (given.key.has_value() == given.vector.has_value()) {
    return UsageError("give either KEY or --vector");
  }
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(given.table));
  RB_ASSIGN_OR_RETURN(const std::vector<Neighbor> neighbors, FindNeighbors(table, given));
  const bool cosine = given.nearest.metric == Metric::kCosine;
  Lines lines = {{RowHeading(table), cosine ? "COSINE" : "DOT"}};
  Json list = Json::array();
  for (const auto& [id, key, score] : neighbors) {
    lines.push_back({RowLabel(key, id), ScoreText(given.nearest.metric, score)});
    list.push_back(RowJson(key, id));
    list.back()["score"] = score;
  }
  if (context.json()) {
    PrintJson({{"table", given.table}, {"metric", cosine ? "cosine" : "dot"}, {"neighbors", list}});
  } else {
    PrintColumns(lines, "lr");
  }
  return absl::OkStatus();
}

// Takes a list as Python, JSON and `get` print it, too.
absl::StatusOr<std::vector<float>> ParseVector(std::string_view text) {
  std::vector<float> vector;
  for (const auto word :
       absl::StrSplit(std::string(text), absl::ByAnyChar("[], \t\r\n"), absl::SkipEmpty())) {
    RB_ASSIGN_OR_RETURN(const double value, ParseNumber({word.data(), word.size()}));
    if (std::abs(value) > std::numeric_limits<float>::max()) {
      return UsageError(Quoted({word.data(), word.size()}) + " is too large for a float32");
    }
    vector.push_back(static_cast<float>(value));
  }
  return vector;
}

}  // namespace

absl::StatusOr<Metric> ParseMetric(std::string_view text) {
  if (text == "cosine") return Metric::kCosine;
  if (text == "dot") return Metric::kDot;
  return UsageError(Quoted(text) + " is not a metric: choose cosine or dot");
}

std::string ScoreText(Metric metric, double score) {
  return metric == Metric::kCosine ? absl::StrFormat("%.4f", score) : Number(score);
}

absl::Status PrintRowStates(const Context& context, const Table& table,
                            std::span<const std::string> words) {
  RB_ASSIGN_OR_RETURN(const std::vector<IdOrKey> names, ParseRows(table, words));
  RB_ASSIGN_OR_RETURN(const std::vector<RowState> rows, InspectRows(table, names));
  Json list = Json::array();
  for (const RowState& row : rows) {
    context.json() ? list.push_back(StateJson(table, row)) : PrintState(row);
  }
  if (context.json()) PrintJson({{"table", table.spec().name}, {"rows", std::move(list)}});
  return absl::OkStatus();
}

void AddInspectCommands(Command& program, Context& context) {
  const auto given = std::make_shared<InspectArguments>();

  Command& stats = context.AddCommand(program, "stats",
                                      "Show a table's size, balance, norms and outstanding rows",
                                      "  rowbank stats users\n"
                                      "  rowbank stats users --top 20 --json");
  stats.Add("TABLE", "The table's name", Text(given->table)).Required();
  stats.Add("--top N", "Rows in each list (default 5)",
            Integer(given->stats.top, 0, wire::kMaxListedRows));
  stats.Add("--bins N", "The most bins of the histogram (default 20)",
            Integer(given->stats.bins, 1, wire::kMaxBins));
  stats.SetAction([&context, given] { return Stats(context, *given); });

  Command& nearest =
      context.AddCommand(program, "nearest", "Find the rows most like a row or a vector",
                         "  rowbank nearest words king\n"
                         "  rowbank nearest items 42 --metric dot --top 100 --json\n"
                         "  rowbank nearest colours --vector 0.9,0.1,0 --exclude red");
  nearest.Add("TABLE", "The table's name", Text(given->table)).Required();
  nearest.Add("KEY", "The row's key or id", Text(given->key));
  nearest.Add("--vector X,Y,...", "What to search for, in place of KEY",
              Store(given->vector, ParseVector));
  nearest.Add("--top N", "How many rows to show (default 10)",
              Integer(given->nearest.top, 0, wire::kMaxNeighbors));
  nearest.Add("--metric cosine|dot", "The score (default cosine)",
              Store(given->nearest.metric, ParseMetric));
  nearest.Add("--exclude KEY", "A row to leave out. May be repeated", Texts(given->exclude))
      .Repeated();
  nearest.SetAction([&context, given] { return Nearest(context, *given); });
}

}  // namespace rowbank::cli
