// Reads any bytes as a file to import, with a target for each reader. An input's first byte picks
// the options.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "client/formats/key_list.h"
#include "client/io/zip.h"
#include "core/text.h"
#include "tests/fuzz/target.h"
#include "tests/support/files_in_memory.h"

namespace rowbank::fuzz {
namespace {

using formats::RowNames;
using test::WholeFile;
using FileList = std::vector<std::string>;

constexpr float kSeedValues[] = {0.5, -1.25, 3, -0.0F, 0x1p-20, 1024};

// Whether it was read. A refusal blames the file, in words that a terminal can show.
bool WasRead(const absl::Status& status) {
  if (status.ok()) return true;
  Require(absl::IsInvalidArgument(status),
          "a file is refused with another code: " + status.ToString());
  std::string message(status.message());
  std::ranges::replace(message, '\n', ' ');
  Require(IsUtf8(message) && !HasControlCharacter(message), "a message has raw bytes of the file");
  return false;
}

// What has been read is written in a format that takes any key, and must come back the same.
void CheckRoundTrip(const WholeFile& file, FileFormat format) {
  const auto too_long = [](const std::string& key) { return key.size() > kMaxKeyBytes; };
  const auto finite = [](float value) { return std::isfinite(value); };
  if (file.keys.empty() || std::ranges::any_of(file.keys, too_long) ||
      !std::ranges::all_of(file.values, finite))
    return;
  const formats::WriteOptions options = {.dim = file.contents.dim, .names = RowNames::kStrings};
  const WholeFile again =
      Require(test::ReadWhole(Require(test::WriteWhole(format, options, file.keys, file.values))));
  Require(again.keys == file.keys &&
              formats::AsText(std::span(again.values)) == formats::AsText(std::span(file.values)),
          "rows do not come back as they were written");
}

void CheckWholeFile(const WholeFile& file) {
  const formats::Contents& contents = file.contents;
  for (const formats::Entry& entry : file.entries) {
    Require(entry.row >= 0 && entry.row < contents.rows && entry.column >= 0 &&
                entry.column < contents.dim && std::isfinite(entry.value),
            "an entry is out of bounds");
  }
  for (const std::string& note : contents.notes)
    Require(!HasControlCharacter(note), "a note has raw bytes of the file");
  if (file.places.empty()) return;
  const size_t rows = file.places.size();
  Require(contents.dim >= 1 && contents.dim <= kMaxDim && file.values.size() == rows * contents.dim,
          "rows have the wrong size");
  Require(contents.rows.value_or(rows) == rows, "the rows are not as many as stated");
  Require(file.keys.size() == (contents.names == RowNames::kPositions ? 0 : rows),
          "keys and rows differ in number");
  Require(std::ranges::adjacent_find(file.places, std::greater_equal()) == file.places.end(),
          "places do not rise");
  CheckRoundTrip(file, rows % 2 == 0 ? FileFormat::kCsv : FileFormat::kSafetensors);
}

void ReadFormat(std::optional<FileFormat> format, uint8_t choice, std::string_view bytes) {
  formats::ReadOptions options = {.format = format};
  if ((choice & 1) != 0) options.format_of_path = std::exchange(options.format, std::nullopt);
  if ((choice & 2) != 0) options.key_column = (choice & 4) != 0 ? "none" : "2";
  if ((choice & 8) != 0) options.header = (choice & 4) != 0;
  if ((choice & 16) != 0) options.decimal = ',';
  if ((choice & 32) != 0) options.dim = 2;
  if ((choice & 64) != 0) options.tensor = "weight";
  if ((choice & 6) == 4) options.encoding = "UTF-16LE";
  const absl::StatusOr<WholeFile> file = test::ReadWhole(bytes, options, choice >= 128 ? 1 : 1000);
  if (WasRead(file.status())) CheckWholeFile(*file);
}

template <FileFormat kFormat>
void RunFormat(std::string_view input) {
  const auto choice = Take<uint8_t>(input);
  ReadFormat(kFormat, choice, input);
}

void RunAny(std::string_view input) {
  const auto choice = Take<uint8_t>(input);
  ReadFormat(std::nullopt, choice, input);
}

// The members get their checksums here, which the fuzzer could not guess.
void RunNpzMembers(std::string_view input) {
  const auto choice = Take<uint8_t>(input);
  const auto nothing = [](std::string& piece) {
    piece.clear();
    return absl::OkStatus();
  };
  std::vector<formats::NewZipMember> members;
  for (const char* name : {"weight.npy", "keys.npy", "key_offsets.npy"}) {
    if (!input.empty())
      members.push_back({name, std::string(TakePiece(input)), 0, nothing, choice >= 128});
  }
  if (members.empty()) return;
  test::StringSink archive;
  Require(formats::WriteZip(members, archive, {}));
  ReadFormat(FileFormat::kNpz, choice, archive.text);
}

void RunKeyList(std::string_view input) {
  const auto keys = formats::OpenKeyList(formats::MemorySource(input));
  if (!WasRead(keys.status())) return;
  formats::Rows rows;
  for (int64_t i = 0; i < (*keys)->size(); ++i) Require((*keys)->Next(rows));
}

FileList WrittenFiles(FileFormat format, std::span<const RowNames> kinds) {
  FileList files;
  for (const RowNames names : kinds) {
    const FileList keys =
        names == RowNames::kIds ? FileList{"7", "-1", "0"} : FileList{"a", "=1", "caf\xc3\xa9"};
    for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16}) {
      files.push_back(Require(
          test::WriteWhole(format, {.dim = 2, .dtype = dtype, .names = names}, keys, kSeedValues)));
    }
  }
  return files;
}

