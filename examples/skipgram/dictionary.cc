#include "examples/skipgram/dictionary.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace rowbank::skipgram {
namespace {

// Removes [etymologies and sources], \pro*nun"ci*a"tions\ and --Citations.
std::string WithoutAsides(absl::string_view paragraph) {
  std::string text;
  int brackets = 0;
  for (size_t i = 0; i < paragraph.size(); ++i) {
    const absl::string_view rest = paragraph.substr(i);
    if (rest[0] == '[') {
      ++brackets;
    } else if (brackets > 0) {
      if (rest[0] == ']') --brackets;
    } else if (rest[0] == '\\') {
      i += std::min(rest.find_first_of("\\\n", 1), rest.size());
      text += ' ';
    } else if (rest.size() > 2 && rest.substr(0, 2) == "--" && absl::ascii_isupper(rest[2])) {
      i += std::min(rest.find('\n'), rest.size());
      text += ' ';
    } else {
      text += rest[0];
    }
  }
  return text;
}

// Parts of speech, initials, fields such as (Naut.), and the words that introduce a
// cross-reference.
bool IsLabel(absl::string_view token) {
  static const auto* const labels = new absl::flat_hash_set<absl::string_view>{
      "adj.",  "adv.", "Cf.", "cf.",   "compar.", "conj.", "esp.",    "etc.", "imp.", "interj.",
      "Note:", "pl.",  "pr.", "prep.", "pron.",   "See",   "superl.", "Syn:", "vb."};
  while (!token.empty() && (token.back() == ',' || token.back() == ';')) token.remove_suffix(1);
  const bool initial = token.size() == 2 && token[1] == '.';
  const bool item = token.size() == 3 && token[0] == '(' && token[2] == ')';
  const bool field = token.size() > 3 && token[0] == '(' && absl::ascii_isupper(token[1]) &&
                     token.find('.') != absl::string_view::npos;
  return initial || item || field || labels->contains(token);
}

}  // namespace

bool IsDictionary(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()))
      .starts_with("00-database");
}

std::string StripMarkup(std::string_view text) {
  std::string prose;
  absl::string_view headword;
  for (const absl::string_view paragraph : absl::StrSplit(
           absl::string_view(text.data(), text.size()), "\n\n", absl::SkipWhitespace())) {
    const absl::string_view body = absl::StripLeadingAsciiWhitespace(paragraph);
    if (paragraph[0] != ' ') {
      headword = body.substr(0, body.find_first_of("\\\n"));
    } else if (absl::ascii_isdigit(body[0])) {
      prose.append(headword.data(), headword.size());
    }
    const std::string kept = WithoutAsides(body);
    for (const absl::string_view token :
         absl::StrSplit(kept, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
      // What is left of a pronunciation that ran over two lines has its marks of stress.
      if (IsLabel(token) || token.find_first_of("*`") != absl::string_view::npos) continue;
      prose.append(" ").append(token.data(), token.size());
    }
    prose += "\n\n";
  }
  return prose;
}

}  // namespace rowbank::skipgram
