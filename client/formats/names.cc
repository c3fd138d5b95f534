#include "client/formats/names.h"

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
    {FileFormat::kMatrixMarket, "mtx", ".mtx"},
    {FileFormat::kProjector, "projector", ""},
};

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
