// The part of text_layout.h that tells keys from values.
#include <algorithm>
#include <array>

#include "client/formats/numbers.h"
#include "client/formats/records.h"
#include "client/formats/text_layout.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// "v" for "v12".
std::string_view StemOf(std::string_view name) {
  while (!name.empty() && IsDigit(name.back())) name.remove_suffix(1);
  return name;
}

class Columns {
 public:
  Columns(std::span<const SampleRecord> rows, std::span<const std::string> names,
          const ReadOptions& options, TextLayout& layout)
      : rows_(rows), names_(names), options_(options), layout_(layout), counts_(layout.width) {
    for (const SampleRecord& row : rows) {
      for (size_t i = 0; i < width(); ++i) ++counts_[i][static_cast<size_t>(row.cells[i].spelling)];
    }
  }

  absl::Status Assign() {
    RB_ASSIGN_OR_RETURN(layout_.key_column, options_.key_column.empty() ? FindKeys() : NamedKeys());
    if (by_blanks() && layout_.key_column > size_t{0}) {
      return Fault("where blanks stand between the values, a key must come first on its line");
    }
    std::string skipped;
    for (size_t i = 0; i < width(); ++i) {
      if (i == layout_.key_column) continue;
      if (IsExtra(i)) {
        skipped += (skipped.empty() ? "" : ", ") + Describe(i);
      } else {
        layout_.value_columns.push_back(i);
      }
    }
    if (!skipped.empty()) layout_.notes.push_back("left out, as not values: " + skipped);
    if (layout_.value_columns.empty()) {
      return Fault("line %d has no values after its key, or does not end with a number",
                   layout_.first_line);
    }
    NotePointedIds();
    NoteCounts();
    OrderByNames();
    return absl::OkStatus();
  }

 private:
  using Column = std::optional<size_t>;

  size_t width() const { return layout_.width; }
  bool by_blanks() const { return layout_.delimiter == kBlanks; }
  size_t Count(size_t i, Spelling spelling) const {
    return counts_[i][static_cast<size_t>(spelling)];
  }
  size_t Numbers(size_t i) const {
    return Count(i, Spelling::kInteger) + Count(i, Spelling::kDecimal);
  }
  bool HasKeyName(size_t i) const { return !names_.empty() && IsKeyName(names_[i]); }

  // Keys may look like numbers, but in the first column only one with a point speaks against them.
  bool HasWords(size_t i) const {
    if (i > 0) return Count(i, Spelling::kText) > Numbers(i);
    const size_t pointed = std::ranges::count_if(rows_, [](const SampleRecord& row) {
      return row.cells[0].IsNumber() && row.cells[0].text.find_first_of(".,") != std::string::npos;
    });
    const size_t words = Count(0, Spelling::kText) + Count(0, Spelling::kMissing);
    return words > 0 && words + Numbers(0) > 2 * pointed &&
           (Count(0, Spelling::kText) > 0 || words > Count(0, Spelling::kDecimal));
  }

  // Whether it has ids that went through floating point, as "7.0".
  bool HasPointedIds(size_t i) const {
    const auto is_whole = [&](const SampleRecord& row) {
      return ParseWhole(row.cells[i].text).has_value();
    };
    return Count(i, Spelling::kDecimal) > 0 && std::ranges::all_of(rows_, is_whole);
  }

  void NotePointedIds() {
    const Column keys = layout_.key_column;
    if (!keys && width() > 1 && rows_.size() > 2 && options_.key_column.empty() &&
        HasPointedIds(0) && !HasPointedIds(1) && Count(1, Spelling::kDecimal) > 0) {
      layout_.notes.push_back(Describe(0) +
                              " has whole numbers with a point, and was taken for values "
                              "(--key-column=1 takes it for ids)");
    }
    const bool of_words = layout_.guarded || layout_.shape || options_.format == FileFormat::kGlove;
    layout_.pointed_ids = keys && !of_words && !options_.string_keys && HasPointedIds(*keys);
  }

  // Such as each word's frequency, beside its vector.
  void NoteCounts() {
    std::vector<size_t> whole;
    for (const size_t i : layout_.value_columns) {
      if (Count(i, Spelling::kDecimal) == 0) whole.push_back(i);
    }
    if (rows_.size() < 3 || whole.empty() || 2 * whole.size() >= layout_.value_columns.size())
      return;
    layout_.notes.push_back(Describe(whole[0]) + " has only integers, and was taken for values");
  }

  // Sorted as text, "v10" comes before "v2".
  void OrderByNames() {
    std::vector<size_t>& columns = layout_.value_columns;
    if (names_.empty()) return;
    const std::string_view stem = StemOf(names_[columns[0]]);
    const auto number = [&](size_t i) {
      const std::string_view name = names_[i];
      return StemOf(name) == stem ? ParseCount(name.substr(stem.size())) : std::nullopt;
    };
    const auto numbered = [&](size_t i) { return number(i).has_value(); };
    if (!std::ranges::all_of(columns, numbered) || std::ranges::is_sorted(columns, {}, number))
      return;
    std::ranges::stable_sort(columns, {}, number);
    layout_.notes.push_back("the columns were put in the order of the numbers in their names");
  }

  std::string Describe(size_t i) const {
    const bool named = !names_.empty() && !names_[i].empty();
    return "column " + (named ? Quoted(names_[i]) : std::to_string(i + 1));
  }

