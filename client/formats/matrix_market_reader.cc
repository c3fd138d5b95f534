#include <algorithm>
#include <utility>

#include "client/formats/array.h"
#include "client/formats/matrix_market.h"
#include "client/formats/numbers.h"
#include "client/formats/records.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

constexpr int kMaxLinesAboveBanner = 20;
constexpr size_t kEntriesAtOnce = 65'536;

// Whether it has got to the banner.
absl::StatusOr<bool> FindBanner(Lines& lines) {
  while (lines.number() <= kMaxLinesAboveBanner) {
    RB_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    if (lines.number() == 1) RB_RETURN_IF_ERROR(lines.CheckNoNul());
    const std::string start = Lowered(Trimmed(lines.text()).substr(0, 16));
    if (start.starts_with("%%matrixmarket") || start.starts_with("%matrixmarket")) return true;
  }
  return false;
}

struct MatrixHeader {
  bool sparse = false;
  bool pattern = false;
  float mirror = 0;  // What a value is multiplied by on the other side of the diagonal, if any.
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t count = 0;  // Of the entries or values in the file.
  int64_t line = 0;    // That of the sizes.
};

absl::StatusOr<MatrixHeader> ParseBanner(std::string_view banner) {
  const std::string lower = Lowered(banner);
  std::vector<Cell> words;
  SplitLine(lower, kBlanks, words);
  if (words.size() < 4 || words[1].text != "matrix") {
    return Fault("%s is not the banner of a matrix", Quoted(banner));
  }
  const std::string_view form = words[2].text;
  const std::string_view field = words[3].text;
  const std::string_view symmetry = words.size() > 4 ? words[4].text : "general";
  MatrixHeader header = {.sparse = form == "coordinate", .pattern = field == "pattern"};
  if (!header.sparse && form != "array")
    return Fault("%s is neither coordinate nor array", Quoted(form));
  if (field != "real" && field != "double" && !field.ends_with("integer") &&
      !(header.pattern && header.sparse)) {
    return Fault("the matrix is %s, and only real and integer values and patterns can be read",
                 Quoted(field));
  }
  if (symmetry == "symmetric" || symmetry == "hermitian") header.mirror = 1;
  if (symmetry == "skew-symmetric") header.mirror = -1;
  if (header.mirror == 0 && symmetry != "general")
    return Fault("%s is not a symmetry", Quoted(symmetry));
  return header;
}

// The lines that are not comments.
class MatrixBody {
 public:
  explicit MatrixBody(Lines lines) : records_(std::move(lines), kBlanks, Quoting::kNone) {}

  const std::vector<Cell>& cells() const { return records_.cells(); }
  int64_t line() const { return records_.line(); }

  absl::StatusOr<bool> Next() {
    while (true) {
      RB_ASSIGN_OR_RETURN(const bool more, records_.Next());
      if (!more || !(cells()[0].text.starts_with('%') || records_.text() == "```")) return more;
    }
  }

  absl::Status ReadSizes(MatrixHeader& header) {
    RB_ASSIGN_OR_RETURN(const bool more, Next());
    if (!more) return Fault("the file ends before the line with the matrix's size");
    header.line = line();
    uint64_t* const sizes[] = {&header.rows, &header.columns, &header.count};
    bool valid = cells().size() == (header.sparse ? 3 : 2);
    for (size_t i = 0; valid && i < cells().size(); ++i) {
      *sizes[i] = ParseCount(cells()[i].text).value_or(UINT64_MAX);
      valid = *sizes[i] <= INT64_MAX;
    }
    if (!valid) {
      return Fault("line %d should have the numbers of %s, but is %s", line(),
                   header.sparse ? "rows, columns and entries" : "rows and columns",
                   Quoted(records_.text()));
    }
    if (header.mirror == 0 || header.rows == header.columns) return absl::OkStatus();
    return Fault("line %d: a symmetric matrix cannot be %d x %d", line(), header.rows,
                 header.columns);
  }

  // The first value with a point or a comma tells which the file uses.
  absl::StatusOr<float> Value(std::string_view text, std::optional<char> decimal) {
    if (!decimal_) decimal_ = decimal;
    if (const size_t mark = text.find_first_of(".,"); !decimal_ && mark != std::string_view::npos) {
      decimal_ = MayGroupThousands(text, ',') ? '.' : text[mark];
    }
    float value = 0;
    if (ParseValue(text, decimal_.value_or('.'), value)) return value;
    return AtLine(line(), ValueError(text, decimal_.value_or('.')));
  }

 private:
  Records records_;
  std::optional<char> decimal_;
};

absl::Status WrongCount(const MatrixHeader& header, const MatrixBody& body, uint64_t found) {
  const char* const noun = header.sparse ? "entries" : "values";
  if (found > header.count) {
    return Fault("line %d is beyond the %d %s that line %d promises", body.line(), header.count,
                 noun, header.line);
  }
  return Fault("the file ends at line %d after %d of the %d %s that line %d promises", body.line(),
               found, header.count, noun, header.line);
}

class CoordinateReader : public EntryReader {
 public:
  CoordinateReader(MatrixBody body, const MatrixHeader& header, std::optional<char> decimal)
      : body_(std::move(body)), header_(header), decimal_(decimal) {
    contents_ = {.format = FileFormat::kMatrixMarket,
                 .dim = static_cast<int>(header.columns),
                 .rows = header.rows,
                 .place = "line"};
    if (header.pattern) contents_.notes = {"the file is a pattern, so every entry is 1"};
  }

