#include "client/formats/word2vec_binary.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "client/formats/numbers.h"
#include "client/formats/word2vec_text.h"
#include "client/io/lines.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

constexpr size_t kMaxHeaderBytes = 64;
constexpr size_t kSniffedBytes = size_t{16} << 10;
constexpr size_t kTrialRows = 16;

struct BinaryHeader {
  uint64_t rows = 0;
  uint64_t dim = 0;
  size_t size = 0;
};

std::optional<BinaryHeader> ParseHeader(std::string_view start) {
  const size_t end = start.substr(0, kMaxHeaderBytes).find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  std::string_view line = start.substr(0, end);
  if (line.ends_with('\r')) line.remove_suffix(1);
  line = Trimmed(line);
  const size_t blank = std::min(line.find(' '), line.size());
  const std::optional<uint64_t> rows = ParseCount(line.substr(0, blank));
  const std::optional<uint64_t> dim = ParseCount(Trimmed(line.substr(blank)));
  if (!rows || !dim) return std::nullopt;
  return BinaryHeader{*rows, *dim, end + 1};
}

bool IsControl(char c) {
  return static_cast<uint8_t>(c) < ' ' && c != '\t' && c != '\n' && c != '\r';
}

// Whether numbers, with the blanks between them, make up much of it, or end most of its lines.
bool HasNumbers(std::string_view body) {
  size_t number_bytes = 0;
  size_t lines = 0;
  size_t whole_lines = 0;
  bool after_number = false;
  for (size_t at = 0, words = 0; at <= body.size();) {
    const size_t end = std::min(body.find_first_of(" \t\r\n", at), body.size());
    if (end > at) {
      after_number = words++ > 0 && SpellingOf(body.substr(at, end - at)) >= Spelling::kInteger;
      if (after_number) number_bytes += end - at + 1;
    }
    if (words > 0 && (end == body.size() || !IsBlank(body[end]))) {
      ++lines;
      if (after_number) ++whole_lines;
      words = 0;
    }
    at = end + 1;
  }
  return 2 * number_bytes > body.size() || 2 * whole_lines > lines;
}

class BinaryReader : public RowReader {
 public:
  BinaryReader(std::shared_ptr<Source> source, const BinaryHeader& header, size_t value_bytes,
               bool suspicious)
      : cursor_(std::move(source), header.size),
        value_bytes_(value_bytes),
        suspicious_(suspicious) {
    contents_ = {.format = FileFormat::kWord2vecBinary,
                 .dim = static_cast<int>(header.dim),
                 .rows = header.rows,
                 .names = RowNames::kText};
    if (value_bytes == sizeof(double)) contents_.notes = {"float64 values were rounded to float32"};
  }

  absl::Status Read(size_t max_rows, Rows& rows) override {
    while (!rows.IsFull(max_rows) && count_ < *contents_.rows) RB_RETURN_IF_ERROR(AddRow(rows));
    return count_ == *contents_.rows ? End() : absl::OkStatus();
  }

 private:
  // Returns whether there was one.
  absl::StatusOr<bool> SkipNewline() {
    RB_RETURN_IF_ERROR(cursor_.Need(2).status());
    const std::string_view ahead = cursor_.ahead();
    const size_t size = ahead.starts_with("\r\n") ? 2 : ahead.starts_with('\n') ? 1 : 0;
    cursor_.Skip(size);
    return size > 0;
  }

  absl::Status End() {
    for (bool skipped = true; skipped;) {
      RB_ASSIGN_OR_RETURN(skipped, SkipNewline());
    }
    if (cursor_.ahead().empty()) return absl::OkStatus();
    return Fault("the file goes on at byte %d, after the %s that its header promises",
                 cursor_.offset(), Counted(count_, "row"));
  }

  // If a key has a space, the rest of it is taken for values, and the last bytes of those for the
  // start of the next key. Every count still adds up.
  bool IsShifted(std::string_view key) const {
    if (std::ranges::any_of(key, IsControl)) return true;
    if (spilled_ == 0 || key.size() <= spilled_) return false;
    const int top = key[spilled_ - 1] & 0x7f;  // That of a value near 1.
    return top >= 0x38 && top <= 0x42 && IsUtf8(key.substr(spilled_)) &&
           (spilled_ > sizeof(float) || !IsUtf8(key));
  }

  // How many bytes at the start of the values are a word and a space, or 0.
  static size_t SpilledWord(std::string_view values) {
    const auto in_word = [](char c) {
      return IsDigit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
    };
    const size_t size = std::ranges::find_if_not(values, in_word) - values.begin();
    return size > 0 && size < values.size() && values[size] == ' ' ? size + 1 : 0;
  }

