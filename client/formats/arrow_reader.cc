#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "client/formats/arrow.h"
#include "client/formats/arrow_worker.h"
#include "client/formats/column_options.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using nlohmann::json;

absl::Status WorkerMismatch() {
  return absl::FailedPreconditionError(
      "the Python package that reads Parquet and Arrow is not of this program's version");
}

// Returns the description of the file, which the worker makes once it has the path.
absl::StatusOr<json> DescribeFile(ArrowWorker& worker, const std::string& path) {
  RB_RETURN_IF_ERROR(worker.Send(R"({"version": 1, "task": "read"})"));
  RB_RETURN_IF_ERROR(worker.Send(path));
  RB_ASSIGN_OR_RETURN(const std::string text, worker.Receive());
  json file = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!file.contains("columns")) return WorkerMismatch();
  return file;
}

std::vector<Column> ArrowColumns(const json& file) {
  std::vector<Column> columns;
  for (const json& column : file["columns"]) {
    const std::string kind = column["kind"];
    columns.push_back({.name = column["name"].get<std::string>(),
                       .kind = kind == "decimals"   ? Column::Kind::kDecimals
                               : kind == "integers" ? Column::Kind::kIntegers
                               : kind == "text"     ? Column::Kind::kText
                                                    : Column::Kind::kOther,
                       .length = column["length"],
                       .counts_rows = column["counts_rows"],
                       .whole = column["whole"],
                       .distinct = column["distinct"],
                       .garbled = column["garbled"],
                       .first = column["first"]});
  }
  return columns;
}

// The columns do not show all that may be meant as keys.
absl::Status CheckKeys(const json& file, const ColumnChoice& choice, const ReadOptions& options) {
  if (!options.key_column.empty() || options.listed_keys) return absl::OkStatus();
  for (const json& partition : file["partitions"]) {
    if (!IsKeyName(partition.get<std::string>())) continue;
    return Fault(
        "the directory is partitioned by %s, which is not read: write it as a column, or name the "
        "keys with --key-column",
        Quoted(partition.get<std::string>()));
  }
  const std::string doubt = file["doubt"];
  if (choice.key || doubt.empty()) return absl::OkStatus();
  return Fault("no column has keys, and %s: --key-column=none numbers the rows as they come",
               Printable(doubt));
}

class ArrowReader : public RowReader {
 public:
  explicit ArrowReader(std::shared_ptr<ArrowWorker> worker) : worker_(std::move(worker)) {}

  absl::Status Open(const std::string& path, const ReadOptions& options) {
    RB_ASSIGN_OR_RETURN(const json file, DescribeFile(*worker_, path));
    std::vector<Column> columns = ArrowColumns(file);
    contents_ = {.rows = file["rows"].get<int64_t>(), .notes = file["notes"]};
    RB_ASSIGN_OR_RETURN(contents_.format, FileFormatNamed(file["format"].get<std::string>()));
    // A list shows its length only in a row.
    for (size_t i = 0; contents_.rows == 0 && i < columns.size(); ++i) {
      if (!file["columns"][i]["varies"]) continue;
      if (options.dim == 0) return Fault("the file has no rows: if that is meant, give --dim");
      columns[i].length = options.dim;
    }
    RB_ASSIGN_OR_RETURN(const ColumnChoice choice, OnlyChoice(columns, options));
    RB_RETURN_IF_ERROR(DescribeChoice(columns, choice, contents_));
    RB_RETURN_IF_ERROR(CheckKeys(file, choice, options));
    if (choice.key) {
      const bool text = columns[*choice.key].kind == Column::Kind::kText;
      contents_.names = text ? RowNames::kStrings : RowNames::kIds;
    }
    const auto is_half = [&](size_t i) { return file["columns"][i]["half"].get<bool>(); };
    if (std::ranges::all_of(choice.values, is_half)) contents_.dtype = Dtype::kFloat16;
    const json key = choice.key ? json(*choice.key) : json();
    return worker_->Send(json({{"key", key}, {"values", choice.values}}).dump());
  }