  absl::Status Read(std::vector<Entry>& entries) override {
    while (entries.size() < kEntriesAtOnce) {
      RB_ASSIGN_OR_RETURN(const bool more, body_.Next());
      if (!more && count_ == header_.count) break;
      if (!more || ++count_ > header_.count) return WrongCount(header_, body_, count_);
      RB_RETURN_IF_ERROR(Add(entries));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<int64_t> Index(size_t cell, const char* what, uint64_t size) const {
    const std::string_view text = body_.cells()[cell].text;
    const int64_t index = ParseId(text).value_or(0);
    if (index >= 1 && index <= size) return index - 1;
    return Fault("line %d: %s is not a %s from 1 to %d", body_.line(), Quoted(text), what, size);
  }

  absl::Status Add(std::vector<Entry>& entries) {
    const int64_t line = body_.line();
    if (body_.cells().size() != (header_.pattern ? 2 : 3)) {
      return Fault(
          "line %d has %s, but the banner declares that an entry has a row, a column and %s", line,
          Counted(body_.cells().size(), "field"), header_.pattern ? "no value" : "a value");
    }
    RB_ASSIGN_OR_RETURN(const int64_t row, Index(0, "row", header_.rows));
    RB_ASSIGN_OR_RETURN(const int64_t column, Index(1, "column", header_.columns));
    RB_ASSIGN_OR_RETURN(const float value, header_.pattern
                                               ? absl::StatusOr<float>(1)
                                               : body_.Value(body_.cells()[2].text, decimal_));
    if (header_.mirror < 0 && row == column && value != 0) {
      return Fault("line %d: a skew-symmetric matrix has only zeros on its diagonal", line);
    }
    entries.push_back({row, static_cast<int32_t>(column), value, line});
    if (header_.mirror != 0 && row != column) {
      entries.push_back({column, static_cast<int32_t>(row), header_.mirror * value, line});
    }
    return absl::OkStatus();
  }

  MatrixBody body_;
  const MatrixHeader header_;
  const std::optional<char> decimal_;
  uint64_t count_ = 0;
};

absl::StatusOr<Reader> OpenCoordinates(MatrixBody body, const MatrixHeader& header,
                                       const Source& source, const ReadOptions& options) {
  RB_RETURN_IF_ERROR(AtLine(header.line, CheckSparseShape(header.rows, header.columns)));
  if (header.count > source.max_size()) {
    return Fault("line %d promises %d entries, which the file is too small for: is it cut short?",
                 header.line, header.count);
  }
  return Reader{.entries =
                    std::make_unique<CoordinateReader>(std::move(body), header, options.decimal)};
}

// The values come column by column, so all of them are read before any row is whole.
absl::StatusOr<Reader> OpenDense(MatrixBody body, MatrixHeader header, const Source& source,
                                 const ReadOptions& options) {
  RB_RETURN_IF_ERROR(
      AtLine(header.line, CheckDeclaredShape(header.rows, header.columns, 1, source)));
  const uint64_t rows = header.rows;
  header.count = header.mirror == 0 ? rows * header.columns
                                    : rows * (header.mirror > 0 ? rows + 1 : rows - 1) / 2;
  const auto spill = std::make_shared<SpillFile>(options.scratch);
  uint64_t count = 0;
  for (uint64_t at = 0; at < rows * header.columns; ++at) {
    const uint64_t row = at % rows;
    const uint64_t column = at / rows;
    float value = 0;
    const std::span<char> bytes = AsChars(std::span(&value, 1));
    if (header.mirror != 0 && row < column) {
      RB_RETURN_IF_ERROR(spill->ReadExactly((row * rows + column) * sizeof(float), bytes));
      value *= header.mirror;
    } else if (header.mirror >= 0 || row != column) {
      RB_ASSIGN_OR_RETURN(const bool more, body.Next());
      if (!more) return WrongCount(header, body, count);
      if (body.cells().size() != 1) {
        return Fault("line %d has %d values, but an array has one on each line, column by column",
                     body.line(), body.cells().size());
      }
      RB_ASSIGN_OR_RETURN(value, body.Value(body.cells()[0].text, options.decimal));
      ++count;
    }
    RB_RETURN_IF_ERROR(spill->Write(AsText(bytes)));
  }
  RB_ASSIGN_OR_RETURN(const bool more, body.Next());
  if (more) return WrongCount(header, body, count + 1);
  const Array array = {.element = {Element::Kind::kFloat, sizeof(float)},
                       .shape = {rows, header.columns},
                       .column_major = true,
                       .source = spill};
  RB_ASSIGN_OR_RETURN(auto reader, OpenArray(array, FileFormat::kMatrixMarket, options.scratch));
  return Reader{.rows = std::move(reader)};
}

}  // namespace

absl::StatusOr<bool> IsMatrixMarket(const std::shared_ptr<Source>& source,
                                    const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(Lines lines, Lines::Open(source, options.encoding));
  return FindBanner(lines);
}

absl::StatusOr<Reader> OpenMatrixMarket(const std::shared_ptr<Source>& source,
                                        const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(Lines lines, Lines::Open(source, options.encoding));
  RB_ASSIGN_OR_RETURN(const bool found, FindBanner(lines));
  if (!found) return Fault("line 1: a Matrix Market file begins with %%%%MatrixMarket");
  absl::StatusOr<MatrixHeader> header = ParseBanner(lines.text());
  RB_RETURN_IF_ERROR(AtLine(lines.number(), header.status()));
  MatrixBody body(std::move(lines));
  RB_RETURN_IF_ERROR(body.ReadSizes(*header));
  return header->sparse ? OpenCoordinates(std::move(body), *header, *source, options)
                        : OpenDense(std::move(body), *header, *source, options);
}

}  // namespace rowbank::formats
