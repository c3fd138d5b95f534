#include "client/cli/support/suggestion.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr size_t kMaxSuggestions = 3;
constexpr size_t kMaxEdits = 3;
constexpr size_t kMinPrefix = 3;

// Removes the differences that do not count: case, an option's dashes, and '_' for '-'.
std::string Plain(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('-'), name.size()));
  std::string plain(name);
  for (char& c : plain) c = c == '_' ? '-' : absl::ascii_tolower(c);
  return plain;
}

// The fewest insertions, deletions, replacements and swaps of neighbours that make `a` into `b`.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(before, last);
    std::swap(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1] ? 1 : 0)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// Lower is nearer.
std::optional<size_t> Distance(const std::string& typed, const std::string& name) {
  const auto [shorter, longer] = std::minmax({typed.size(), name.size()});
  const size_t allowed = std::min(kMaxEdits, (shorter + 1) / 3);
  if (longer - shorter <= allowed) {
    if (const size_t edits = EditDistance(typed, name); edits <= allowed) return 2 * edits;
  }
  const bool is_prefix = name.starts_with(typed) || typed.starts_with(name);
  // Further than one edit, and nearer than two.
  return is_prefix && shorter >= kMinPrefix ? std::optional<size_t>(3) : std::nullopt;
}

}  // namespace

std::string DidYouMean(std::string_view typed, std::span<const std::string> names) {
  const std::string plain = Plain(typed);
  std::vector<std::string> nearest;
  size_t least = SIZE_MAX;
  for (const std::string& name : names) {
    const std::optional<size_t> distance = Distance(plain, Plain(name));
    if (!distance || *distance > least) continue;
    if (*distance < least) nearest.clear();
    least = *distance;
    if (nearest.size() < kMaxSuggestions) nearest.push_back(name);
  }
  std::string text;
  for (size_t i = 0; i < nearest.size(); ++i) {
    text += i == 0 ? "; did you mean " : i + 1 == nearest.size() ? " or " : ", ";
    text += Quoted(nearest[i]);
  }
  return nearest.empty() ? text : text + "?";
}

}  // namespace rowbank::cli
