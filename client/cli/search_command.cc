// The command `search`.
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/file_options.h"
#include "client/cli/support/keys.h"
#include "client/io/files.h"
#include "client/io/lines.h"
#include "client/transfer/import.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/search_protocol.h"

namespace rowbank::cli {
namespace {

struct SearchArguments {
  std::string table;
  std::vector<std::string> keys;
  std::optional<std::string> from;
  std::optional<std::string> path;
  std::optional<std::string> snapshot;
  std::vector<std::string> exclude;
  std::optional<std::string> exclude_file;
  ImportOptions reading;
  SearchOptions options;
};

struct Queries {
  RowNames names;
  std::vector<float> values;
};

absl::StatusOr<Table> OpenForSearch(const Bank& bank, const SearchArguments& given,
                                    const std::string& name) {
  return given.snapshot ? bank.OpenSnapshotTable(*given.snapshot, name) : bank.OpenTable(name);
}

absl::StatusOr<Queries> QueriesOfTable(const Bank& bank, const SearchArguments& given, int dim) {
  RB_ASSIGN_OR_RETURN(const Table source, OpenForSearch(bank, given, *given.from));
  if (source.dim() != dim) {
    return absl::InvalidArgumentError(
        absl::StrFormat("table %s has dim %d, but table %s has dim %d", Quoted(*given.from),
                        source.dim(), Quoted(given.table), dim));
  }
  Queries queries;
  RB_ASSIGN_OR_RETURN(queries.names, ParseRowNames(source.spec(), given.keys));
  queries.values.resize(given.keys.size() * dim);
  RB_RETURN_IF_ERROR(queries.names.keys ? source.LookupKeys(*queries.names.keys, queries.values)
                                        : source.Lookup(queries.names.ids, queries.values));
  return queries;
}

absl::StatusOr<Queries> QueriesOfFile(const SearchArguments& given, int dim) {
  ImportOptions options = given.reading;
  options.arrow_command = ArrowCommandFromEnvironment();
  absl::StatusOr<ImportPreview> read = client::ReadVectors(*given.path, dim, options, {});
  RB_RETURN_IF_ERROR(
      Prefixed(absl::StrFormat("--queries, read with the table's --dim=%d", dim), read.status()));
  ImportPreview& file = *read;
  Queries queries = {{std::move(file.first_ids), {}}, std::move(file.first_values)};
  if (!file.first_keys.empty()) {
    RB_ASSIGN_OR_RETURN(queries.names, ParseRowNames(file.spec, file.first_keys));
  }
  return queries;
}

absl::StatusOr<std::vector<int64_t>> ParseExclusions(const TableSpec& spec, std::string_view line) {
  const bool by_key = spec.keys == KeyType::kString;
  absl::Status refusal = absl::InvalidArgumentError(
      by_key ? R"(it must be a JSON list of keys, such as ["a", "b"] or [])"
             : "it must be a JSON list of integer ids, such as [3, 17] or []");
  const Json list = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array()) return refusal;
  std::vector<int64_t> ids;
  for (const Json& item : list) {
    if (by_key ? !item.is_string() : !item.is_number_integer()) return refusal;
    ids.push_back(by_key ? KeyId(item.get<std::string>()) : item.get<int64_t>());
  }
  return ids;
}

// Each line that is not blank has the rows that one query leaves out.
absl::StatusOr<std::vector<std::vector<int64_t>>> ReadExclusions(const TableSpec& spec,
                                                                 const std::string& path,
                                                                 size_t queries) {
  RB_ASSIGN_OR_RETURN(const auto file, formats::InputFile::Open(path, {}));
  RB_ASSIGN_OR_RETURN(formats::Lines lines, formats::Lines::Open(file, ""));
  std::vector<std::vector<int64_t>> lists;
  while (true) {
    RB_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    if (lines.text().find_first_not_of(" \t") == std::string_view::npos) continue;
    absl::StatusOr<std::vector<int64_t>> ids = ParseExclusions(spec, lines.text());
    RB_RETURN_IF_ERROR(formats::AtLine(lines.number(), ids.status()));
    lists.push_back(*std::move(ids));
  }
  if (lists.size() == queries) return lists;
  return absl::InvalidArgumentError(absl::StrFormat(
      "it has %s, and needs %d: one for each query, or [] for a query that leaves out nothing",
      Counted(std::ssize(lists), "list"), queries));
}

void PrintResults(const Context& context, const SearchArguments& given, const RowNames& queries,
                  bool by_key, const SearchResult& result) {
  const Metric metric = given.options.metric;
  const std::string metric_name = metric == Metric::kCosine ? "cosine" : "dot";
  Lines lines = {{"QUERY", by_key ? "KEY" : "ID", absl::AsciiStrToUpper(metric_name)}};
  Json results = Json::array();
  for (size_t query = 0; query < result.counts.size(); ++query) {
    Json neighbors = Json::array();
    for (int rank = 0; rank < result.counts[query]; ++rank) {
      const size_t place = query * result.top + rank;
      const auto key = by_key ? std::optional(result.keys[place]) : std::nullopt;
      if (context.json()) {
        neighbors.emplace_back(RowJson(key, result.ids[place]))["score"] = result.scores[place];
      } else {
        lines.push_back({RowLabel(queries.KeyAt(query), queries.ids[query]),
                         RowLabel(key, result.ids[place]),
                         ScoreText(metric, result.scores[place])});
      }
    }
    results.push_back({{"query", RowJson(queries.KeyAt(query), queries.ids[query])},
                       {"neighbors", std::move(neighbors)}});
  }
  if (!context.json()) return PrintColumns(lines, "llr");
  PrintJson({{"table", given.table}, {"metric", metric_name}, {"results", std::move(results)}});
}

absl::Status RunSearch(const Context& context, const SearchArguments& given) {
  if (given.path.has_value() == given.from.has_value() ||
      given.from.has_value() == given.keys.empty()) {
    return UsageError("give either --queries FILE, or --from TABLE with the keys of its rows");
  }
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  RB_ASSIGN_OR_RETURN(const Table table, OpenForSearch(bank, given, given.table));
  RB_RETURN_IF_ERROR(Prefixed("table " + Quoted(given.table), wire::CheckSearchable(table.spec())));
  RB_ASSIGN_OR_RETURN(const Queries queries, given.path ? QueriesOfFile(given, table.dim())
                                                        : QueriesOfTable(bank, given, table.dim()));
  SearchOptions options = given.options;
  options.exclude.resize(queries.names.ids.size());
  if (given.exclude_file) {
    auto lists = ReadExclusions(table.spec(), *given.exclude_file, options.exclude.size());
    RB_RETURN_IF_ERROR(Prefixed("--exclude-file", lists.status()));
    options.exclude = *std::move(lists);
  }
  RB_ASSIGN_OR_RETURN(const RowNames always, ParseRowNames(table.spec(), given.exclude));
  for (std::vector<int64_t>& ids : options.exclude)
    ids.insert(ids.end(), always.ids.begin(), always.ids.end());
  options.progress = ShowProgress("Rows searched");
  RB_ASSIGN_OR_RETURN(const SearchResult result, Search(table, queries.values, options));
  options.progress = nullptr;
  PrintResults(context, given, queries.names, table.spec().keys == KeyType::kString, result);
  return absl::OkStatus();
}

}  // namespace

