#include <algorithm>
#include <map>
#include <utility>

#include "client/formats/column_options.h"
#include "client/formats/json_lines.h"
#include "client/formats/json_record.h"
#include "client/formats/text_sample.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using FieldType = JsonField::Type;

absl::StatusOr<bool> NextFilledLine(Lines& lines) {
  while (true) {
    RB_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more || !Trimmed(lines.text()).empty()) return more;
  }
}

// Goes through the objects. The fields of the first are the columns.
class JsonObjects {
 public:
  explicit JsonObjects(Lines lines) : lines_(std::move(lines)) {}

  absl::StatusOr<bool> Next() {
    RB_ASSIGN_OR_RETURN(const bool more, NextFilledLine(lines_));
    if (!more) return false;
    RB_RETURN_IF_ERROR(AtLine(line(), ParseJsonRecord(lines_.text(), fields_)));
    const bool first = std::exchange(first_, false);
    for (size_t i = 0; first && i < fields_.size(); ++i) places_.emplace(fields_[i].name, i);
    by_column_.assign(first ? fields_.size() : places_.size(), nullptr);
    extras_.clear();
    for (const JsonField& field : fields_) {
      const auto place = places_.find(field.name);
      if (place == places_.end()) {
        if (field.type != FieldType::kNull) extras_.push_back(&field);
      } else if (std::exchange(by_column_[place->second], &field) != nullptr) {
        return Fault("line %d has the field %s twice", line(), Quoted(field.name));
      }
    }
    return true;
  }

  int64_t line() const { return lines_.number(); }
  size_t bytes() const { return lines_.text().size(); }
  // The field of each column, or null where this object lacks it.
  const std::vector<const JsonField*>& fields() const { return by_column_; }
  // The fields that the first object lacks.
  const std::vector<const JsonField*>& extras() const { return extras_; }

 private:
  Lines lines_;
  bool first_ = true;
  std::vector<JsonField> fields_;
  std::map<std::string, size_t> places_;
  std::vector<const JsonField*> by_column_;
  std::vector<const JsonField*> extras_;
};

SampleCell SampleOf(const JsonField* field) {
  if (field == nullptr || field->type == FieldType::kNull) return {};
  if (field->type == FieldType::kString) return {field->text, Spelling::kText};
  if (field->type == FieldType::kOther || field->values.empty()) {
    return {field->values.size() > 1 ? "[...]" : "", Spelling::kMissing};
  }
  const Spelling spelling = field->integers ? Spelling::kInteger : Spelling::kDecimal;
  if (field->type == FieldType::kNumber) return {field->text, spelling};
  std::string text;
  AppendValues(std::span(field->values).first(std::min<size_t>(field->values.size(), 4)), ' ',
               text);
  return {"[" + text + "]", spelling, field->values.size()};
}

absl::StatusOr<std::vector<Column>> JsonColumns(JsonObjects objects) {
  std::vector<Column> columns;
  std::vector<SampleRecord> rows;
  for (size_t bytes = 0; !IsFullSample(rows.size(), bytes);) {
    RB_ASSIGN_OR_RETURN(const bool more, objects.Next());
    if (!more) break;
    bytes += objects.bytes() + objects.fields().size();
    SampleRecord& row = rows.emplace_back();
    for (const JsonField* field : objects.fields()) {
      if (rows.size() == 1) columns.push_back({field->name});
      row.cells.push_back(SampleOf(field));
    }
  }
  if (rows.empty()) return Fault("the file is empty");
  DescribeCells(rows, columns);
  // JSON says itself what is text.
  for (size_t i = 0; i < columns.size(); ++i) {
    const auto count = [&](auto is) {
      return std::ranges::count_if(rows, [&](auto& row) { return is(row.cells[i]); });
    };
    if (count([](auto& cell) { return cell.IsNumber(); }) > 0) continue;
    const bool text = count([](auto& cell) { return cell.spelling == Spelling::kText; }) > 0;
    if (text || columns[i].kind == Column::Kind::kEmpty) continue;
    columns[i].kind = Column::Kind::kOther;
    columns[i].garbled = count([](auto& cell) { return !cell.text.empty(); }) > 0;
  }
  return columns;
}

class JsonLinesReader : public RowReader {
 public:
  JsonLinesReader(const Lines& start, std::vector<Column> columns, ColumnChoice choice)
      : objects_(start), columns_(std::move(columns)), choice_(std::move(choice)) {}

