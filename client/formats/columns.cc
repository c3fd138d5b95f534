#include "client/formats/columns.h"

#include <algorithm>
#include <map>
#include <utility>

#include "client/formats/column_options.h"
#include "client/formats/numbers.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

using Holds = Column::Kind;
using Picked = std::vector<size_t>;

// Of the columns that may have the keys, and of the sets that may be the values.
constexpr size_t kMostAlternatives = 4;

// What a column may be. From kDoubtful on, a later role has the stronger claim to be the keys.
enum class Role {
  kUnused,
  kVector,
  kValue,
  kIndex,     // That of a data frame.
  kDoubtful,  // Keys, counts or values.
  kText,      // Also the ids that begin each row.
  kKeys,      // By their name.
};

bool IsOneOf(std::optional<std::string_view> text, std::initializer_list<std::string_view> texts) {
  return std::ranges::count(texts, text) > 0;
}

Role RoleByItself(const Column& column, bool first, bool beside_text) {
  const std::string name = Lowered(column.name.value_or("?"));
  const bool fractions = column.kind == Holds::kDecimals && !column.whole;
  if (column.length > 0 && fractions) return Role::kVector;
  const bool margin = column.name ? name.empty() : first;
  if (column.kind == Holds::kEmpty && margin) return Role::kUnused;
  const bool unnamed = first && (column.name ? name.empty() : column.counts_rows && beside_text);
  if (unnamed || (!fractions && IsOneOf(name, {"index", "idx", "unnamed: 0", "level_0"}))) {
    return column.kind == Holds::kIntegers ? Role::kIndex : Role::kText;
  }
  // Keys such as "3.14" look like values, but "bias_term" may not name keys at all.
  const bool certain = !fractions || IsOneOf(name, {"id", "key", "word", "token"});
  if (IsKeyName(column.name.value_or(""))) return certain ? Role::kKeys : Role::kDoubtful;
  if (column.length > 0) return Role::kVector;
  if (column.kind == Holds::kText) return Role::kText;
  return column.kind == Holds::kOther ? Role::kUnused : Role::kValue;
}

class Roles {
 public:
  Roles(std::span<const Column> columns, const Picked& given) : columns_(columns) {
    const bool has_text = std::ranges::count(columns, Holds::kText, &Column::kind) > 0;
    for (size_t i = 0; i < columns.size(); ++i) {
      roles_.push_back(RoleByItself(columns[i], i == 0, has_text));
      if (roles_[i] == Role::kVector) marked_.push_back({i});
      if (roles_[i] != Role::kValue) continue;
      if (const auto stem = StemOf(columns[i])) series_[*stem].push_back(i);
      if (columns[i].kind == Holds::kDecimals) decimals_ = {std::min(decimals_.first, i), i + 1};
    }
    std::erase_if(series_, [&](const auto& series) {
      const auto& [stem, members] = series;
      return members.size() == 1 && columns[members[0]].name != std::string(stem) + '0';
    });
    for (const auto& [stem, series] : series_) marked_.push_back(series);
    if (roles_[0] == Role::kVector && decimals_.second > 0) roles_[0] = Role::kDoubtful;
    for (const size_t i : given) roles_[i] = Role::kUnused;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (roles_[i] == Role::kValue) roles_[i] = RoleOfNumbers(i, !given.empty());
    }
  }

  // A column yields only to one on its left with a stronger claim.
  std::vector<std::optional<size_t>> Keys(bool listed) const {
    std::vector<std::optional<size_t>> keys;
    std::optional<size_t> index;
    Role best = Role::kIndex;
    for (size_t i = 0; i < roles_.size() && keys.size() < kMostAlternatives; ++i) {
      if (roles_[i] == Role::kIndex && (!index || columns_[*index].counts_rows)) index = i;
      if (roles_[i] >= std::max(best, Role::kDoubtful)) keys.emplace_back(i);
      // Ids that count the rows may be an index before the real ones.
      const bool may_be_index = i == 0 && roles_[0] == Role::kText && columns_[0].counts_rows;
      best = std::max(best, may_be_index ? Role::kDoubtful : roles_[i]);
    }
    if (roles_[0] == Role::kText && !listed) return keys;
    // An index that only counts the rows yields to text too, and to a list of keys.
    const bool counts = !index || columns_[*index].counts_rows;
    if (listed && counts && best < Role::kText) return {std::nullopt};
    if (best < (counts ? Role::kText : Role::kKeys)) keys.push_back(index);
    return keys;
  }

  // The values are a vector, a series of numbered columns, or, unless a vector is longer, all
  // numbers with or without the doubtful ones.
  std::vector<Picked> Values(std::optional<size_t> key) const {
    Picked numbers;
    Picked certain;
    size_t longest = 0;
    for (size_t i = 0; i < roles_.size(); ++i) {
      const Column& column = columns_[i];
      if (column.kind == Holds::kDecimals) longest = std::max(longest, column.length);
      const bool doubtful = column.kind > Holds::kText && column.length == 0 &&
                            (roles_[i] == Role::kDoubtful || roles_[i] == Role::kText);
      // To leave out garbled numbers would hide that the values are damaged.
      const bool value = roles_[i] == Role::kValue ||
                         (column.garbled && marked_.empty() && roles_[i] != Role::kKeys);
      if (i == key || (!value && !doubtful)) continue;
      numbers.push_back(i);
      if (value || decimals_.second == 0 || (i == 0 && !key)) certain.push_back(i);
    }
    std::vector<Picked> sets;
    const auto add = [&](Picked set) {
      std::erase(set, key);
      SortByNumbers(columns_, set);
      const bool is_new = !set.empty() && std::ranges::count(sets, set) == 0;
      if (is_new && sets.size() < kMostAlternatives) sets.push_back(std::move(set));
    };
    std::ranges::for_each(marked_, add);
    if (longest > (decimals_.second > 0 ? certain.size() : 0)) return sets;
    add(numbers);
    add(certain);
    return sets;
  }

 private:
  Role RoleOfNumbers(size_t i, bool values_given) const {
    const Column& column = columns_[i];
    const bool numbered = !values_given && series_.contains(StemOf(column).value_or("?"));
    const bool apart = values_given || (!numbered && !marked_.empty());
    if (apart && column.kind == Holds::kEmpty) return Role::kUnused;
    // "v0" names a value. A name that a library has made up says nothing against the cells.
    const bool made_up = IsOneOf(StemOf(column), {"", "column_", "_c", "V"});
    if (numbered && (!made_up || decimals_.second == 0)) return Role::kValue;
    const bool leads = i == (roles_[0] == Role::kIndex ? 1 : 0) && i + 1 < roles_.size();
    if (column.kind != Holds::kIntegers) {
      const bool ids = leads && column.whole && column.distinct && !columns_[i + 1].whole;
      return ids && !column.by_chance ? Role::kDoubtful : Role::kValue;
    }
    if (i == 0 && (apart || decimals_.second > 0)) return Role::kText;
    const bool at_edge = decimals_.second > 0 && (i < decimals_.first || i >= decimals_.second);
    return leads || apart || (at_edge && !column.by_chance) ? Role::kDoubtful : Role::kValue;
  }

  const std::span<const Column> columns_;
  std::vector<Role> roles_;
  std::map<std::string_view, Picked> series_;           // By their stems.
  std::vector<Picked> marked_;                          // Each vector, and each series.
  std::pair<size_t, size_t> decimals_ = {SIZE_MAX, 0};  // Where such columns begin and end.
};

}  // namespace