void AddSearchCommand(Command& program, Context& context) {
  const auto given = std::make_shared<SearchArguments>();
  Command& search =
      context.AddCommand(program, "search", "Find the best rows for each of many queries",
                         "  rowbank search items --from users 7 42\n"
                         "  rowbank search items --queries users.npy --top 100 --json\n"
                         "  rowbank search items --from users 7 --snapshot epoch-3");
  search.Add("TABLE", "The table to search", Text(given->table)).Required();
  search.Add("KEY", "With --from, the keys or ids of the queries", Texts(given->keys)).Repeated();
  search.Add("--from TABLE", "The table whose rows are the queries", Text(given->from));
  search.Add("--queries FILE", "A file of queries, in any format that import reads",
             Text(given->path));
  search.Add("--snapshot SNAPSHOT", "Use the tables as they are in a snapshot",
             Text(given->snapshot));
  search.Add("--top N", "Rows for each query (default 10)",
             Integer(given->options.top, 0, wire::kMaxNeighbors));
  search.Add("--metric dot|cosine", "The score (default dot)",
             Store(given->options.metric, ParseMetric));
  search
      .Add("--exclude KEY", "A row that every query leaves out. May be repeated",
           Texts(given->exclude))
      .Repeated();
  search.Add("--exclude-file FILE", "For each query, a line with a JSON list of rows to leave out",
             Text(given->exclude_file));
  AddReadingOptions(search, given->reading);
  search.SetAction([&context, given] { return RunSearch(context, *given); });
}

}  // namespace rowbank::cli
