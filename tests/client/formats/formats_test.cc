// Round trips through every format, damage to the binary ones, and what they are built on.
// tests/python/test_import_export.py compares them with the programs that they come from.
#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"
#include "client/io/files.h"
#include "client/io/sorter.h"
#include "tests/support/files_in_memory.h"
#include "tests/support/knobs.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::formats {
namespace {

using namespace std::string_literals;
using enum FileFormat;
using test::ReadWhole;
using test::WriteWhole;
using testing::ElementsAre;
using Names = std::vector<std::string>;

std::string Bytes(const std::vector<float>& values) {
  return std::string(AsText(std::span(values)));
}

float AnyFinite(std::mt19937& random) {
  constexpr float kOdd[] = {-0.0F, 0, 1, 0x1p-149F, -0x1.fffffcp-127F, 0x1.fffffep127F, 1e10F};
  const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
  return std::isfinite(value) && random() % 4 > 0 ? value : kOdd[random() % std::size(kOdd)];
}

std::string AnyKey(std::mt19937& random) {
  static const Names kPieces = {"a",    "word", "7",         "007",  "1e5",    "0.5",
                                "nan",  "=",    "-",         "'",    "\"",     ",",
                                ";",    "|",    "#",         "%",    " ",      "\t",
                                "\n",   "\r",   "\0"s,       "\xe9", "\u00e9", "\xef\xbb\xbf",
                                "\x1b", "TRUE", "string_key"};
  std::string key;
  for (size_t count = random() % 4; count > 0; --count) key += kPieces[random() % kPieces.size()];
  return key;
}

TEST(Formats, GiveBackEveryBitOrRefuseToWrite) {
  std::mt19937 random(test::Knob("SEED", 1));
  for (int64_t round = test::Knob("FORMAT_ROUNDS", 150); round > 0; --round) {
    WriteOptions options = {.dim = 1 + static_cast<int>(random() % 3),
                            .names = static_cast<RowNames>(random() % 3)};
    const size_t rows = 1 + random() % 5;
    if (random() % 2 == 0) options.rows = rows;
    Names names;
    std::vector<float> values(rows * options.dim);
    for (float& value : values) value = AnyFinite(random);
    for (size_t i = 0; i < rows && options.names != RowNames::kPositions; ++i) {
      const auto id = static_cast<int64_t>(uint64_t{random()} << (random() % 33));
      names.push_back(options.names == RowNames::kIds ? std::to_string(id) : AnyKey(random));
    }
    for (const FileFormat format : {kNpy, kNpz, kSafetensors, kWord2vec, kWord2vecBinary, kGlove,
                                    kCsv, kTsv, kMatrixMarket}) {
      if (names.empty() ? NeedsKeys(format) : !TakesKeys(format)) continue;
      const absl::StatusOr<std::string> bytes = WriteWhole(format, options, names, values);
      if (!bytes.ok() && (NeedsKeys(format) || format == kNpz)) {
        EXPECT_ERROR(bytes, kInvalidArgument, "the key");
        continue;
      }
      ASSERT_OK(bytes);
      SCOPED_TRACE(testing::PrintToString(*bytes));
      // With no header, keys that are all numbers or all in quotes can be read in another way.
      ReadOptions reading = {.format_of_path = format};
      if (format == kGlove) reading.format = format;
      ASSERT_OK_AND_ASSIGN(const auto file, ReadWhole(*bytes, reading));
      ASSERT_EQ(file.keys, names);
      ASSERT_EQ(Bytes(file.values), Bytes(values));
    }
  }
}

TEST(Formats, KeepKeysFromASpreadsheet) {
  const Names keys = {"=1+1",   "-2", "@A1",  "007", "1e5", "TRUE",
                      "MARCH1", "'x", "\t=1", "cat", "a;=1"};
  WriteOptions options = {.dim = 1, .names = RowNames::kStrings};
  const std::vector<float> values(keys.size());
  EXPECT_EQ(*WriteWhole(kCsv, options, keys, values),
            "string_key,v0\n'=1+1,0.0\n'-2,0.0\n'@A1,0.0\n'007,0.0\n'1e5,0.0\n'TRUE,0.0\n"
            "'MARCH1,0.0\n''x,0.0\n\"'\t=1\",0.0\ncat,0.0\n\"a;=1\",0.0\n");
  options.raw_keys = true;
  EXPECT_EQ(*WriteWhole(kTsv, options, keys, {{1}}), "key\tv0\n=1+1\t1.0\n");
}

TEST(Formats, NoticeThatABinaryFileIsCutShortOrAltered) {
  const Names keys = {"cat", "dog", "eel"};
  const std::vector<float> values = {0.1, -0.2, 0.3, 0.4, -0.5, 0.6};
  for (const FileFormat format : {kNpy, kNpz, kSafetensors, kWord2vecBinary, kCsv}) {
    const RowNames names = format == kNpy ? RowNames::kPositions : RowNames::kStrings;
    std::string whole = *WriteWhole(format, {.dim = 2, .names = names}, keys, values);
    if (format == kCsv) whole = test::Gzipped(whole);
    if (format == kWord2vecBinary) whole.pop_back();
    ASSERT_OK(ReadWhole(whole));
    // The first byte or two of word2vec's header are a file of one number.
    for (size_t size = 3; size < whole.size(); ++size) {
      EXPECT_ERROR(ReadWhole(whole.substr(0, size)), kInvalidArgument) << NameOf(format) << size;
    }
    // These two have checksums.
    for (size_t at = 0; at < whole.size() && (format == kNpz || format == kCsv); ++at) {
      std::string altered = whole;
      altered[at] ^= 1;
      const absl::StatusOr<test::WholeFile> file = ReadWhole(altered);
      if (file.ok()) {
        EXPECT_EQ(file->values, values) << NameOf(format) << at;
      }
    }
  }
}

TEST(Formats, RefuseAnAbsurdBinaryHeaderAtOnce) {
  const auto npy = [](const std::string& shape) {
    const std::string dict = "{'descr':'<f4','fortran_order':False,'shape':(" + shape + ")}";
    return "\x93NUMPY\1\0"s + static_cast<char>(dict.size()) + '\0' + dict + "12345678";
  };
  const auto safetensors = [](const std::string& fields) {
    const std::string json = R"({"w":{"dtype":"F32",)" + fields + "}}";
    return static_cast<char>(json.size()) + std::string(7, '\0') + json + "12345678";
  };
  ASSERT_OK(ReadWhole(npy("1,2")));
  ASSERT_OK(ReadWhole(safetensors(R"("shape":[1,2],"data_offsets":[0,8])")));
  for (const std::string& bytes :
       {npy("4611686018427387904,4"), npy("1,65537"), npy("-1,2"), npy("1,0"),
        "\x93NUMPY\2\0\xff\xff\xff\x7f{}"s, "\xff\xff\xff\xff\xff\xff\xff\x7f{\"w\":{\"dtype\""s,
        safetensors(R"("shape":[4611686018427387905,2],"data_offsets":[0,8])"),
        safetensors(R"("shape":[1,2],"data_offsets":[99999999992,100000000000])"),
        "99999999999 2\na \0\0\0\0\0\0\0\0"s}) {
    EXPECT_ERROR(OpenReader(MemorySource(bytes), {}), kInvalidArgument, "header") << bytes;
  }
}

TEST(Word2vecBinary, FindsTheWidthOfItsValues) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  for (int round = 0; round < 200; ++round) {
    const bool wide = round % 2 == 0;
    const size_t rows = 1 + random() % 24;
    const size_t dim = 1 + random() % 6;
    std::string bytes = absl::StrFormat("%d %d\n", rows, dim);
    std::vector<float> values;
    for (size_t row = 0; row < rows; ++row) {
      absl::StrAppendFormat(&bytes, "word%d ", row);
      for (size_t i = 0; i < dim; ++i) {
        const double value = normal(random);
        values.push_back(static_cast<float>(value));
        bytes += wide ? AsText(std::span(&value, 1)) : AsText(std::span(&values.back(), 1));
      }
      if (round % 4 < 2) bytes += '\n';
    }
    ASSERT_OK_AND_ASSIGN(const auto file, ReadWhole(bytes, {.format_of_path = kWord2vecBinary}));
    ASSERT_EQ(file.values, values) << round;
  }
}