  absl::Status AddRow(Rows& rows) {
    const int64_t row = count_ + 1;
    const size_t size = contents_.dim * value_bytes_;
    RB_ASSIGN_OR_RETURN(const bool newline, SkipNewline());
    if (row == 2) newlines_ = newline;
    RB_RETURN_IF_ERROR(cursor_.Need(kMaxKeyBytes + 1 + size).status());
    const std::string_view ahead = cursor_.ahead();
    const size_t space = ahead.substr(0, kMaxKeyBytes + 1).find(' ');
    if (space == std::string_view::npos && ahead.size() > kMaxKeyBytes) {
      return Fault("row %d: its key is longer than %d bytes, or the file is damaged", row,
                   kMaxKeyBytes);
    }
    if (space == std::string_view::npos || ahead.size() - space - 1 < size) {
      return Fault("the file ends %s row %d, but its header promises %d",
                   ahead.empty() ? "before" : "within", row, *contents_.rows);
    }
    const std::string_view key = ahead.substr(0, space);
    const bool shifted = newlines_ ? !newline : row > 1 && suspicious_ && IsShifted(key);
    if (shifted || key.empty() || key.find('\n') != std::string_view::npos) {
      return Fault(
          "row %d: its key would be %s, so the row before it is damaged, or has a key with a "
          "space, which this format cannot hold",
          row, Quoted(key));
    }
    const std::string_view values = ahead.substr(space + 1, size);
    spilled_ = SpilledWord(values);
    rows.keys.Add(key);
    rows.values.resize(rows.values.size() + contents_.dim);
    Convert(values, std::span(rows.values).last(contents_.dim));
    rows.places.push_back(++count_);
    cursor_.Skip(space + 1 + size);
    return absl::OkStatus();
  }

  void Convert(std::string_view bytes, std::span<float> out) const {
    if (value_bytes_ == sizeof(float)) {
      bytes.copy(AsChars(out).data(), bytes.size());
      return;
    }
    for (size_t i = 0; i < out.size(); ++i) {
      double value = 0;
      std::memcpy(&value, &bytes[i * sizeof(value)], sizeof(value));
      out[i] = static_cast<float>(value);
    }
  }

  Cursor cursor_;
  const size_t value_bytes_;
  const bool suspicious_;  // Whether it refuses keys that look like damage.
  int64_t count_ = 0;
  bool newlines_ = false;
  size_t spilled_ = 0;  // SpilledWord of the last row.
};

// How wrong the first keys look. Those of an older encoding are not UTF-8 either.
size_t CountImplausibleKeys(BinaryReader reader) {
  Rows rows;
  if (!reader.Read(kTrialRows, rows).ok()) return SIZE_MAX;
  size_t count = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::string_view key = rows.keys[i];
    count += (IsUtf8(key) ? 0 : 1) + std::ranges::count_if(key, IsControl);
  }
  return count;
}

}  // namespace

absl::StatusOr<bool> IsWord2vecBinary(Source& source, const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const std::string start, source.Peek(0, kSniffedBytes));
  const std::optional<BinaryHeader> header = ParseHeader(start);
  if (!header) return false;
  const std::string_view body = std::string_view(start).substr(header->size);
  if (Trimmed(body).empty()) return options.format_of_path == FileFormat::kWord2vecBinary;
  if (HasNumbers(body)) return false;
  // Text with a mistake in it must not be read as bytes. A few bytes may be plain by chance.
  const bool plain = IsUtf8(body) && std::ranges::none_of(body, IsControl);
  return !plain || options.format_of_path == FileFormat::kWord2vecBinary;
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenWord2vecBinary(const std::shared_ptr<Source>& source,
                                                              const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, kMaxHeaderBytes));
  const std::optional<BinaryHeader> header = ParseHeader(start);
  if (!header) return Fault("a word2vec file begins with its numbers of rows and of values");
  RB_RETURN_IF_ERROR(
      AtLine(1, CheckDeclaredShape(header->rows, header->dim, sizeof(float), *source)));
  // Read at the wrong width, values turn up in keys, and the rows do not end with the file.
  const auto reader = [&](size_t value_bytes) {
    return BinaryReader(source, *header, value_bytes, /*suspicious=*/!options.format);
  };
  const bool wide =
      CheckDeclaredShape(header->rows, header->dim, sizeof(double), *source).ok() &&
      CountImplausibleKeys(reader(sizeof(double))) < CountImplausibleKeys(reader(sizeof(float)));
  return std::make_unique<BinaryReader>(reader(wide ? sizeof(double) : sizeof(float)));
}

absl::Status WriteWord2vecBinaryRows(const WriteOptions& options, const RowBatch& rows,
                                     Sink& sink) {
  const size_t dim = options.dim;
  std::string bytes;
  for (size_t i = 0; i < rows.ids.size(); ++i) {
    RB_RETURN_IF_ERROR(AppendWord(rows, i, bytes));
    bytes.append(AsText(rows.values.subspan(i * dim, dim))) += '\n';
    RB_RETURN_IF_ERROR(sink.WriteIfFull(bytes));
  }
  return sink.Write(bytes);
}

}  // namespace rowbank::formats
