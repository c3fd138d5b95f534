// Text files as people save them.
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/formats/key_list.h"
#include "tests/support/files_in_memory.h"
#include "tests/support/status.h"

namespace rowbank::formats {
namespace {

using namespace std::string_literals;
using test::ReadWhole;
using testing::ElementsAre;
using testing::HasSubstr;

// Such as "cat=0.5 -1|dog=2 3", or else the error.
std::string Read(std::string_view text, const ReadOptions& options = {}) {
  const absl::StatusOr<test::WholeFile> file = ReadWhole(text, options);
  if (!file.ok()) return "refused: " + std::string(file.status().message());
  std::vector<std::string> rows;
  rows.reserve(file->places.size());
  const size_t dim = file->contents.dim;
  for (size_t i = 0; i < file->places.size(); ++i) {
    rows.push_back((file->keys.empty() ? "" : file->keys[i] + "=") +
                   absl::StrJoin(std::span(file->values).subspan(i * dim, dim), " "));
  }
  for (const Entry& entry : file->entries) {
    rows.push_back(absl::StrFormat("%d,%d=%g", entry.row, entry.column, entry.value));
  }
  return absl::StrJoin(rows, "|");
}

void ExpectAll(std::initializer_list<std::string> texts, const std::string& rows) {
  for (const std::string& text : texts) {
    EXPECT_EQ(Read(text), rows) << text;
    EXPECT_EQ(Read(test::Gzipped(text)), rows) << text;
  }
}

// Pairs of a file and some words of its refusal.
void ExpectRefused(std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto& [text, words] : cases) {
    EXPECT_THAT(Read(text), testing::AllOf(testing::StartsWith("refused: "), HasSubstr(words)))
        << text;
  }
}

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

constexpr char kPets[] = "cat=0.5 -1|dog=2.25 3";

TEST(TextFormats, ReadsWordVectorsHoweverTheyAreSaved) {
  ExpectAll({"2 2\ncat 0.5 -1\ndog 2.25 3\n", "cat 0.5 -1\ndog 2.25 3",
             "\ufeff2 2\r\ncat 0.5 -1 \r\n\r\ndog 2.25 3 \r\n\r\n", "2 2\rcat 0.5 -1\rdog 2.25 3\r",
             "\n  2  2 \n cat\t0.5  -1\ndog +2.25 3e0\n", "2 2\ncat\t0.5\t-1\ndog\t2.25\t3\n",
             "cat\t0.5 -1\ndog\t2.25 3\n", "Pets, version 1.5\n\n2 2\ncat 0.5 -1\ndog 2.25 3\n",
             "Vectors of 2024\ncat 0.5 -1\n# a remark\ndog 2.25 3\n",
             "word x y\ncat 0,5 -1\ndog 2,25 3\n", "\"cat\" 0.5 \u22121\n\"dog\" 2.25 3D+0\n",
             Utf16(u"\ufeff2 2\r\ncat 0.5 -1\r\ndog 2.25 3\r\n", false)},
            kPets);
}

TEST(TextFormats, ReadsTablesHoweverTheyAreSaved) {
  ExpectAll({"cat,0.5,-1\ndog,2.25,3\n",
             "word,x,y\r\ncat,0.5,-1\r\ndog,2.25,3",
             "cat, 0.5, -1\n dog , 2.25, 3\n",
             "\"cat\",\"0.5\",\"-1\"\n\"dog\",\"2.25\",\"3\"\n",
             "sep=;\nword;x;y\ncat;0,5;-1\ndog;2,25;3\n;;\n",
             "cat;0.5;-1\ndog;2,25;3,0\n",
             "cat,\"0,5\",-1\ndog,\"2,25\",3\n",
             "cat\t0,5\t-1\t\ndog\t2,25\t3\t\n",
             "cat|0.5|-1\ndog|2.25|3\n",
             "Pets,,\n,,\nword,x,y\ncat,0.5,-1\ndog,2.25,3\n",
             "Rows,2\nMade by,me\n\nword,x,y\n,cm,cm\ncat,0.5,-1\ndog,2.25,3\n",
             "x,y,word\n0.5,-1,cat\n2.25,3,dog\n",
             "word,v1,v0\ncat,-1,0.5\ndog,3,2.25\n",
             ",0,1\ncat,0.5,-1\ndog,2.25,3\n",
             "word,2019,2020\ncat,0.5,-1.0\ndog,2.25,3.0\n",
             ",word,x,y\n0,cat,0.5,-1\n1,dog,2.25,3\n",
             "\"V1\",\"V2\"\ncat,0.5,-1\ndog,2.25,3\n",
             "word,x,y,remark\ncat,0.5,-1,soft\ndog,2.25,3,loud\n",
             "word,x,y\ncat,0.5,-1\nword,x,y\ndog,2.25,3\n",
             "```csv\ncat,0.5,-1\ndog,2.25,3\n```\n",
             Utf16(u"\ufeffcat\t0.5\t-1\ndog\t2.25\t3", true)},
            kPets);
}

TEST(TextFormats, ReadsUtf16WithoutAMarkOnlyIfItIsNamed) {
  for (const bool big_endian : {false, true}) {
    const std::string encoding = big_endian ? "UTF-16BE" : "UTF-16LE";
    for (const char16_t* text :
         {u"cat,0.5,-1\ndog,2.25,3", u"\n2 2\r\ncat 0.5 -1\r\ndog 2.25 3\r\n"}) {
      ExpectRefused({{Utf16(text, big_endian), "without a byte-order mark"}});
      EXPECT_THAT(Read(Utf16(text, big_endian), {.format = FileFormat::kCsv}),
                  HasSubstr("--encoding"));
      EXPECT_EQ(Read(Utf16(text, big_endian), {.encoding = encoding}), kPets);
    }
    const std::string keys = Utf16(u"a\nb\n", big_endian);
    EXPECT_ERROR(OpenKeyList(MemorySource(keys), 3, {}), kInvalidArgument, "--encoding");
    EXPECT_EQ(OpenKeyList(MemorySource(keys), 2, {.encoding = encoding}).value()->size(), 2);
  }
}

TEST(TextFormats, ConvertsFromTheEncodingOfTheMarkOrElseTheNamedOne) {
  EXPECT_EQ(Read("caf\xe9,0.5", {.encoding = "windows-1252"}), "caf\u00e9=0.5");
  EXPECT_EQ(Read("\ufeffcaf\u00e9,0.5", {.encoding = "windows-1252"}), "caf\u00e9=0.5");
  EXPECT_EQ(Read(Utf16(u"\ufeffa,0.5", true), {.encoding = "UTF-16LE"}), "a=0.5");
  EXPECT_EQ(Read(std::string(AsText(std::span(U"\ufeffa,0.5", 6)))), "a=0.5");
  EXPECT_EQ(Read("a\0b,0.5"s, {.encoding = "UTF-8"}), "a\0b=0.5"s);
  EXPECT_THAT(Read("caf\xe9,0.5", {.encoding = "UTF-8"}), HasSubstr("not UTF-8"));
  EXPECT_THAT(Read("a,0.5", {.encoding = "runes"}), HasSubstr("'runes' is not an encoding"));
  EXPECT_THAT(Read("1 1\na \0\0\0?\n"s, {.encoding = "UTF-8"}), HasSubstr("does not apply"));
  ExpectRefused({{Utf16(u"\ufeffa,0.5", false) + "1", "at byte 12"},
                 {Utf16(u"\ufeffa\xd800,0.5", false), "at byte 4"}});
}

TEST(TextFormats, ConvertsCharactersAcrossTheEdgesOfItsBuffer) {
  std::u16string text = u"\ufeff";
  std::string rows;
  for (int i = 0; i < 50'000; ++i) {
    text += u"\u65e5\U0001f600\u672c,0.5\n";
    rows += "|\u65e5\U0001f600\u672c=0.5";
  }
  EXPECT_TRUE(Read(Utf16(text, false)) == rows.substr(1));
}

TEST(TextFormats, TellsIdsFromValues) {
  ExpectAll({"7,0.5,-1\n9,2.25,3\n", "7 0.5 -1\n9 2.25 3\n", "x,user_id,y\n0.5,7,-1\n2.25,9,3\n",
             "id,x,y\n7.0,0.5,-1\n9.0,2.25,3\n", "2 2\n7 0.5 -1\n9 2.25 3\n"},
            "7=0.5 -1|9=2.25 3");
  ExpectAll({"0.5,-1\n2.25,3\n", "# x y\n5e-1 -1e0\n2.25e0 3e0\n", "0,1\n0.5,-1.0\n2.25,3.0\n",
             "x;y\n0,5;-1\n2,25;3\n", "2 2\n0.5 -1\n2.25 3\n"},
            "0.5 -1|2.25 3");
  ExpectAll({"v0,v1\n1,2\n3,4\n"}, "1 2|3 4");
  ExpectAll({"0.5\n2\n", "weight\n0.5\n2\n"}, "0.5|2");
  ExpectAll({"5 3\n6 0.5\n"}, "5=3|6=0.5");
  EXPECT_EQ(Read("1,2\n3,4\n", {.key_column = "1"}), "1=2|3=4");
  EXPECT_EQ(Read("1,2\n3,4\n", {.key_column = "none"}), "1 2|3 4");
  EXPECT_EQ(Read("1,2\n3,4\n", {.decimal = ','}), "1.2|3.4");
  EXPECT_EQ(Read("id,x\n7.0,0.5\n", {.string_keys = true}), "7.0=0.5");
}

TEST(TextFormats, DoesNotTakeAHeaderOfNumbersForARow) {
  const std::string six = ".5,.5,.5,.5,.5,0\n";
  ExpectAll({"0,1,2,3,4,5,6\n.5," + six, "1,2,3,4,5,6,7\n.5," + six}, "0.5 0.5 0.5 0.5 0.5 0.5 0");
  ExpectAll({"0,1,2,3,4,5,6\n7," + six, "sku,0,1,2,3,4,5\n7," + six}, "7=0.5 0.5 0.5 0.5 0.5 0");
  for (const char* text :
       {"0,1,2\n7,0.5,1.5\n", "1,2,3\n0.5,1.5,2.5\n", "0,1,2\n0,0,0\n0.5,1.5,2.5\n3.5,4.5,5.5\n",
        "sku,0,1\na,0,0.5\nb,0.5,1.5\n", "word,2019,2020\na,0,0.5\nb,0.5,1.5\n"}) {
    ExpectRefused({{text, "with --header=no: "}, {text, "with --header=yes: "}});
  }
  EXPECT_EQ(Read("0,1,2\n7,0.5,1.5\n", {.header = true}), "7=0.5 1.5");
  EXPECT_EQ(Read("0,1,2\n7,0.5,1.5\n", {.header = false}), "0=1 2|7=0.5 1.5");
}

TEST(TextFormats, KeepsKeysAsTheyAre) {
  ExpectAll({"new york 0.5\n. . . 1.5\nroute 66 2.5\nb 3.5\nc 4.5\n"},
            "new york=0.5|. . .=1.5|route 66=2.5|b=3.5|c=4.5");
  ExpectAll({", 0.5 1\n\" 1.5 1\n# 2.5 1\n\"a\" 3.5 1\nnan 4 1\n'90 5 1\n"},
            ",=0.5 1|\"=1.5 1|#=2.5 1|\"a\"=3.5 1|nan=4 1|'90=5 1");
  ExpectAll(
      {"007 0.5\n1e5 1.5\n3.14 2.5\ncaf\xe9 3.5\n", "007,0.5\n1e5,1.5\n3.14,2.5\ncaf\xe9,3.5\n"},
      "007=0.5|1e5=1.5|3.14=2.5|caf\xe9=3.5");
  ExpectAll({"\" a,\"\"b\"\"\r\nc\",0.5\n'90,1.5\n\"\",2.5\n"}, " a,\"b\"\r\nc=0.5|'90=1.5|=2.5");
  ExpectAll({"a\t0.5\n\"\t1.5\nb\t2.5\n\"x\t3.5\n"}, "a=0.5|\"=1.5|b=2.5|\"x=3.5");
  ExpectAll({"item 5\t0.5\nitem 6\t1.5\n", "item 5,0.5\nitem 6,1.5\n"}, "item 5=0.5|item 6=1.5");
  ExpectAll({"# 0.5\n1.5 2.5\na 3.5\n"}, "#=0.5|1.5=2.5|a=3.5");
  ExpectAll({"2 1\na 0.5\n  1.5\n"}, "a=0.5| =1.5");
  ExpectAll({Utf16(u"\ufeff\u00e9\U0001f600,0.5\n", false)}, "\u00e9\U0001f600=0.5");
}

TEST(TextFormats, KeepsTheSeparatorsInAWordVectorsKey) {
  const std::string rows = "1234|5678|90 0.5\n4321|8765|10 1.5\n";
  for (const std::string& text : {rows, "2 1\n" + rows}) {
    for (const FileFormat ending : {FileFormat::kWord2vec, FileFormat::kGlove}) {
      EXPECT_EQ(Read(text, {.format_of_path = ending}), "1234|5678|90=0.5|4321|8765|10=1.5");
    }
  }
}

TEST(TextFormats, NamesTheLineOfAFault) {
  ExpectRefused({
      {"3 2\na 1.5 2\nb 3 4\n",
       "ends at line 3 after 2 rows, but the header on line 1 says that there are 3"},
      {"1 2\na 1.5 2\n\nb 3 4\n", "line 4 is row 2"},
      {"2 3\na 1.5 2\nb 3 4\n", "line 2 has 2 values, but the header on line 1 says 3"},
      {"2 2\na 1.5 2\nb 3\n", "line 3 has 1 value, but a row has 2"},
      {"2 2\na 1.5\nb 3 4\n", "line 2 has 1 value"},
      {"a 1 2\nb 3 4\nc 5 6 7\n", "line 3 has 3 values"},
      {"a 0.5 2\nb 0.1 0.2 0.3\nc 5 6\n", "line 2 has 3 values"},
      {"a 0.5\nb 1 2\nc 3 4\n", "line 1 has 1 value"},
      {"1 2\na 1.0 abc\n", "line 2, column 3: 'abc' is not a number"},
      {"a 0.5 x\nb 1 2\nc 3 4\n", "line 1, column 3: 'x'"},
      {"a,0.5,x\nb,1,2\n", "line 1, column 3: 'x'"},
      {"a,0.5\nb,1,2\n", "line 2 has 2 values"},
      {"word,x,y\na,0.5\nb,1,2\n", "line 2 has 2 cells, but the header on line 1 has 3"},
      {"word,x,y\na,0,5,1,25\n", "line 2 has 5 cells"},
      {"a,nan,NaN\nb,1,2\n", "line 1, column 2: 'nan' is not finite"},
      {"a,1,2\nb,,2\n", "line 2, column 2: the value is missing"},
      {"a,1,2\n,1,2\n", "line 2 has no key"},
      {"a,1,2\n#b,1\n", "line 2 has 1 value"},
      {"a,1e39\n", "too large for float32"},
      {"a,1\nb,0x10\nc,1\n", "line 2"},
      {"a,1\n\"b\nc\n", "line 2 has a quote that is never closed"},
      {"0.5,1\n1.5,2\nabc,3\n", "line 3, column 1"},
      {"a,\x1b[2J,1\nb,1,1\n", "'\\x1b[2J'"},
      {"a;1.234,5\nb;2,5\nc;3,5\n", "line 1"},
  });
}

TEST(TextFormats, DoesNotTakeASpreadsheetsErrorForARemark) {
  for (const std::string error : {"#N/A", "#DIV/0!", "#NUM!", "#NAME?", "#WERT!"}) {
    ExpectRefused({{"0.5,1.5\n" + error + ",2.5\n3.5,4.5\n", "line 2, column 1"},
                   {error + ",2.5\n0.5,1.5\n3.5,4.5\n", "line 1, column 1"},
                   {"0.5\n" + error + "\n3.5\n", "line 2, column 1"}});
  }
  ExpectAll({"0.5,1.5\n# TO DO!\n#2.5,2.5\n3.5,4.5\n"}, "0.5 1.5|3.5 4.5");
}

TEST(TextFormats, RefusesWhatCouldMeanTwoThings) {
  ExpectRefused({
      {"1,2\n3,4\n",
       "with --key-column=1: the key '1' and 1 value, 2\n  with --key-column=none: no key and 2 "
       "values, 1 2"},
      {"a\t1,234\nb\t5,678\n", "may mark decimals or thousands"},
      {"a;0,5;1,5\nb;1.234;2,5\n", "line 2, column 2"},
      {"cat,1,2\ndog,0.5,1.5\n", "with --header=yes: the key 'dog'"},
      {"a,b,0.5\nc,d,1.5\n", "--key-column"},
      {"word,count,x,y\na,9,0.5,1\nb,8,1.5,2.5\nc,7,2,0.5\n", "with --values=x-y: "},
      {"a,12,0.5,1.5\n", "with --values=3-4: the key 'a' and 2 values, 0.5 1.5"},
      {"id,bias,e0,e1\n7,0.5,1.5,2.5\n", "with --values=e0-e1: "},
      {"id,a,b\n7,\"[0.5, 1]\",\"[1.5, 2]\"\n", "with --values=b: "},
      {"id,word,x\n7,cat,0.5\n", "with --key-column=word: the key 'cat'"},
      {",title,x\n7,Heat,0.5\n3,Up,1.5\n", "with --key-column=1: the key '7'"},
      {"0,101,0.5\n1,205,1.5\n", "with --key-column=2"},
      {"0.5,1.5,101\n2.5,3.5,205\n", "with --key-column=3: the key '101'"},
      {"1.01e+02 0.5\n2.05e+02 1.5\n", "with --key-column=none: "},
      {"cat,0,1,2\ndog,0.5,1.5,2.5\n", "with --header=no: the key 'cat'"},
      {"a:1,2,3\nb:4,5,6\n", "--delimiter"},
      {"a\t3,4\nb\t5,6\n", "between two values, give --decimal=."},
      {"a,0.5\n the,1.5\n", "line 2 has the key ' the' with --trim-keys=no, or 'the' with"},
      {"a 0.5\n\"\"\"\" 1.5\n", "line 2 has the key '\"\"\"\"' with --format=glove"},
      {"101=0.5 1.5\n205=2.5 3.5\n", "'101=0.5' may be a key, or a key and a value"},
      {"id,v0,v1\n", "no row of numbers"},
      {"id,e0,e1\n\n", "meant to be empty, give --dim"},
      {"a,1.5\nb,2\nTotal,3.5\n", "line 3 is the total"},
      {"a\nb\nc\n", "no row of numbers"},
      {" \n\n", "empty"},
  });
  EXPECT_EQ(Read("cat,1,2\ndog,0.5,1.5\n", {.header = false}), "cat=1 2|dog=0.5 1.5");
  EXPECT_EQ(Read("cat,1,2\ndog,0.5,1.5\n", {.header = true}), "dog=0.5 1.5");
  EXPECT_EQ(Read("a,b,0.5\nc,d,1.5\n", {.key_column = "2"}), "b=0.5|d=1.5");
  EXPECT_EQ(Read("a\t1,234\n", {.decimal = ','}), "a=1.234");
  EXPECT_EQ(Read("a 1\nroute 66 2\n", {.dim = 1}), "a=1|route 66=2");
  EXPECT_EQ(Read("a\t3,4\nb\t5,6\n", {.decimal = '.'}), "a=3 4|b=5 6");
  EXPECT_EQ(Read("a,0.5\n the,1.5\n", {.trim_keys = false}), "a=0.5| the=1.5");
  EXPECT_EQ(Read("a,0.5\n the,1.5\n", {.trim_keys = true}), "a=0.5|the=1.5");
  EXPECT_EQ(Read("101=0.5 1.5\n", {.delimiter = '='}), "101=0.5 1.5");
  EXPECT_EQ(Read("7,0.5\n9,1.5\n8,2.5\n", {.key_column = "none"}), "7 0.5|9 1.5|8 2.5");
  EXPECT_EQ(Read("id,e0,e1\n", {.dim = 2}), "");
  EXPECT_EQ(Read("a,1.5\nb,2\ntotal,7\n"), "a=1.5|b=2|total=7");
}

TEST(TextFormats, RefusesAnAbsurdHeaderBeforeItsRows) {
  for (const char* text : {"99999999999999 300\na 1\n", "2 999999999999\na 1\n", "2 0\na\n",
                           "%%MatrixMarket matrix coordinate real general\n5 5 99999999999999\n",
                           "%%MatrixMarket matrix coordinate real general\n5 99999999999 1\n",
                           "%%MatrixMarket matrix array real general\n99999999999 9\n1\n"}) {
    EXPECT_ERROR(OpenReader(MemorySource(text), {}), kInvalidArgument, "line ");
    EXPECT_ERROR(OpenReader(MemorySource(test::Gzipped(text)), {}), kInvalidArgument, "line ");
  }
  EXPECT_THAT(Read(std::string(9 << 20, '1')), HasSubstr("line 1 is longer than 8 MiB"));
}

TEST(TextFormats, SaysWhatItSkips) {
  ASSERT_OK_AND_ASSIGN(const auto file, ReadWhole("Pets\n,word,x\n0,cat,0.5\n1,dog,1.5\n"));
  EXPECT_THAT(file.contents.notes, ElementsAre(HasSubstr("'Pets'"), HasSubstr("column 1")));
  EXPECT_THAT(file.places, ElementsAre(3, 4));
}

TEST(TextFormats, NeverSkipsARowThatHasLostItsValues) {
  ExpectRefused({{"0.5,1.5\n,\n2.5,3.5\n", "line 2 has no values"},
                 {",\n0.5,1.5\n", "line 1 has no values"},
                 {"x,y\n0.5,1.5\n,\n", "line 3 has no values"},
                 {"x\n0.5\n\"\"\n1.5\n", "line 3 has no values"},
                 {"x\n\n0.5\n", "line 2 has no values"},
                 {"cat,,\ndog,0.5,1.5\n", "line 1"},
                 {"word,x,y\ncat,,\neel,NA,NA\ndog,0.5,1.5\n", "line 2"},
                 {"word,title,x\ncat,A cat,\ndog,A dog,0.5\n", "line 2"},
                 {"a\t0.5\t\nb\t\t1.5\n", "line "},
                 {"0,nan\n1,0.5\n", "line 1"},
                 {"0,,1\n1,0.5,0.5\n", "line 1"},
                 {"0,\n1,0.5\n", "line 1"},
                 {"0.5 1.5\n \n2.5 3.5\n", "line 2 has no values"},
                 {"word,x\nroute 66,\nuser:7,0.5\n", "line 2"},
                 {"nan 0.5\n", "'nan' is not finite"},
                 {"word;x;y\na;0,5;5%\nb;1,5;7%\n", "line 2, column 3"}});
  ExpectAll({"0.5,1.5\n\n2.5,3.5\n\n"}, "0.5 1.5|2.5 3.5");
}

TEST(TextFormats, TakesNoRowForAHeadingAndNoHeaderForARow) {
  ExpectRefused({{"word,v\ncat,[]\ndog,[0.5 1.5]\n", "line 2"},
                 {"cat,[]\ndog,[0.5 1.5]\n", "line 1"},
                 {"word,x,y\ncat,OOV,OOV\neel,OOV,OOV\ndog,0.5,1.5\n", "line 2"},
                 {"a,0.5\nb,oops\nroute 66,0.5\n", "line 2"},
                 {"customer,10,20\n7,1.5,5.0\n", "with --header=yes"},
                 {"country,2019,2020\nde,1.5,5.0\n", "with --header=yes"},
                 {"id,embedding\n7,\n9,\n", "line 2"},
                 {"v0,v1\n1,2\n3\n", "line 3"},
                 {"7\t0.5,1.5\n9\t2.5,\n", "line 2"}});
  ExpectAll(
      {"id,1,2\n7,0,1\n9,1,0\n", "# id,0,1\n7,0.0,1.0\n9,1.0,0.0\n", ",2019,2020\n7,0,1\n9,1,0\n",
       "Report,,\n,0,1\n7,0,1\n9,1,0\n", "Report,,\n,,\n7,0.0,1.0\n9,1.0,0.0\n",
       "| id | x | y |\n|---|---|---|\n| 7 | 0.0 | 1.0 |\n| 9 | 1.0 | 0.0 |\n"},
      "7=0 1|9=1 0");
  EXPECT_EQ(Read("0,1\n1,0\n0,1\n", {.key_column = "none", .header = true}), "1 0|0 1");
  ExpectAll({"a\t0.5 1\n\"\t1.5 1\nb\"\t2.5 1\n"}, "a=0.5 1|\"=1.5 1|b\"=2.5 1");
  ExpectAll({"a\t0.5\n\"b\t1.5\nc\"\t2.5\n"}, "a=0.5|\"b=1.5|c\"=2.5");
  ExpectAll({"a,0.5\n\"b,1\nc\",2.5\n"}, "a=0.5|b,1\nc=2.5");
}

TEST(TextFormats, TakesNoOtherColumnForTheValuesOrTheKeys) {
  ExpectRefused(
      {{"id,place,x,y\n7,\"51.5, -0.12\",0.5,1.5\n", "with --values=x-y"},
       {"word,x,price\na,0.5,\"1,299.00\"\n", "line 2, column 3"},
       {"word,x,y\na,0.5,(1.5)\nb,1.5,2.5\n", "line 2, column 3"},
       {"word,n,v\na,0.5,\"Vec([0.1, 0.2])\"\n", "line 2, column 3"},
       {"pair,x,y\n\"(1, 2)\",0.5,1.5\n", "--key-column=pair"},
       {"paper_id,x\n0704.0001,0.5\n", "with --key-column=paper_id"},
       {"user_id,v\n1.0,[0.5 1.5]\n,[2.5 3.5]\n", "with --key-column=user_id"},
       {R"({"id":1,"score":0.5,"v":[[0.5,1.5]]})", "the field 'v' is not"},
       {"{\"v\":[0.5]}\n{\"id\":\"b\",\"v\":[1.5]}", "the first line has no field 'id'"}});
  ExpectAll({"word,n,v\na,4.5,\"c(0.5, 1.5)\"\n", "word,co2,pm10\na,0.5,1.5\n",
             "word,x,y\n a ,0.5,1.5\n"},
            "a=0.5 1.5");
  EXPECT_THAT(Read("Python 3.9,0.5,1.5\n", {.format_of_path = FileFormat::kCsv}),
              HasSubstr("with --delimiter=comma: the key 'Python 3.9'"));
}

TEST(TextFormats, ReadsOneSeparatorAfterTheKeyAndAnotherBetweenValues) {
  for (const std::string after : {",", ";", "\t", "|", ":", ": ", " "}) {
    for (const std::string between : {",", ", ", ";", "|", " "}) {
      if (after[0] == between[0] || (after == " " && between == ", ")) continue;
      ExpectAll({absl::StrFormat("cat%s0.5%s-1\ndog%s2.25%s3\n", after, between, after, between)},
                kPets);
    }
  }
  ExpectAll({"item,vector\n7,1 2\n9,3 4\n", "7\t1 2\n9\t3 4\n"}, "7=1 2|9=3 4");
  ExpectAll({"user:7\t0.5,1.5\nuser:9\t2.5,3.5\n", "user:7 0.5 1.5\nuser:9 2.5 3.5\n",
             "user:7,0.5,1.5\nuser:9,2.5,3.5\n"},
            "user:7=0.5 1.5|user:9=2.5 3.5");
}

TEST(TextFormats, ReadsAVectorInOneCell) {
  ExpectAll(
      {"cat,\"[0.5, -1]\"\ndog,\"[2.25, 3]\"\n", "cat,[0.5, -1]\ndog,[2.25, 3]\n",
       "cat [ 0.5 -1. ]\ndog [2.25\n 3.  ]\n", "word,v\ncat,\"[ 0.5\n -1. ]\"\ndog,[2.25 3. ]\n",
       "cat;(0.5, -1)\ndog;(2.25, 3)\n", "cat\t{0.5,-1}\ndog\t{2.25,3}\n",
       "cat\t[np.float32(0.5), np.float32(-1.0)]\ndog\t[np.float32(2.25), np.float32(3.0)]\n",
       "cat\tarray([ 0.5, -1. ], dtype=float32)\ndog\ttensor([[2.25, 3.]])\n",
       ",word,rating,v\n0,cat,4.5,\"['0.5', '-1']\"\n1,dog,3.5,\"['2.25', '3']\"\n"},
      kPets);
  ExpectAll({"[0.5, -1]\n[2.25, 3]\n", "v\n\"[0.5, -1]\"\n\"[2.25, 3]\"\n"}, "0.5 -1|2.25 3");
  ExpectAll({"[ 0.5\n[CLS] 1.5\n] 2.5\n[1] 3.5\n"}, "[=0.5|[CLS]=1.5|]=2.5|[1]=3.5");
  ExpectRefused({{"a,[0.5 1.5 ... 2.5]\n", "line 1, column 2: the vector was printed with '...'"},
                 {"a,[0.5 1.5]\nb,[0.5]\n", "line 2, column 2: the vector has 1 value"},
                 {"a,[0.5 1.5]\nb,[]\n", "line 2, column 2: the vector is missing"},
                 {"a,[0.5 1.5]\nb,[nan 1.5]\n", "line 2, column 2: 'nan' is not finite"},
                 {"a,[0.5 1.5]\nb,[0.5 1.5\n", "line 2 has a bracket that is never closed"}});
}

TEST(TextFormats, TakesTheColumnsThatValuesNames) {
  const auto pick = [](const char* values, const char* header = "id,n,e1,e0,x-y") {
    return Read(header + "\n7,1.5,2.5,3.5,4.5\n"s, {.values = {values}});
  };
  for (const char* values : {"e0,e1", "e*", "e1-e0", "E1:E0", "3-4", "#4, #3"}) {
    EXPECT_EQ(pick(values), "7=3.5 2.5") << values;
  }
  EXPECT_EQ(pick("x-y,n"), "7=4.5 1.5");
  EXPECT_EQ(pick("4-"), "7=3.5 4.5");
  EXPECT_EQ(pick("1-2", "id,0,1,2,3"), "7=2.5 3.5");
  EXPECT_EQ(pick("#2-#3", "id,0,1,2,3"), "7=1.5 2.5");
  EXPECT_THAT(pick("2-5", "id,0,1,2,3"), HasSubstr("no column '2-5'"));
  EXPECT_THAT(pick("z"),
              HasSubstr("no column 'z'. The columns are #1 to #5, or by name 'id', 'n'"));
  EXPECT_THAT(pick("n,2"), HasSubstr("column 'n' twice"));
  EXPECT_EQ(Read("id,b,v\n7,0.5,[1.5 2.5]\n", {.values = {"v", "b"}}), "7=1.5 2.5 0.5");
}

TEST(JsonLines, ReadsObjectsWithAVectorOrWithNumbers) {
  ExpectAll({R"({"id":"cat","embedding":[0.5,-1]})"
             "\n"
             R"({"embedding":[2.25,3e0],"id":"dog"})",
             "\ufeff\r\n"
             R"({ "text": "cat", "x": 0.5, "y": -1.0, "meta": {"a": [1]} })"
             "\r\n\r\n"
             R"({"text": "dog", "x": 2.25, "y": 3, "meta": null, "more": "words"})"
             "\r\n"},
            kPets);
  ExpectAll({R"({"v":[0.5,-1]})"
             "\n"
             R"({"v":[2.25,3]})"},
            "0.5 -1|2.25 3");
  EXPECT_EQ(ReadWhole(R"({"id":"7","v":[0.5]})").value().contents.names, RowNames::kStrings);
  // By way of a double, this would be rounded twice.
  EXPECT_EQ(ReadWhole(R"({"v":[7.038531e-26]})").value().values[0], 7.038531e-26F);
}

TEST(JsonLines, NamesTheLineOfAFault) {
  const std::string first = R"({"id":1,"v":[0.5,1.5]})"
                            "\n";
  ExpectRefused(
      {{first + R"({"id":2,"v":[0.5]})", "line 2: the field 'v' has 1 value"},
       {first + R"({"v":[0.5,1.5]})", "line 2: the field 'id' is missing"},
       {first + R"({"id":2,"v":[0.5,"x"]})", "line 2: the field 'v' is not a list of"},
       {first + R"({"id":2,"v":[NaN,1.5]})", "line 2: a value is not finite"},
       {first + R"({"id":2,"id":3,"v":[0.5,1.5]})", "line 2 has the field 'id' twice"},
       {first + R"({"id":2,"v":[0.5,)", "line 2: its object does not end"},
       {first + "[1]", "line 2: it is not a JSON object"},
       {first + "7", "line 2: it is not a JSON object"},
       {"{\"x\":0.5}\n{\"x\":0.5,\"y\":1.5}", "line 2: the first line has no field 'y'"},
       {R"({"id":1,"a":[0.5],"b":[1.5]})", "with --values=b: the key '1' and 1 value, 1.5"},
       {R"([{"id":1,"v":[0.5]}])", "line 1: it is not a JSON object"}});
}

TEST(TextFormats, CountsLinesAcrossTheEdgesOfItsBuffer) {
  for (size_t padding = 0; padding < 8; ++padding) {
    std::string text = std::string(padding, 'x');
    for (int i = 0; i < 1000; ++i) text += "ab 1\r\n";
    EXPECT_THAT(Read(text + "c d\r\n"), HasSubstr("line 1001,"));
  }
}

TEST(TextFormats, TakesAValueBelowFloat32ForZero) {
  EXPECT_EQ(Read("a 1e-60 -1e-400\n"), "a=0 -0");
}

TEST(KeyList, TakesEachLineAsItStandsUnlessItHasColumns) {
  const auto join = [](std::string_view keys,
                       const char* column = "") -> absl::StatusOr<test::WholeFile> {
    RB_ASSIGN_OR_RETURN(Reader reader, OpenReader(MemorySource("0.5\n1.5\n2.5\n"), {}));
    RB_ASSIGN_OR_RETURN(auto list, OpenKeyList(MemorySource(keys), 3, {.key_column = column}));
    RB_ASSIGN_OR_RETURN(auto rows, WithKeys(std::move(reader.rows), std::move(list)));
    return ReadWhole(*rows, 2);
  };
  ASSERT_OK_AND_ASSIGN(const auto file, join("\xef\xbb\xbf\"\r\n# a \n\n \n\n"));
  EXPECT_THAT(file.keys, ElementsAre("\"", "# a ", " "));
  EXPECT_THAT(file.values, ElementsAre(0.5, 1.5, 2.5));
  for (const char* keys :
       {"word\tcount\na\t5\nb c\t4\n\"\t2\n", "n\tid\n5\ta\n4\tb c\n2\t\"\"\"\"\n",
        "title,count\na,5\n\"b c\",4\n\"\"\"\",2\n", "word\na\nb c\n\"\n",
        "\"word\"\t\"n\"\n\"a\"\t5\n\"b c\"\t4\n\"\"\"\"\t2\n"}) {
    ASSERT_OK_AND_ASSIGN(const auto listed, join(keys));
    EXPECT_THAT(listed.keys, ElementsAre("a", "b c", "\"")) << keys;
  }
  EXPECT_THAT(join("item 1\nitem 2\nitem 3\n").value().keys, testing::Contains("item 2"));
  for (const char* keys : {"a\t5\nb\t4\nc\t2\n", "a 5\nb 4\nc 2\n"}) {
    EXPECT_ERROR(join(keys), kInvalidArgument, "--key-column=1: the key 'a'", "--key-column=none");
    EXPECT_THAT(join(keys, "1").value().keys, ElementsAre("a", "b", "c"));
    EXPECT_EQ(join(keys, "none").value().keys[0], std::string(keys, 3));
  }
  EXPECT_ERROR(join("word\tcount\na\t5\nb\t4\n"), kInvalidArgument, "3 rows", "2 keys");
  EXPECT_ERROR(join("title\tlabel\na\t0\nb\t1\nc\t2\n"), kInvalidArgument, "the key 'a'");
  EXPECT_ERROR(join("x\ty\na\tb\nc\td\ne\tf\n"), kInvalidArgument, "--key-column=2: the key 'b'");
  EXPECT_ERROR(join("a\nb\n"), kInvalidArgument, "3 rows", "2 keys");
}

TEST(MatrixMarket, FillsInTheOtherHalf) {
  const std::string banner = "%%MatrixMarket matrix ";
  ExpectAll({banner + "coordinate real symmetric\n%\n2 2 2\n1 1 0.5\n2 1 -3\n",
             "\xef\xbb\xbf"
             "A title\r\n%%matrixmarket MATRIX Coordinate Real Symmetric\r\n\r\n"
             "2\t2\t2\r\n 1 1 0,5\r\n% more\r\n2 1 -3"},
            "0,0=0.5|1,0=-3|0,1=-3");
  ExpectAll({banner + "coordinate integer skew-symmetric\n2 2 1\n2 1 3\n"}, "1,0=3|0,1=-3");
  ExpectAll({banner + "coordinate pattern general\n2 3 1\n2 3\n"}, "1,2=1");
  ExpectAll({banner + "array real general\n2 2\n1\n2\n3\n4\n"}, "1 3|2 4");
  ExpectAll({banner + "array real symmetric\n2 2\n1\n2\n3\n"}, "1 2|2 3");
  ExpectAll({banner + "array real skew-symmetric\n3 3\n1\n2\n3\n"}, "0 -1 -2|1 0 -3|2 3 0");
}

TEST(MatrixMarket, NamesTheLineOfAFault) {
  const std::string general = "%%MatrixMarket matrix coordinate real general\n";
  ExpectRefused({{general + "2 2 1\n0 1 5\n", "line 3: '0' is not a row from 1 to 2"},
                 {general + "2 2 1\n1 3 5\n", "line 3: '3' is not a column"},
                 {general + "2 2 1\n1 1\n", "line 3 has 2 fields"},
                 {general + "2 2 2\n1 1 5\n", "after 1 of the 2 entries that line 2 promises"},
                 {general + "2 2 1\n1 1 5\n1 2 5\n", "line 4 is beyond"},
                 {general + "2 2\n", "line 2 should have"},
                 {general + "2 2 1\n1 1 inf\n", "line 3: 'inf' is not finite"},
                 {"%%MatrixMarket matrix coordinate complex general\n", "'complex'"},
                 {"%%MatrixMarket matrix array real general\n2 2\n1 2\n3 4\n", "line 3"}});
  EXPECT_THAT(Read("2 2 1\n1 1 0.5\n", {.format_of_path = FileFormat::kMatrixMarket}),
              HasSubstr("begins with %%MatrixMarket"));
}

TEST(TextFormats, NamesAFileOfAnotherKind) {
  ExpectRefused({{"\xfd"
                  "7zXZ\0\0"s,
                  "xz"},
                 {"\x80\x04\x95", "pickle"},
                 {"version https://git-lfs.github.com/spec/v1\nsize 5\n", "Git LFS"},
                 {"<!DOCTYPE html>\n", "web page"},
                 {"", "empty"}});
}

}  // namespace
}  // namespace rowbank::formats