  absl::Status Read(size_t max_rows, Rows& rows) override {
    const size_t dim = contents_.dim;
    while (!rows.IsFull(max_rows) && !ended_) {
      if (next_ == size_) RB_RETURN_IF_ERROR(NextBatch());
      const size_t count = std::min(size_ - next_, max_rows - rows.size());
      rows.values.resize(rows.values.size() + count * dim);
      RB_RETURN_IF_ERROR(worker_->Continue(AsChars(std::span(rows.values).last(count * dim))));
      for (const size_t end = next_ + count; next_ < end; ++next_) {
        if (contents_.names == RowNames::kIds) rows.ids.push_back(numbers_[next_]);
        if (contents_.names == RowNames::kStrings) {
          const int64_t start = next_ == 0 ? 0 : numbers_[next_ - 1];
          rows.keys.Add(std::string_view(keys_).substr(start, numbers_[next_] - start));
        }
        rows.places.push_back(done_++);
      }
    }
    return absl::OkStatus();
  }

 private:
  // Its values are left for Read, which receives them in their place.
  absl::Status NextBatch() {
    RB_ASSIGN_OR_RETURN(const std::string numbers, worker_->Receive());
    RB_ASSIGN_OR_RETURN(keys_, worker_->Receive());
    RB_ASSIGN_OR_RETURN(const uint64_t bytes, worker_->Begin());
    next_ = 0;
    size_ = bytes / sizeof(float) / contents_.dim;
    numbers_.resize(contents_.names == RowNames::kPositions ? 0 : size_);
    if (numbers.size() != numbers_.size() * sizeof(int64_t)) return WorkerMismatch();
    numbers.copy(AsChars(std::span(numbers_)).data(), numbers.size());
    ended_ = size_ == 0;
    if (!ended_) return absl::OkStatus();
    RB_ASSIGN_OR_RETURN(std::string note, worker_->Receive());
    if (!note.empty()) contents_.notes.push_back(std::move(note));
    if (done_ == contents_.rows) return absl::OkStatus();
    return Fault("the file has %s, but says that it has %d", Counted(done_, "row"),
                 *contents_.rows);
  }

  const std::shared_ptr<ArrowWorker> worker_;
  std::vector<int64_t> numbers_;  // The batch's ids, or where each of its keys ends.
  std::string keys_;
  size_t size_ = 0;
  size_t next_ = 0;
  int64_t done_ = 0;
  bool ended_ = false;
};

absl::StatusOr<std::unique_ptr<RowReader>> OpenInWorker(const std::string& path,
                                                        std::optional<int> file,
                                                        const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(auto worker,
                      ArrowWorker::Start(options.arrow_command, file, options.scratch.interrupted));
  auto reader = std::make_unique<ArrowReader>(std::move(worker));
  RB_RETURN_IF_ERROR(reader->Open(path, options));
  return reader;
}

}  // namespace

std::optional<FileFormat> ArrowFormatOf(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("PAR1\x15")) return FileFormat::kParquet;
  // A stream begins with a marker, and then the size of its schema, which is below 16 MiB.
  const bool stream =
      start.size() >= 8 && start.starts_with("\xff\xff\xff\xff") && start[7] == '\0';
  if (stream || start.starts_with("ARROW1\0\0"sv)) return FileFormat::kArrow;
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenArrow(std::shared_ptr<Source> source,
                                                     const ReadOptions& options) {
  std::optional<int> file = source->descriptor();
  if (!file && !options.arrow_command.empty()) {
    RB_ASSIGN_OR_RETURN(source, SpillFile::OnDisk(*source, options.scratch));
    file = source->descriptor();
  }
  return OpenInWorker(ArrowWorker::kFile, file, options);
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenArrowParts(const std::string& directory,
                                                          const ReadOptions& options) {
  return OpenInWorker(directory, std::nullopt, options);
}

}  // namespace rowbank::formats