  // Such as pandas' index before the words, or a column of remarks.
  bool IsExtra(size_t i) const {
    if (by_blanks() || rows_.empty()) return false;
    const bool keyed = layout_.key_column.has_value();
    if (Numbers(i) == 0 && Count(i, Spelling::kMissing) == 0) {
      const bool unnamed = names_.empty() || names_[i].empty();
      if (Count(i, Spelling::kText) == 0) return unnamed && (i == 0 || !names_.empty());
      return !options_.key_column.empty() || (!unnamed && rows_.size() > 1);
    }
    if (!keyed || Count(i, Spelling::kDecimal) > 0) return false;
    return HasKeyName(i) || (names_.empty() && i == 0 && *layout_.key_column + 1 < width());
  }

  absl::StatusOr<Column> NamedKeys() const {
    const std::string& name = options_.key_column;
    if (name == "none") return std::nullopt;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (Lowered(names_[i]) == Lowered(name)) return i;
    }
    const uint64_t number = ParseCount(name).value_or(0);
    if (number >= 1 && number <= width()) return number - 1;
    return Fault("there is no column %s: --key-column takes a name, a number from 1 to %d, or none",
                 Quoted(name), width());
  }

  absl::StatusOr<Column> FindKeys() const {
    if (layout_.guarded || rows_.empty() || options_.format == FileFormat::kGlove) return 0;
    if (layout_.shape) {
      const bool keyless =
          layout_.shape->dim == width() && Count(0, Spelling::kDecimal) > 0 && !HasWords(0);
      return keyless ? Column() : 0;
    }
    std::vector<size_t> words;
    for (size_t i = 0; i < (by_blanks() ? 1 : width()); ++i) {
      if (HasWords(i)) words.push_back(i);
    }
    if (words.size() == 1) {
      // Beside a column of ids, one of text whose name says nothing of keys is more likely a
      // remark.
      const bool remark =
          words[0] > 0 && HasKeyName(0) && !names_[0].empty() && !HasKeyName(words[0]);
      return remark ? 0 : words[0];
    }
    if (words.size() > 1) return OneOf(words);
    for (size_t i = 0; i < (by_blanks() ? 1 : width()); ++i) {
      const bool filled = Count(i, Spelling::kEmpty) < rows_.size();
      if (HasKeyName(i) && width() > 1 && filled && (i == 0 || Count(i, Spelling::kDecimal) == 0)) {
        return i;
      }
    }
    return LeadingIds();
  }

  absl::StatusOr<Column> OneOf(const std::vector<size_t>& words) const {
    const auto named = [&](size_t i) { return HasKeyName(i); };
    if (std::ranges::count_if(words, named) == 1) return *std::ranges::find_if(words, named);
    const size_t second = words[1];
    const SampleRecord& row =
        *std::ranges::find(rows_, Spelling::kText,
                           [&](const SampleRecord& one) { return one.cells[second].spelling; });
    return Fault(
        "line %d: %s in %s is not a number, and %s has text too. If neither is a value, name the "
        "one with the keys with --key-column",
        row.line, Quoted(row.cells[second].text), Describe(second), Describe(words[0]));
  }

  // All columns are numbers, and no name tells.
  absl::StatusOr<Column> LeadingIds() const {
    if (width() == 1 || Count(0, Spelling::kDecimal) > 0 || Numbers(0) == 0) return std::nullopt;
    // Names such as "v0" and "v1" are those of values. Bare numbers say nothing.
    const std::string_view stem = names_.empty() ? "" : StemOf(names_[0]);
    if (!stem.empty() && stem == StemOf(names_[1])) return std::nullopt;
    for (size_t i = 1; i < width(); ++i) {
      if (Count(i, Spelling::kDecimal) == 0) continue;
      layout_.notes.push_back(Describe(0) +
                              " has only integers, and was taken for the keys "
                              "(--key-column=none takes it for values)");
      return 0;
    }
    return Fault(
        "line %d has only integers, so its first may be an id or a value: give --key-column=1 or "
        "--key-column=none%s",
        layout_.first_line,
        layout_.delimiter == ',' && width() == 2 ? ", or for one column --decimal=," : "");
  }

  const std::span<const SampleRecord> rows_;
  const std::span<const std::string> names_;
  const ReadOptions& options_;
  TextLayout& layout_;
  std::vector<std::array<size_t, 5>> counts_;  // By column and spelling.
};

}  // namespace

absl::Status AssignColumns(std::span<const SampleRecord> rows, std::span<const std::string> names,
                           const ReadOptions& options, TextLayout& layout) {
  return Columns(rows, names, options, layout).Assign();
}

bool IsKeyName(std::string_view name) {
  if (name.size() > 2 && name.ends_with("Id")) return true;
  const std::string lower = Lowered(Trimmed(name));
  // The last word of a name such as "user_id".
  std::string_view word = std::string_view(lower).substr(lower.find_last_of("_ -.") + 1);
  if (word.size() > 2 && word.ends_with('s')) word.remove_suffix(1);
  for (const char* known : {"id", "key", "word", "token", "term", "name", "label", "index", "idx",
                            "item", "user", "node", "entity"}) {
    if (word == known) return true;
  }
  return lower.empty() || lower == "unnamed: 0";
}

}  // namespace rowbank::formats
