// Reads any bytes as a file to import, with a target for each reader. An input's first byte picks
// the options.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "client/formats/key_list.h"
#include "client/formats/npy.h"
#include "client/formats/safetensors_index.h"
#include "client/formats/vector_cell.h"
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
  // Parquet and Arrow are left to pyarrow.
  if (absl::IsFailedPrecondition(status) && status.message().find("pyarrow") != std::string::npos)
    return false;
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
  FileList texts = contents.notes;
  texts.insert(texts.end(), {contents.syntax, contents.key_source, contents.value_source});
  for (const std::string& text : texts)
    Require(IsUtf8(text) && !HasControlCharacter(text), "a note has raw bytes of the file");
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

void ReadFormat(std::optional<FileFormat> format, uint8_t choice, std::string_view bytes,
                std::vector<std::string> values = {}) {
  formats::ReadOptions options = {.format = format};
  if ((choice & 1) != 0) options.format_of_path = std::exchange(options.format, std::nullopt);
  if ((choice & 2) != 0) options.key_column = (choice & 4) != 0 ? "none" : "2";
  if ((choice & 8) != 0) options.header = (choice & 4) != 0;
  if ((choice & 16) != 0) options.decimal = ',';
  if ((choice & 32) != 0) options.dim = 2;
  if ((choice & 64) != 0) options.tensor = "weight";
  if ((choice & 6) == 4) options.encoding = "UTF-16LE";
  options.values = std::move(values);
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
void RunMembers(std::string_view input, std::initializer_list<const char*> names) {
  const auto choice = Take<uint8_t>(input);
  const auto nothing = [](std::string& piece) {
    piece.clear();
    return absl::OkStatus();
  };
  std::vector<formats::NewZipMember> members;
  for (const char* name : names) {
    if (!input.empty())
      members.push_back({name, std::string(TakePiece(input)), 0, nothing, choice >= 128});
  }
  if (members.empty()) return;
  test::StringSink archive;
  Require(formats::WriteZip(members, archive, {}));
  ReadFormat(FileFormat::kNpz, choice, archive.text);
}

void RunNpzMembers(std::string_view input) {
  RunMembers(input, {"weight.npy", "keys.npy", "key_offsets.npy"});
}

void RunScipyMembers(std::string_view input) {
  RunMembers(input, {"format.npy", "shape.npy", "data.npy", "indices.npy", "indptr.npy", "row.npy",
                     "col.npy", "offsets.npy"});
}

// The first piece is the text of --values.
void RunValuesOption(std::string_view input) {
  const auto choice = Take<uint8_t>(input);
  const std::string values(TakePiece(input));
  ReadFormat(std::nullopt, choice, input, {values});
}

void RunVectorCell(std::string_view input) {
  std::vector<std::string_view> items;
  formats::SplitVector(input, items);
  const char* end = input.data();
  for (const std::string_view item : items) {
    Require(item.data() >= end && item.end() <= input.end(), "values overlap, or leave their cell");
    end = item.end();
  }
}

// Every shard is the input's first piece.
void RunSafetensorsIndex(std::string_view input) {
  const formats::ReadOptions options = {.tensor = (Take<uint8_t>(input) & 1) != 0 ? "weight" : ""};
  const std::string_view shard = TakePiece(input);
  const auto open = [&](const std::string& name) {
    Require(
        !name.starts_with('/') && !("/" + name + "/").ends_with("/../") && !name.starts_with("../"),
        "an index names a file outside its directory");
    return absl::StatusOr<std::shared_ptr<formats::Source>>(formats::MemorySource(shard));
  };
  const auto reader = formats::OpenSafetensorsIndex(*formats::MemorySource(input), open, options);
  if (!WasRead(reader.status())) return;
  const absl::StatusOr<WholeFile> file = test::ReadWhole(**reader, 1000);
  if (WasRead(file.status())) CheckWholeFile(*file);
}

void RunKeyList(std::string_view input) {
  const auto choice = Take<uint8_t>(input);
  const char* const columns[] = {"", "none", "2", "word"};
  const auto keys = formats::OpenKeyList(formats::MemorySource(input), choice / 4,
                                         {.key_column = columns[choice % 4]});
  if (!WasRead(keys.status())) return;
  formats::Rows rows;
  for (int64_t i = 0; i < (*keys)->size() && WasRead((*keys)->Next(rows)); ++i) {
    Require(std::ssize(rows.keys) == i + 1, "a line has not given one key");
  }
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

template <typename T>
std::string NpyOf(const char* descr, const std::vector<int64_t>& shape, std::vector<T> items) {
  return formats::NpyHeader(descr, shape).append(formats::AsText(std::span(items)));
}

FileList ScipyMemberSeeds() {
  const auto integers = [](const std::vector<int32_t>& items) {
    return NpyOf("<i4", {std::ssize(items)}, items);
  };
  FileList inputs;
  for (const std::string format : {"csr", "csc", "coo", "bsr", "dia"}) {
    std::vector<int64_t> shape = {2};
    shape.resize(format == "bsr" ? 3 : format == "dia" ? 2 : 1, 1);
    std::string& input = inputs.emplace_back(1, '\0');
    AppendPiece(formats::NpyHeader("|S3", {}) + format, input);
    AppendPiece(integers({2, 2}), input);
    AppendPiece(NpyOf<float>("<f4", shape, {0.5, 3}), input);
    for (const auto& items : {std::vector{1, 0}, {0, 1, 2}, {0, 1}, {1, 1}, {0, -1}})
      AppendPiece(integers(items), input);
  }
  return inputs;
}

FileList SafetensorsIndexSeeds() {
  FileList inputs;
  for (const char choice : {'\0', '\1'}) {
    std::string& input = inputs.emplace_back(1, choice);
    AppendPiece(WrittenFiles(FileFormat::kSafetensors, kAllNames)[3], input);
    input += R"({"metadata": {}, "weight_map": {"weight": "1.safetensors", "ids": "a/2"}})";
  }
  return inputs;
}

FileList JsonLinesSeeds() {
  return WithChoices(WrittenFiles(FileFormat::kJsonLines, kAllNames),
                     {R"({"word": "\u00e9", "x0": 1, "x1": -2e-3, "more": {"a": [true, null]}})"
                      "\r\n\n{\"word\":7,\"x1\":0,\"x0\":1}"});
}

FileList VectorCellSeeds() {
  return {"[0.5, -1]", "[ 0.5\n 1. ]", "array([[0.5, 1]], dtype=float32)", "(np.float32(0.5), '1')",
          "0,5 1,5",   "1;2|3"};
}

FileList ValuesOptionSeeds() {
  FileList inputs;
  for (const char* values : {"e0-e1", "e*,v", "3-", "#2:#4,0"}) {
    std::string& input = inputs.emplace_back(1, '\0');
    AppendPiece(values, input);
    input += "id,0,e1,e0,v\n7,1,0.5,1.5,[2 3]\n";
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
       "7:0.5 1.5\n9:2.5 3.5\n", "a\t0.5,1.5\nb\t2.5,3.5\n",
       "id,n,v\n7,4.5,\"[0.5\n 1.5]\"\n9,1,[2.5, 3]\n", ",word,0,1\n0,a,0.5,1.5\n1,b,2.5,3.5\n",
       "x\ty\n7.0\t0.5\t1\r8.0\t2\t3\r",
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
    Register({"json_lines", RunFormat<FileFormat::kJsonLines>, JsonLinesSeeds}) &&
    Register({"vector_cell", RunVectorCell, VectorCellSeeds}) &&
    Register({"values_option", RunValuesOption, ValuesOptionSeeds}) &&
    Register({"scipy_members", RunScipyMembers, ScipyMemberSeeds}) &&
    Register({"safetensors_index", RunSafetensorsIndex, SafetensorsIndexSeeds}) &&
    Register({"gzip", RunAny, GzipSeeds}) &&
    Register({"key_list", RunKeyList, [] {
                return FileList{
                    "\x0c"
                    "a\r\n\nb c\n7",
                    "\x08" + test::Gzipped("a\nb\n"), "\x08word\tn\n\"\"\"\"\t1\nb\t2\n"};
              }});

}  // namespace
}  // namespace rowbank::fuzz
