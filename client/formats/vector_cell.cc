#include "client/formats/vector_cell.h"

#include <algorithm>
#include <optional>
#include <set>

#include "rowbank/spec.h"

namespace rowbank::formats {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kSpaces = " \t\r\n";

constexpr bool IsSpacing(char c) { return IsBlank(c) || c == '\n' || c == '\r'; }

std::string_view Stripped(std::string_view text) {
  while (!text.empty() && IsSpacing(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsSpacing(text.back())) text.remove_suffix(1);
  return text;
}

// Takes off the call that Python prints around an array or a scalar, with its other arguments.
std::string_view WithoutCall(std::string_view text) {
  if (!text.ends_with(')')) return text;
  if (text.starts_with("c(")) return text.substr(1);  // From R.
  for (const std::string_view name : {"array(", "tensor(", "np.", "tf.Tensor(", "DenseVector("}) {
    const size_t open = text.find('(');
    if (!text.starts_with(name) || open == kNowhere) continue;
    text = text.substr(open + 1, text.size() - open - 2);
    const size_t last = text.rfind(']');
    return Stripped(last == kNowhere ? text : text.substr(0, last + 1));
  }
  return text;
}

std::optional<std::string_view> WithinBrackets(std::string_view text) {
  for (const std::string_view pair : {"[]", "()", "{}"}) {
    if (text.starts_with(pair[0]) && text.ends_with(pair[1])) {
      return Stripped(text.substr(1, text.size() - 2));
    }
  }
  return std::nullopt;
}

// In "0,5 1,5" the commas mark decimals.
char SeparatorOf(std::string_view text) {
  for (const char separator : {';', '|'}) {
    if (text.find(separator) != kNowhere) return separator;
  }
  if (text.find(',') == kNowhere) return ' ';
  const size_t space = std::ranges::find_if(text, IsSpacing) - text.begin();
  if (space == text.size() || text[space - 1] == ',') return ',';
  return text[text.find_first_not_of(kSpaces, space)] == ',' ? ',' : ' ';
}

// A list may be one of strings, or of NumPy's scalars.
std::string_view Bare(std::string_view item) {
  item = Stripped(item);
  if (item.size() > 2 && item[0] == '\'' && item.ends_with('\'')) {
    return item.substr(1, item.size() - 2);
  }
  return WithoutCall(item);
}

}  // namespace

bool OpensVector(std::string_view text) {
  if (!text.starts_with('[')) return false;
  const std::string_view start = text.substr(0, 64);
  const std::string_view rest = start.substr(std::min(start.find_first_not_of("[ "), start.size()));
  const std::string_view first = rest.substr(0, rest.find_first_of(" \t\r\n,;|]"));
  return first.starts_with("np.") || SpellingOf(first) >= Spelling::kMissing;
}

bool SplitVector(std::string_view cell, std::vector<std::string_view>& items) {
  items.clear();
  std::string_view text = WithoutCall(Stripped(cell));
  bool bracketed = false;
  // The second pair is that of a matrix of one row.
  for (int depth = 0; depth < 2; ++depth) {
    const std::optional<std::string_view> inner = WithinBrackets(text);
    text = inner.value_or(text);
    bracketed |= inner.has_value();
  }
  const char separator = SeparatorOf(text);
  while (!text.empty() && items.size() <= kMaxDim) {
    const size_t end = separator == ' ' ? std::ranges::find_if(text, IsSpacing) - text.begin()
                                        : std::min(text.find(separator), text.size());
    items.push_back(Bare(text.substr(0, end)));
    text = Stripped(text.substr(std::min(end + 1, text.size())));
  }
  return bracketed;
}

VectorSpelling SpellingOfVector(std::string_view cell) {
  std::vector<std::string_view> items;
  const bool bare = !SplitVector(cell, items);
  if (items.empty()) return {.spelling = bare ? Spelling::kText : Spelling::kMissing};
  std::set<Spelling> all;
  for (const std::string_view item : items) all.insert(SpellingOf(item));
  // "(1.5)" is negative in accounts, and "1.234,5" and "1,234.5" have thousands.
  const bool alone = items.size() == 1 && cell.find_first_of("[,{") == kNowhere;
  const bool grouped =
      bare && items.size() == 2 && cell.find_first_of(" ;|") == kNowhere &&
      (ParseCount(items[1])
           ? MayGroupThousands(items[0], '.')
           : MayGroupThousands(cell.substr(0, cell.find('.')), ',') && items[1].size() == 6);
  const Spelling least = bare ? *all.begin() : SpellingOf(items[0]);
  if (alone || grouped || least < Spelling::kMissing || (bare && items.size() == 1)) return {};
  return {items.size(), *all.rbegin(), bare};
}

bool IsGarbled(std::string_view text) {
  const size_t bracket = std::min(text.find('['), text.size());
  if (text.size() - bracket > 8 && OpensVector(text.substr(bracket))) return true;
  return std::ranges::any_of(text, IsDigit) && text.find_first_of(".,%") != kNowhere &&
         std::ranges::none_of(text, [](char c) { return absl::ascii_isalpha(c); });
}

}  // namespace rowbank::formats
