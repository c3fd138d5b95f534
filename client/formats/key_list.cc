#include "client/formats/key_list.h"

#include <utility>

#include "client/formats/key_list_layout.h"
#include "client/formats/numbers.h"
#include "client/formats/records.h"
#include "client/io/gzip.h"
#include "client/io/lines.h"
#include "client/io/unicode.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

absl::StatusOr<bool> NextKey(Lines& lines) {
  while (true) {
    RB_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more || !lines.text().empty()) return more;
  }
}

class KeyList : public KeyReader {
 public:
  KeyList(Lines lines, ListLayout layout, int64_t size, int64_t blank_line)
      : lines_(std::move(lines)), layout_(layout), size_(size), blank_line_(blank_line) {}

  RowNames names() const override { return RowNames::kText; }
  int64_t size() const override { return size_; }
  std::string Describe() const override {
    std::string text = "the list of keys";
    if (layout_.delimiter != 0) text = absl::StrFormat("column %d of %s", layout_.column + 1, text);
    if (layout_.header) text += ", below its header,";
    if (blank_line_ == 0) return text;
    return absl::StrFormat("%s, in which the blanks on line %d count as one,", text, blank_line_);
  }
  const char* place() const override { return "line"; }

  absl::Status Next(Rows& rows) override {
    RB_ASSIGN_OR_RETURN(const bool more, NextKey(lines_));
    if (!more) return Fault("the list of keys changed while it was read");
    const std::vector<std::string> cells =
        ListCells(lines_.text(), layout_.delimiter, layout_.quoted);
    if (width_ == 0) width_ = cells.size();
    if (cells.size() != width_ || cells[layout_.column].empty()) {
      return Fault("line %d of the list of keys has no key, or not %s", lines_.number(),
                   Counted(width_, "cell"));
    }
    rows.keys.Add(cells[layout_.column]);
    rows.places.push_back(lines_.number());
    return absl::OkStatus();
  }

 private:
  Lines lines_;
  const ListLayout layout_;
  const int64_t size_;
  const int64_t blank_line_;  // The first with nothing but blanks, or 0.
  size_t width_ = 0;
};

class KeyedReader : public RowReader {
 public:
  KeyedReader(std::unique_ptr<RowReader> values, std::unique_ptr<KeyReader> keys)
      : values_(std::move(values)), keys_(std::move(keys)) {
    contents_ = values_->contents();
    contents_.names = keys_->names();
    contents_.place = keys_->place();
    contents_.key_source = keys_->Describe();
    if (contents_.key_source.ends_with(',')) contents_.key_source.pop_back();
  }

  absl::Status Read(size_t max_rows, Rows& rows) override {
    for (; done_ < keys_->size() && !rows.IsFull(max_rows); ++done_) {
      RB_RETURN_IF_ERROR(keys_->Next(rows));
    }
    // Without keys it reads once all the same, for the checks at the end of the file.
    size_t count = 0;
    do {
      some_.clear();
      RB_RETURN_IF_ERROR(values_->Read(std::max<size_t>(rows.size() - count, 1), some_));
      count += some_.size();
      rows.values.insert(rows.values.end(), some_.values.begin(), some_.values.end());
    } while (count < rows.size() && some_.size() > 0);
    contents_.notes = values_->contents().notes;
    return count == rows.size() ? absl::OkStatus() : Fault("the file changed while it was read");
  }

 private:
  const std::unique_ptr<RowReader> values_;
  const std::unique_ptr<KeyReader> keys_;
  int64_t done_ = 0;
  Rows some_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyList(std::shared_ptr<Source> source, int64_t rows,
                                                       const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(source, WithoutGzip(std::move(source)));
  RB_ASSIGN_OR_RETURN(Lines start, Lines::Open(std::move(source), options.encoding));
  std::vector<std::string> sample;
  int64_t size = 0;
  int64_t blank_line = 0;
  size_t bytes = 0;
  for (Lines lines = start;; ++size) {
    RB_ASSIGN_OR_RETURN(const bool more, NextKey(lines));
    if (!more) break;
    RB_RETURN_IF_ERROR(lines.CheckNoNul());
    if (blank_line == 0 && Trimmed(lines.text()).empty()) blank_line = lines.number();
    if (!IsFullSample(sample.size(), bytes)) bytes += sample.emplace_back(lines.text()).size();
  }
  RB_ASSIGN_OR_RETURN(const ListLayout layout,
                      FindListLayout(sample, size - 1 == rows, options.key_column));
  if (layout.header) RB_RETURN_IF_ERROR(NextKey(start).status());
  return std::make_unique<KeyList>(start, layout, size - (layout.header ? 1 : 0), blank_line);
}

absl::StatusOr<std::unique_ptr<RowReader>> WithKeys(std::unique_ptr<RowReader> rows,
                                                    std::unique_ptr<KeyReader> keys) {
  if (rows->contents().rows != keys->size()) {
    return Fault("there are %s, but %s has %s", Counted(*rows->contents().rows, "row"),
                 keys->Describe(), Counted(keys->size(), "key"));
  }
  return std::make_unique<KeyedReader>(std::move(rows), std::move(keys));
}

std::string KeyText(const RowBatch& rows, size_t i) {
  return rows.keys != nullptr ? std::string((*rows.keys)[i]) : std::to_string(rows.ids[i]);
}

absl::Status CheckUtf8Key(std::string_view key, FileFormat format) {
  if (IsUtf8(key)) return absl::OkStatus();
  return Fault(
      "the format %s cannot hold the key %s, which is not UTF-8: safetensors and CSV take any key",
      NameOf(format), Quoted(key));
}

absl::Status AppendKeyLine(std::string_view key, std::string& text) {
  if (key.empty() || key.find_first_of(std::string_view("\r\n\0", 3)) != std::string_view::npos ||
      !MarkedEncoding(key).empty()) {
    return Fault("the key %s cannot stand on a line of a list: safetensors and CSV take any key",
                 Quoted(key));
  }
  text.append(key) += '\n';
  return absl::OkStatus();
}

}  // namespace rowbank::formats