TEST(Word2vecBinary, DoesNotTakeKeysOfAnOlderEncodingForASignOfFloat64) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (int round = 0; round < 200; ++round) {
    std::string bytes = "40 10\n";
    std::vector<float> values(400);
    for (float& value : values) value = normal(random);
    for (size_t row = 0; row < 40; ++row) {
      bytes.append(2 + random() % 7, '\xe0') += ' ';
      bytes += AsText(std::span(values).subspan(10 * row, 10));
    }
    ASSERT_OK_AND_ASSIGN(const auto file, ReadWhole(bytes, {.format = kWord2vecBinary}));
    ASSERT_EQ(file.values, values) << round;
  }
}

TEST(Word2vecBinary, RefusesAKeyWithASpace) {
  const std::string row = Bytes({0.1, -0.2, 0.3});
  for (const std::string ending : {"", "\n"}) {
    EXPECT_ERROR(ReadWhole(absl::StrCat("2 3\nnew york ", row, ending, "cat ", row, ending)),
                 kInvalidArgument, "row 2", "a key with a space");
    EXPECT_ERROR(ReadWhole(absl::StrCat("2 3\ncat ", row, ending, "new york ", row, ending)),
                 kInvalidArgument, "goes on");
  }
}

TEST(Gzip, JoinsMembers) {
  ASSERT_OK_AND_ASSIGN(const auto file,
                       ReadWhole(test::Gzipped("a 1.") + test::Gzipped("5\nb 2") + "\0\0"s));
  EXPECT_THAT(file.values, ElementsAre(1.5, 2));
}

