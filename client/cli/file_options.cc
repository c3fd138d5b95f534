#include "client/cli/file_options.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/cli/support/output.h"
#include "client/formats/names.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

absl::StatusOr<bool> ParseYesOrNo(std::string_view text) {
  if (text == "yes" || text == "no") return text == "yes";
  return UsageError(Quoted(text) + " is neither yes nor no");
}

absl::StatusOr<char> ParseDecimalMark(std::string_view text) {
  if (text == "." || text == ",") return text[0];
  return UsageError(Quoted(text) + " is neither a point nor a comma");
}

}  // namespace

void AddFormatOption(Command& command, const char* by_default, std::optional<FileFormat>& target) {
  const std::string names = formats::FormatNames();
  command
      .Add("--format NAME", absl::StrFormat("%s (by default %s)", names, by_default),
           Store(target, FileFormatNamed))
      .Choices(absl::StrSplit(names, ", "));
}

void AddReadingOptions(Command& command, ImportOptions& options) {
  command.Add("--tensor NAME", "Which array of an .npz or safetensors file", Text(options.tensor));
  command.Add("--keys-file FILE", "The rows' keys, one a line", Text(options.keys_file));
  AddFormatOption(command, "from the content", options.format);
  command
      .Add("--key-column NAME", "The column or array of keys: a name, a number from 1, or none",
           Text(options.key_column))
      .Group(kReadingGroup);
  command
      .Add("--values COLUMNS", "The columns of values, such as x,y or e0-e63 or 'e*' or 3-",
           Texts(options.values))
      .Repeated()
      .Group(kReadingGroup);
  command
      .Add("--delimiter NAME", "comma, semicolon, tab, bar, space, colon, or a character",
           Store(options.delimiter, DelimiterNamed))
      .Choices({"comma", "semicolon", "tab", "bar", "space", "colon"})
      .Group(kReadingGroup);
  command
      .Add("--header yes|no", "Whether the first line names the columns",
           Store(options.header, ParseYesOrNo))
      .Group(kReadingGroup);
  command
      .Add("--decimal MARK", "The decimal mark: . or ,", Store(options.decimal, ParseDecimalMark))
      .Group(kReadingGroup);
  command
      .Add("--trim-keys yes|no", "Whether blanks around a key without quotes are left out",
           Store(options.trim_keys, ParseYesOrNo))
      .Group(kReadingGroup);
  command
      .Add("--encoding NAME", "Of text without a byte-order mark, such as UTF-16LE",
           Text(options.encoding))
      .Group(kReadingGroup);
}

// The command that the Python package installs sets this variable, to a JSON list of words.
ArrowCommand ArrowCommandFromEnvironment() {
  const char* const text = std::getenv("ROWBANK_ARROW_COMMAND");
  ArrowCommand command;
  for (const Json& word :
       Json::parse(text != nullptr ? text : "[]", nullptr, /*allow_exceptions=*/false)) {
    if (word.is_string()) command.push_back(word);
  }
  return command;
}

}  // namespace rowbank::cli
