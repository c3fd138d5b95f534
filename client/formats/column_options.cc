#include "client/formats/column_options.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/formats/numbers.h"
#include "client/formats/vector_cell.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// Finds columns by the words of an option.
class ColumnFinder {
 public:
  explicit ColumnFinder(std::span<const Column> columns) : columns_(columns) {
    for (const bool lowered : {false, true}) {
      for (size_t i = 0; i < columns.size(); ++i) {
        const std::string name = columns[i].name.value_or("");
        if (!name.empty()) by_name_.emplace(lowered ? Lowered(name) : name, i);
      }
    }
  }

  std::optional<size_t> ByName(std::string_view name) const {
    auto found = by_name_.find(std::string(name));
    if (found == by_name_.end()) found = by_name_.find(Lowered(name));
    return found == by_name_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<size_t> ByNumber(std::string_view text) const {
    const uint64_t number = ParseCount(text.substr(text.starts_with('#') ? 1 : 0)).value_or(0);
    return number >= 1 && number <= columns_.size() ? std::optional(number - 1) : std::nullopt;
  }

  // With `numbers_are_names`, only "#3" stands for the third column.
  std::vector<size_t> Find(const std::string& item, bool numbers_are_names) const {
    const auto one = [&](std::string_view text) {
      const std::optional<size_t> named = ByName(text);
      return named || (numbers_are_names && !text.starts_with('#')) ? named : ByNumber(text);
    };
    if (const std::optional<size_t> only = one(item)) return {*only};
    std::vector<size_t> found;
    for (size_t at = item.find_first_of("-:"); at != std::string::npos && found.empty();
         at = item.find_first_of("-:", at + 1)) {
      const auto first = one(item.substr(0, at));
      const auto last = at + 1 == item.size() ? columns_.size() - 1 : one(item.substr(at + 1));
      for (size_t i = first.value_or(0); first && last && i <= *last; ++i) found.push_back(i);
    }
    for (size_t i = 0; item.find('*') != std::string::npos && i < columns_.size(); ++i) {
      if (fnmatch(item.c_str(), columns_[i].name.value_or("").c_str(), 0) == 0) found.push_back(i);
    }
    SortByNumbers(columns_, found);
    return found;
  }

 private:
  const std::span<const Column> columns_;
  std::map<std::string, size_t> by_name_;
};

// Calls `text` with the ends of each run of neighbours.
template <typename Text>
std::vector<std::string> RunsOf(std::span<const size_t> picked, const char* to, Text text) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < picked.size(); first = ++last) {
    while (last + 1 < picked.size() && picked[last + 1] == picked[last] + 1) ++last;
    runs.push_back(text(picked[first]) + (last > first ? to + text(picked[last]) : ""));
  }
  return runs;
}

// Returns a text such as "e0-e63,bias".
std::string NamesForOption(std::span<const Column> columns, std::span<const size_t> picked) {
  const ColumnFinder finder(columns);
  const bool numbered = std::ranges::any_of(columns, [](auto& one) { return StemOf(one) == ""; });
  const auto word = [&](size_t i) {
    std::string name = columns[i].name.value_or("");
    const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    if (std::ranges::all_of(name, is_plain) && name != "none" && finder.ByName(name) == i) {
      return name;
    }
    return (numbered ? "#" : "") + std::to_string(i + 1);
  };
  return absl::StrJoin(RunsOf(picked, "-", word), ",");
}

std::string DescribeColumns(std::span<const Column> columns, std::span<const size_t> picked) {
  std::vector<std::string> runs = RunsOf(picked, " to ", [&](size_t i) {
    const std::string name = columns[i].name.value_or("");
    return name.empty() ? std::to_string(i + 1) : Quoted(name);
  });
  if (runs.size() > 6) runs.erase(std::fill_n(runs.begin() + 5, 1, "..."), runs.end());
  return (picked.size() == 1 ? "column " : "columns ") + absl::StrJoin(runs, ", ");
}

std::string ShowFirstRow(std::span<const Column> columns, const ColumnChoice& choice) {
  std::vector<std::string_view> values;
  std::vector<std::string_view> items;
  for (const size_t i : std::span(choice.values).first(std::min<size_t>(choice.values.size(), 4))) {
    items = {columns[i].first};
    if (columns[i].length > 0) SplitVector(columns[i].first, items);
    values.insert(values.end(), items.begin(), items.end());
  }
  const size_t dim = DimOf(columns, choice.values);
  std::string text = choice.key ? "the key " + Quoted(columns[*choice.key].first) : "no key";
  text += " and " + Counted(dim, "value") + ",";
  for (size_t i = 0; i < std::min<size_t>(values.size(), 4); ++i) {
    text += " " + Printable(values[i].substr(0, 32));
  }
  return dim > 4 ? text + " ..." : text;
}