// An .npy file with another type or order, but the same bytes.
std::string Npy(const char* descr, const char* order, const char* shape) {
  const std::string dict = absl::StrFormat(
      "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n", descr, order, shape);
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(dict.size()) + '\0' + dict +
         std::string(formats::AsText(std::span<const float>(kSeedValues)));
}

FileList WithChoices(FileList files, std::initializer_list<std::string_view> more = {}) {
  files.insert(files.end(), more.begin(), more.end());
  FileList inputs;
  for (const std::string& file : files) {
    for (const char choice : {'\0', '\1'}) inputs.push_back(choice + file);
  }
  return inputs;
}

constexpr RowNames kAllNames[] = {RowNames::kPositions, RowNames::kIds, RowNames::kStrings};

FileList NpySeeds() {
  return WithChoices({Npy("<f4", "False", "3, 2"), Npy(">f8", "True", "1, 3"),
                      Npy("<f2", "True", "4, 3"), Npy("<i4", "False", "6,")});
}

FileList NpzMemberSeeds() {
  FileList inputs;
  for (const char* keys : {"<i8", ">U2", "|S8"}) {
    std::string& input = inputs.emplace_back(1, '\0');
    AppendPiece(Npy("<f4", "True", "3, 2"), input);
    AppendPiece(Npy(keys, "False", "3,"), input);
  }
  return inputs;
}

FileList WordSeeds(FileFormat format) {
  return WithChoices(
      WrittenFiles(format, std::span(kAllNames).last(2)),
      {"2 2\r\nnew york 1 2 \r\n\r\n\" 1e-3 +4", "A title\n\"a b\" 0,5 1,5\n# note\nc 1,0 2,0\n"});
}

FileList DelimitedSeeds() {
  return WithChoices(
      WrittenFiles(FileFormat::kCsv, kAllNames),
      {"\xef\xbb\xbfTitle;;\nRows;2\nword;v1;v0\n\"a\"\"\nb\";0,5;1\nc;2;-1,25\nTotal;2,5;-0,25\n",
       ",word,0,1\n0,a,0.5,1.5\n1,b,2.5,3.5\n", "x\ty\n7.0\t0.5\t1\r8.0\t2\t3\r",
       std::string_view("\xff\xfe"
                        "a\0,\0"
                        "1\0\n\0",
                        10)});
}

FileList MatrixMarketSeeds() {
  return WithChoices(
      WrittenFiles(FileFormat::kMatrixMarket, std::span(kAllNames).first(1)),
      {"%%MatrixMarket matrix coordinate real symmetric\n% c\n3 3 2\n1 1 0.5\n3 1 -2D+0\n",
       "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n2 3\n",
       "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n"});
}

FileList GzipSeeds() {
  FileList files;
  for (const std::string& input : {NpySeeds()[0], DelimitedSeeds()[6], MatrixMarketSeeds()[6],
                                   WordSeeds(FileFormat::kWord2vecBinary)[0]}) {
    files.push_back(test::Gzipped(input.substr(1, 9)) + test::Gzipped(input.substr(10)));
  }
  return WithChoices(files);
}

template <FileFormat kFormat>
FileList ArraySeeds() {
  return WithChoices(WrittenFiles(kFormat, kAllNames));
}

template <FileFormat kFormat>
FileList WordSeedsOf() {
  return WordSeeds(kFormat);
}

const bool kFormatsRegistered =
    Register({"npy", RunFormat<FileFormat::kNpy>, NpySeeds}) &&
    Register({"npz", RunFormat<FileFormat::kNpz>, ArraySeeds<FileFormat::kNpz>}) &&
    Register({"npz_members", RunNpzMembers, NpzMemberSeeds}) &&
    Register({"safetensors", RunFormat<FileFormat::kSafetensors>,
              ArraySeeds<FileFormat::kSafetensors>}) &&
    Register({"word2vec", RunFormat<FileFormat::kWord2vec>, WordSeedsOf<FileFormat::kWord2vec>}) &&
    Register({"word2vec_binary", RunFormat<FileFormat::kWord2vecBinary>,
              WordSeedsOf<FileFormat::kWord2vecBinary>}) &&
    Register({"glove", RunFormat<FileFormat::kGlove>, WordSeedsOf<FileFormat::kGlove>}) &&
    Register({"csv", RunFormat<FileFormat::kCsv>, DelimitedSeeds}) &&
    Register({"matrix_market", RunFormat<FileFormat::kMatrixMarket>, MatrixMarketSeeds}) &&
    Register({"gzip", RunAny, GzipSeeds}) &&
    Register({"key_list", RunKeyList, [] {
                return FileList{"a\r\n\nb c\n7", test::Gzipped("a\nb\n")};
              }});

}  // namespace
}  // namespace rowbank::fuzz