  absl::Status Describe(Lines lines, const ReadOptions& options) {
    contents_ = {.format = FileFormat::kJsonLines, .place = "line"};
    RB_RETURN_IF_ERROR(DescribeChoice(columns_, choice_, contents_));
    takes_every_number_ = options.values.empty() && columns_[choice_.values[0]].length == 0;
    assumes_no_keys_ = !choice_.key && options.key_column.empty() && !options.listed_keys;
    if (choice_.key) {
      const bool strings = columns_[*choice_.key].kind == Column::Kind::kText;
      contents_.names = strings ? RowNames::kStrings : RowNames::kText;
      return absl::OkStatus();
    }
    for (contents_.rows = 0;; ++*contents_.rows) {
      RB_ASSIGN_OR_RETURN(const bool more, NextFilledLine(lines));
      if (!more) return absl::OkStatus();
    }
  }

  absl::Status Read(size_t max_rows, Rows& rows) override {
    while (!rows.IsFull(max_rows)) {
      RB_ASSIGN_OR_RETURN(const bool more, objects_.Next());
      if (!more) break;
      RB_RETURN_IF_ERROR(AtLine(objects_.line(), AddRow(rows)));
      rows.places.push_back(objects_.line());
    }
    return absl::OkStatus();
  }

 private:
  absl::Status FieldFault(size_t column, const std::string& what) const {
    const JsonField* const field = objects_.fields()[column];
    const bool missing = field == nullptr || field->type == FieldType::kNull;
    return Fault("the field %s %s", Quoted(*columns_[column].name), missing ? "is missing" : what);
  }

  absl::Status AddRow(Rows& rows) const {
    for (const JsonField* extra : objects_.extras()) {
      const bool value = takes_every_number_ && extra->type == FieldType::kNumber;
      const bool key = assumes_no_keys_ && IsKeyName(extra->name);
      if (!key && !value) continue;
      return Fault("the first line has no field %s: add it there, or leave it out with %s",
                   Quoted(extra->name), key ? "--key-column=none" : "--values");
    }
    if (choice_.key) {
      const JsonField* const key = objects_.fields()[*choice_.key];
      if (key == nullptr || (key->type != FieldType::kString && key->type != FieldType::kNumber)) {
        return FieldFault(*choice_.key, "is neither a string nor a number, as a key must be");
      }
      const auto id = key->integers ? std::nullopt : ParseWhole(key->text);
      rows.keys.Add(id ? std::to_string(*id) : key->text);
    }
    for (const size_t column : choice_.values) {
      const JsonField* const field = objects_.fields()[column];
      const size_t length = columns_[column].length;
      if (field == nullptr ||
          field->type != (length > 0 ? FieldType::kVector : FieldType::kNumber)) {
        return FieldFault(
            column, length > 0
                        ? "is not a list of numbers"
                        : "is not a number, nor a flat list of them: --values can leave it out");
      }
      if (length > 0 && field->values.size() != length) {
        return FieldFault(column, absl::StrFormat("has %s, but that of the first row has %d",
                                                  Counted(field->values.size(), "value"), length));
      }
      rows.values.insert(rows.values.end(), field->values.begin(), field->values.end());
    }
    return absl::OkStatus();
  }

  JsonObjects objects_;
  const std::vector<Column> columns_;
  const ColumnChoice choice_;
  bool takes_every_number_ = false;
  bool assumes_no_keys_ = false;
};

}  // namespace

absl::StatusOr<bool> IsJsonLines(const std::shared_ptr<Source>& source,
                                 const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(Lines lines, Lines::Open(source, options.encoding));
  RB_ASSIGN_OR_RETURN(const bool more, NextFilledLine(lines));
  const std::string_view line = more ? Trimmed(lines.text()) : "";
  // A key may begin with a brace too. A whole document comes here for its refusal.
  if (line == "{" || line == "[" || line.starts_with("[{\"")) return true;
  return line.starts_with('{') && Trimmed(line.substr(1)).starts_with('"') &&
         (line.ends_with('}') || line.find("\":") != std::string_view::npos);
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenJsonLines(const std::shared_ptr<Source>& source,
                                                         const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const Lines start, Lines::Open(source, options.encoding));
  RB_ASSIGN_OR_RETURN(std::vector<Column> columns, JsonColumns(JsonObjects(start)));
  RB_ASSIGN_OR_RETURN(ColumnChoice choice, OnlyChoice(columns, options));
  auto reader = std::make_unique<JsonLinesReader>(start, std::move(columns), std::move(choice));
  RB_RETURN_IF_ERROR(reader->Describe(start, options));
  return reader;
}

}  // namespace rowbank::formats
