#include "client/formats/key_list.h"

#include <utility>

#include "client/formats/numbers.h"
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
  KeyList(Lines lines, int64_t size, int64_t blank_line)
      : lines_(std::move(lines)), size_(size), blank_line_(blank_line) {}

  RowNames names() const override { return RowNames::kText; }
  int64_t size() const override { return size_; }
  std::string Describe() const override {
    if (blank_line_ == 0) return "the list of keys";
    return absl::StrFormat("the list of keys, in which the blanks on line %d count as one,",
                           blank_line_);
  }
  const char* place() const override { return "line"; }

  absl::Status Next(Rows& rows) override {
    RB_ASSIGN_OR_RETURN(const bool more, NextKey(lines_));
    if (!more) return Fault("the list of keys changed while it was read");
    rows.keys.Add(lines_.text());
    rows.places.push_back(lines_.number());
    // Many vocabularies have a count or a score beside each key.
    if (note_.empty() && lines_.text().find_first_of(" \t") != std::string_view::npos) {
      note_ = absl::StrFormat(
          "line %d of the list of keys is the first with a blank, which is part of its key: %s",
          lines_.number(), Quoted(lines_.text()));
    }
    return absl::OkStatus();
  }
  std::string note() const override { return note_; }

 private:
  Lines lines_;
  const int64_t size_;
  const int64_t blank_line_;  // The first with nothing but blanks, or 0.
  std::string note_;
};

class KeyedReader : public RowReader {
 public:
  KeyedReader(std::unique_ptr<RowReader> values, std::unique_ptr<KeyReader> keys)
      : values_(std::move(values)), keys_(std::move(keys)) {
    contents_ = values_->contents();
    contents_.names = keys_->names();
    contents_.place = keys_->place();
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
    if (std::string note = keys_->note(); !note.empty()) contents_.notes.push_back(std::move(note));
    return count == rows.size() ? absl::OkStatus() : Fault("the file changed while it was read");
  }

 private:
  const std::unique_ptr<RowReader> values_;
  const std::unique_ptr<KeyReader> keys_;
  int64_t done_ = 0;
  Rows some_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyList(std::shared_ptr<Source> source,
                                                       std::string_view encoding) {
  RB_ASSIGN_OR_RETURN(source, WithoutGzip(std::move(source)));
  RB_ASSIGN_OR_RETURN(const Lines start, Lines::Open(std::move(source), encoding));
  Lines lines = start;
  for (int64_t size = 0, blank_line = 0;; ++size) {
    RB_ASSIGN_OR_RETURN(const bool more, NextKey(lines));
    if (!more) return std::make_unique<KeyList>(start, size, blank_line);
    RB_RETURN_IF_ERROR(lines.CheckNoNul());
    if (blank_line == 0 && Trimmed(lines.text()).empty()) blank_line = lines.number();
  }
}

absl::StatusOr<std::unique_ptr<RowReader>> WithKeys(std::unique_ptr<RowReader> rows,
                                                    std::unique_ptr<KeyReader> keys) {
  if (rows->contents().names != RowNames::kPositions) {
    return Fault("the rows have keys of their own, so --keys-file does not apply");
  }
  if (rows->contents().rows != keys->size()) {
    return Fault("there are %s, but %s has %s", Counted(*rows->contents().rows, "row"),
                 keys->Describe(), Counted(keys->size(), "key"));
  }
  return std::make_unique<KeyedReader>(std::move(rows), std::move(keys));
}

std::string KeyText(const RowBatch& rows, size_t i) {
  return rows.keys != nullptr ? std::string((*rows.keys)[i]) : std::to_string(rows.ids[i]);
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