TEST(Sorter, SortsFarMoreThanItsMemoryAndLeavesNoFile) {
  const test::TempDir folder;
  Sorter<int64_t> sorter({.directory = folder.path(), .spill_bytes = 1000, .sort_bytes = 800});
  std::mt19937 random(1);
  std::vector<int64_t> items(5003);
  for (int64_t& item : items) ASSERT_OK(sorter.Add(item = static_cast<int64_t>(random() % 999)));
  std::ranges::sort(items);
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<int64_t> walked;
    ASSERT_OK(sorter.Walk([&](int64_t item) {
      walked.push_back(item);
      return absl::OkStatus();
    }));
    EXPECT_EQ(walked, items);
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(SpillFile, KeepsItsBytesWhereverTheyLie) {
  std::mt19937 random(1);
  SpillFile spill({.spill_bytes = 40});
  std::string model;
  for (int step = 0; step < 300; ++step) {
    const std::string piece(random() % 60, static_cast<char>(step));
    const size_t at = random() % (model.size() + 1);
    if (step % 3 == 0 && at + piece.size() <= model.size()) {
      ASSERT_OK(spill.Overwrite(at, piece));
      model.replace(at, piece.size(), piece);
    } else {
      ASSERT_OK(spill.Write(piece));
      model += piece;
    }
    ASSERT_EQ(*spill.Peek(at, 5000), model.substr(at, 5000));
  }
  test::StringSink sink;
  ASSERT_OK(spill.MoveTo(sink));
  EXPECT_EQ(sink.text, model);
}

TEST(OutputFile, ReplacesWhatALinkPointsToOnlyOnceItIsCommitted) {
  namespace fs = std::filesystem;
  const test::TempDir folder;
  const fs::path real = fs::path(folder.path()) / "real";
  const fs::path link = fs::path(folder.path()) / "link";
  std::ofstream(real) << "old";
  fs::permissions(real, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(real, link);
  for (const bool commits : {false, true}) {
    ASSERT_OK_AND_ASSIGN(auto file, OutputFile::Create(link, {}));
    ASSERT_OK(file->Write("newer"));
    if (commits) {
      ASSERT_OK(file->Commit());
    }
    file.reset();
    EXPECT_EQ(fs::file_size(real), commits ? 5 : 3);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
  }
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(fs::status(real).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

}  // namespace
}  // namespace rowbank::formats