absl::Status NoSuchColumn(std::span<const Column> columns, std::string_view name) {
  std::vector<std::string> names;
  for (const Column& column : columns.first(std::min<size_t>(columns.size(), 8))) {
    if (column.name) names.push_back(Quoted(*column.name));
  }
  if (!names.empty() && names.size() < columns.size()) names.emplace_back("...");
  return Fault("there is no column %s. The columns are #1 to #%d%s%s", Quoted(name), columns.size(),
               names.empty() ? "" : ", or by name ", absl::StrJoin(names, ", "));
}

}  // namespace

absl::StatusOr<std::optional<size_t>> NamedKeyColumn(std::span<const Column> columns,
                                                     std::string_view name) {
  if (name == "none") return std::nullopt;
  const ColumnFinder finder(columns);
  const std::optional<size_t> named = finder.ByName(name);
  const std::optional<size_t> numbered = finder.ByNumber(name);
  // Where pandas has numbered the columns, "1" is also the name of one that has values.
  if (numbered && (!named || columns[*named].kind == Column::Kind::kDecimals)) return numbered;
  if (named) return named;
  return NoSuchColumn(columns, name);
}

absl::StatusOr<std::vector<size_t>> NamedColumns(std::span<const Column> columns,
                                                 std::span<const std::string> names) {
  const ColumnFinder finder(columns);
  std::vector<std::string> items;
  bool numbers_are_names = false;
  for (const std::string& name : names) {
    const char* const between = finder.ByName(name) ? "\n" : ",";
    for (const auto item : absl::StrSplit(name, between)) items.emplace_back(item);
    for (const auto word : absl::StrSplit(name, absl::ByAnyChar(",-:"))) {
      const std::string number(word);
      numbers_are_names |= ParseCount(number) && finder.ByName(number);
    }
  }
  std::vector<size_t> picked;
  std::vector<bool> taken(columns.size());
  for (const std::string& item : items) {
    const std::vector<size_t> found = finder.Find(std::string(Trimmed(item)), numbers_are_names);
    if (found.empty()) return NoSuchColumn(columns, item);
    for (const size_t i : found) {
      if (taken[i]) return Fault("--values names %s twice", DescribeColumns(columns, {&i, 1}));
      taken[i] = true;
      picked.push_back(i);
    }
  }
  return picked;
}

void SortByNumbers(std::span<const Column> columns, std::vector<size_t>& picked) {
  const auto stem = picked.empty() ? std::nullopt : StemOf(columns[picked[0]]);
  const auto differs = [&](size_t i) { return StemOf(columns[i]) != stem; };
  if (!stem || std::ranges::any_of(picked, differs)) return;
  std::ranges::stable_sort(picked, {}, [&](size_t i) {
    return ParseCount(std::string_view(*columns[i].name).substr(stem->size()));
  });
}

size_t DimOf(std::span<const Column> columns, std::span<const size_t> values) {
  size_t dim = 0;
  for (const size_t i : values) dim += std::max<size_t>(columns[i].length, 1);
  return dim;
}

std::string ShowChoices(std::span<const Column> columns, std::span<const ColumnChoice> choices,
                        const std::string& options) {
  std::string text;
  for (const ColumnChoice& choice : choices) {
    const size_t alike = std::ranges::count(choices, choice.key, &ColumnChoice::key);
    text += "\n  with" + options;
    if (alike < choices.size()) {
      text += " --key-column=" + (choice.key ? NamesForOption(columns, {&*choice.key, 1}) : "none");
    }
    if (alike > 1) text += " --values=" + NamesForOption(columns, choice.values);
    text += ": " + ShowFirstRow(columns, choice);
  }
  return text;
}

absl::Status Ambiguous(const std::string& shown) {
  return Fault("the file can be read in more than one way, so choose one. Its first row has%s",
               shown);
}

absl::StatusOr<ColumnChoice> OnlyChoice(std::span<const Column> columns,
                                        const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const std::vector<ColumnChoice> choices, FindChoices(columns, options));
  if (choices.size() > 1) return Ambiguous(ShowChoices(columns, choices, ""));
  return choices[0];
}

absl::Status DescribeChoice(std::span<const Column> columns, const ColumnChoice& choice,
                            Contents& contents) {
  const size_t dim = DimOf(columns, choice.values);
  if (dim > kMaxDim) return Fault("a row has more than %d values, which is the limit", kMaxDim);
  contents.dim = static_cast<int>(dim);
  contents.value_source = DescribeColumns(columns, choice.values);
  if (choice.key) contents.key_source = DescribeColumns(columns, {&*choice.key, 1});
  std::vector<bool> used(columns.size());
  for (const size_t i : choice.values) used[i] = true;
  std::vector<size_t> rest;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!used[i] && i != choice.key && columns[i].kind != Column::Kind::kEmpty) rest.push_back(i);
  }
  if (!rest.empty()) contents.notes.push_back("left out " + DescribeColumns(columns, rest));
  return absl::OkStatus();
}

}  // namespace rowbank::formats
