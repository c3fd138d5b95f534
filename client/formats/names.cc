#include "client/formats/names.h"

#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/formats/numbers.h"
#include "core/text.h"

namespace rowbank {
namespace {

struct Name {
  FileFormat format;
  std::string_view name;
  std::string_view ending;
};

// A format's first name is its own.
constexpr Name kNames[] = {
    {FileFormat::kNpy, "npy", ".npy"},
    {FileFormat::kNpz, "npz", ".npz"},
    {FileFormat::kSafetensors, "safetensors", ".safetensors"},
    {FileFormat::kWord2vec, "word2vec", ".txt"},
    {FileFormat::kWord2vec, "fasttext", ".vec"},
    {FileFormat::kWord2vecBinary, "word2vec-binary", ".bin"},
    {FileFormat::kGlove, "glove", ".glove"},
    {FileFormat::kCsv, "csv", ".csv"},
    {FileFormat::kTsv, "tsv", ".tsv"},
    {FileFormat::kJsonLines, "jsonl", ".jsonl"},
    {FileFormat::kParquet, "parquet", ".parquet"},
    {FileFormat::kArrow, "arrow", ".arrow"},
    {FileFormat::kArrow, "feather", ".feather"},
    {FileFormat::kMatrixMarket, "mtx", ".mtx"},
    {FileFormat::kProjector, "projector", ""},
};

constexpr std::pair<char, std::string_view> kDelimiterNames[] = {{',', "comma"}, {';', "semicolon"},
                                                                 {'\t', "tab"},  {'|', "bar"},
                                                                 {' ', "space"}, {':', "colon"}};

std::string JoinFields(std::string_view Name::*field) {
  std::vector<std::string> texts;
  for (const Name& name : kNames) {
    if (!(name.*field).empty()) texts.emplace_back(name.*field);
  }
  return absl::StrJoin(texts, ", ");
}

}  // namespace

std::string_view NameOf(FileFormat format) {
  for (const Name& name : kNames) {
    if (name.format == format) return name.name;
  }
  return "unknown";
}

absl::StatusOr<FileFormat> FileFormatNamed(std::string_view name) {
  for (const Name& known : kNames) {
    if (known.name == formats::Lowered(name)) return known.format;
  }
  return absl::InvalidArgumentError(absl::StrFormat("%s is not a format: the formats are %s",
                                                    Quoted(name), formats::FormatNames()));
}

absl::StatusOr<char> DelimiterNamed(std::string_view name) {
  for (const auto& [delimiter, known] : kDelimiterNames) {
    if (name == known) return delimiter;
  }
  if (name == "\\t") return '\t';
  const bool free =
      name.size() == 1 && absl::ascii_isascii(name[0]) && !absl::ascii_isalnum(name[0]);
  if (free && name.find_first_of("\"[].+-\r\n") == std::string_view::npos) return name[0];
  return absl::InvalidArgumentError(Quoted(name) +
                                    " is not a delimiter: give comma, semicolon, tab, bar, space, "
                                    "colon or one character that no number has");
}

absl::StatusOr<VectorColumns> VectorColumnsNamed(std::string_view name) {
  if (name == "fixed-list") return VectorColumns::kFixedList;
  if (name == "list") return VectorColumns::kList;
  if (name == "columns") return VectorColumns::kColumns;
  return absl::InvalidArgumentError(Quoted(name) + " is not one of fixed-list, list and columns");
}

absl::StatusOr<OnRepeat> OnRepeatNamed(std::string_view name) {
  if (name == "refuse") return OnRepeat::kRefuse;
  if (name == "first") return OnRepeat::kFirst;
  if (name == "last") return OnRepeat::kLast;
  if (name == "sum") return OnRepeat::kSum;
  return absl::InvalidArgumentError(Quoted(name) + " is not one of refuse, first, last and sum");
}

namespace formats {

std::string FormatNames() { return JoinFields(&Name::name); }
std::string KnownEndings() { return JoinFields(&Name::ending); }

std::string NameOfDelimiter(char delimiter) {
  for (const auto& [known, name] : kDelimiterNames) {
    if (delimiter == known) return std::string(name);
  }
  return Printable({&delimiter, 1});
}

bool EndsAsGzip(std::string_view path) { return Lowered(path).ends_with(".gz"); }

std::optional<FileFormat> FormatOfPath(std::string_view path) {
  if (EndsAsGzip(path)) path.remove_suffix(3);
  for (const Name& name : kNames) {
    if (!name.ending.empty() && Lowered(path).ends_with(name.ending)) return name.format;
  }
  return std::nullopt;
}

}  // namespace formats
}  // namespace rowbank