absl::StatusOr<std::vector<ColumnChoice>> FindChoices(std::span<const Column> columns,
                                                      const ReadOptions& options) {
  if (columns.empty()) return Fault("there are no columns");
  RB_ASSIGN_OR_RETURN(const Picked given, NamedColumns(columns, options.values));
  const Roles roles(columns, given);
  std::vector<std::optional<size_t>> keys = roles.Keys(options.listed_keys);
  // With a list of keys, --key-column names one of the list's columns.
  if (options.listed_keys ? options.key_column == "none" : !options.key_column.empty()) {
    keys.resize(1);
    RB_ASSIGN_OR_RETURN(keys[0], NamedKeyColumn(columns, options.key_column));
    if (std::ranges::count(given, keys[0]) > 0) return Fault("--values names the column of keys");
  }
  std::vector<ColumnChoice> choices;
  for (const std::optional<size_t> key : keys) {
    for (const Picked& values : given.empty() ? roles.Values(key) : std::vector<Picked>{given}) {
      choices.push_back({key, values});
    }
  }
  const auto other_dim = [&](const ColumnChoice& choice) {
    return std::cmp_not_equal(DimOf(columns, choice.values), options.dim);
  };
  if (!std::ranges::all_of(choices, other_dim)) std::erase_if(choices, other_dim);
  if (choices.empty()) return Fault("no column has numbers, or vectors of them, for the values");
  return choices;
}

bool IsKeyName(std::string_view name) {
  if (name.size() > 2 && (name.ends_with("Id") || name.ends_with("ID"))) return true;
  const std::string lower = Lowered(Trimmed(name));
  // The last word of a name such as "user_id".
  std::string_view word = std::string_view(lower).substr(lower.find_last_of("_ -.") + 1);
  if (word.size() > 2 && word.ends_with('s')) word.remove_suffix(1);
  return IsOneOf(word, {"id", "key", "word", "token", "term", "name", "label", "index", "idx",
                        "item", "user", "node", "entity"});
}

std::optional<std::string_view> StemOf(const Column& column) {
  if (!column.name || column.name->empty() || !IsDigit(column.name->back())) return std::nullopt;
  return std::string_view(*column.name).substr(0, column.name->find_last_not_of("0123456789") + 1);
}

}  // namespace rowbank::formats
