#include "client/formats/scipy_sparse.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "client/formats/array_items.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

constexpr size_t kValuesAtOnce = 65'536;

absl::StatusOr<ArrayItems> IntegersOf(std::span<const Array> arrays, std::string_view name) {
  const Array* const array = FindArray(arrays, name);
  if (array != nullptr && array->shape.size() == 1 && array->element.IsInteger()) {
    return ArrayItems(*array);
  }
  return Fault("the SciPy matrix has no vector of integers %s", Quoted(name));
}

// The formats differ in how they give the place of each value of the array "data".
class ScipyReader : public EntryReader {
 public:
  ScipyReader(std::string format, const Array& data, int64_t rows, int columns, ArrayItems major,
              ArrayItems minor)
      : format_(std::move(format)),
        data_(data),
        major_(std::move(major)),
        minor_(std::move(minor)) {
    contents_ = {.format = FileFormat::kNpz,
                 .dim = columns,
                 .rows = rows,
                 .place = "entry",
                 .value_source = "SciPy's " + format_ + " matrix"};
    for (const uint64_t size : data.shape) size_ *= size;
    if (format_ == "bsr") block_ = {data.shape[1], data.shape[2]};
  }

  absl::Status Read(std::vector<Entry>& entries) override {
    while (entries.empty() && next_ < size_) {
      values_.resize(std::min<uint64_t>(kValuesAtOnce, size_ - next_));
      RB_ASSIGN_OR_RETURN(const std::string_view bytes, data_.Take(values_.size()));
      const Element& element = data_.array().element;
      if (!ToFloats(element, bytes, values_) && contents_.notes.empty()) {
        contents_.notes.push_back(element.name + " values were rounded to float32");
      }
      for (const float value : values_) RB_RETURN_IF_ERROR(Add(value, entries));
    }
    if (next_ < size_ || std::exchange(ended_, true)) return absl::OkStatus();
    while (IsCompressed() && slice_ + 1 < Slices()) RB_RETURN_IF_ERROR(NextSlice());
    for (ArrayItems* items : {&data_, &major_, &minor_}) RB_RETURN_IF_ERROR(items->End());
    return absl::OkStatus();
  }

 private:
  bool IsCompressed() const { return format_ != "coo" && format_ != "dia"; }
  int64_t Slices() const { return static_cast<int64_t>(major_.array().shape[0]) - 1; }

  // A slice is a row, a column, or a row of blocks.
  absl::Status NextSlice() {
    if (slice_ < 0) {
      RB_ASSIGN_OR_RETURN(const int64_t start, major_.TakeInteger());
      if (start != 0) return Fault("'indptr' does not start at 0");
    }
    RB_ASSIGN_OR_RETURN(const int64_t end, major_.TakeInteger());
    if (end < slice_end_ || std::cmp_greater(end, data_.array().shape[0])) {
      return Fault("'indptr' falls, or points beyond 'data', at index %d", slice_ + 2);
    }
    slice_end_ = end;
    ++slice_;
    return absl::OkStatus();
  }

  // Returns the row and the column of the next value, or nothing if that is only padding.
  absl::StatusOr<std::optional<std::pair<int64_t, int64_t>>> Place(float value) {
    if (format_ == "coo") {
      RB_ASSIGN_OR_RETURN(const int64_t row, major_.TakeInteger());
      RB_ASSIGN_OR_RETURN(const int64_t column, minor_.TakeInteger());
      return std::pair(row, column);
    }
    const uint64_t run = format_ == "dia" ? data_.array().shape[1] : block_.first * block_.second;
    const auto within = static_cast<int64_t>(next_ % run);
    if (within == 0) {
      RB_ASSIGN_OR_RETURN(index_, minor_.TakeInteger());
    }
    if (format_ == "dia") {
      const bool inside =
          within < contents_.dim && index_ <= within && index_ > within - *contents_.rows;
      if (!inside || value == 0) return std::nullopt;
      return std::pair(within - index_, within);
    }
    while (std::cmp_greater_equal(next_ / run, slice_end_)) {
      if (slice_ + 1 >= Slices()) return std::nullopt;
      RB_RETURN_IF_ERROR(NextSlice());
    }
    if (format_ == "csc") return std::pair(index_, slice_);
    const auto [height, width] = block_;
    const int64_t column = std::clamp<int64_t>(index_, -1, INT32_MAX) * width + within % width;
    return std::pair(slice_ * height + within / width, column);
  }

  absl::Status Add(float value, std::vector<Entry>& entries) {
    RB_ASSIGN_OR_RETURN(const auto place, Place(value));
    const auto number = static_cast<int64_t>(next_++);
    if (!place) return absl::OkStatus();
    const auto [row, column] = *place;
    if (row < 0 || row >= contents_.rows || column < 0 || column >= contents_.dim) {
      return Fault("entry %d is in row %d and column %d, outside the matrix of %d x %d", number,
                   row, column, *contents_.rows, contents_.dim);
    }
    if (!std::isfinite(value)) {
      return Fault("entry %d, in row %d and column %d, is not finite, or is too large for float32",
                   number, row, column);
    }
    entries.push_back({row, static_cast<int32_t>(column), value, number});
    return absl::OkStatus();
  }

  const std::string format_;
  ArrayItems data_;
  ArrayItems major_;  // "indptr", or "row".
  ArrayItems minor_;  // "indices", "col" or "offsets".
  std::pair<int64_t, int64_t> block_ = {1, 1};
  uint64_t size_ = 1;
  uint64_t next_ = 0;
  int64_t index_ = 0;  // The last of minor_.
  int64_t slice_ = -1;
  int64_t slice_end_ = 0;
  bool ended_ = false;
  std::vector<float> values_;
};

absl::StatusOr<std::string> FormatOf(const Array& array) {
  if (array.element.size > 64) return Fault("the SciPy matrix does not name its format");
  ArrayItems items(array);
  RB_ASSIGN_OR_RETURN(const std::string_view bytes, items.Take(1));
  std::string format(bytes);
  std::erase(format, '\0');
  for (const char* known : {"csr", "csc", "coo", "bsr", "dia"}) {
    if (format == known) return format;
  }
  return Fault("%s is not a format of SciPy's save_npz", Quoted(format));
}

// Returns "data" in row-major order.
absl::StatusOr<Array> DataOf(std::span<const Array> arrays, const std::string& format,
                             const Scratch& scratch) {
  Array data = *FindArray(arrays, "data");
  if (!data.element.IsNumber()) {
    return Fault("the SciPy matrix is of %s, and not of real numbers", data.element.name);
  }
  uint64_t size = data.element.size;
  bool valid = data.shape.size() == (format == "bsr" ? 3 : format == "dia" ? 2 : 1);
  for (const uint64_t length : data.shape) valid &= !__builtin_mul_overflow(size, length, &size);
  if (!valid || size > data.source->max_size()) {
    return Fault("%s does not fit a %s matrix, or the file is cut short", data.Describe(), format);
  }
  if (!data.column_major || data.shape.size() == 1 || size == 0) return data;
  if (format == "bsr") return Fault("the blocks are in Fortran order: save the matrix's tocsr()");
  RB_ASSIGN_OR_RETURN(const auto source, SpillFile::Seekable(data.source, scratch));
  const auto rows = std::make_shared<SpillFile>(scratch);
  std::string item(data.element.size, '\0');
  for (uint64_t i = 0; i < size / item.size(); ++i) {
    const uint64_t at = i % data.shape[1] * data.shape[0] + i / data.shape[1];
    RB_RETURN_IF_ERROR(source->ReadExactly(data.offset + at * item.size(), item));
    RB_RETURN_IF_ERROR(rows->Write(item));
  }
  return Array{.name = data.name, .element = data.element, .shape = data.shape, .source = rows};
}

}  // namespace

bool IsScipySparse(std::span<const Array> arrays) {
  const Array* const format = FindArray(arrays, "format");
  return format != nullptr && format->shape.empty() && FindArray(arrays, "shape") != nullptr &&
         FindArray(arrays, "data") != nullptr;
}

absl::StatusOr<std::unique_ptr<EntryReader>> OpenScipySparse(std::span<const Array> arrays,
                                                             const Scratch& scratch) {
  RB_ASSIGN_OR_RETURN(const std::string format, FormatOf(*FindArray(arrays, "format")));
  RB_ASSIGN_OR_RETURN(ArrayItems shape, IntegersOf(arrays, "shape"));
  if (const uint64_t rank = shape.array().shape[0]; rank != 2) {
    return Fault("the SciPy array has %s, and a matrix has 2", Counted(rank, "dimension"));
  }
  RB_ASSIGN_OR_RETURN(const int64_t rows, shape.TakeInteger());
  RB_ASSIGN_OR_RETURN(const int64_t columns, shape.TakeInteger());
  RB_RETURN_IF_ERROR(shape.End());
  RB_RETURN_IF_ERROR(CheckSparseShape(rows, columns));
  RB_ASSIGN_OR_RETURN(const Array data, DataOf(arrays, format, scratch));
  const bool coo = format == "coo";
  const bool dia = format == "dia";
  RB_ASSIGN_OR_RETURN(ArrayItems major, IntegersOf(arrays, coo   ? "row"
                                                           : dia ? "offsets"
                                                                 : "indptr"));
  RB_ASSIGN_OR_RETURN(ArrayItems minor, IntegersOf(arrays, coo   ? "col"
                                                           : dia ? "offsets"
                                                                 : "indices"));
  const uint64_t height = format == "bsr" ? data.shape[1] : 1;
  const uint64_t width = format == "bsr" ? data.shape[2] : 1;
  const bool tiles = height > 0 && width > 0 && rows % height == 0 && columns % width == 0;
  const uint64_t slices = format == "csc" ? columns : rows / std::max<uint64_t>(height, 1);
  if (!tiles || minor.array().shape[0] != data.shape[0] ||
      major.array().shape[0] != (coo || dia ? data.shape[0] : slices + 1)) {
    return Fault("%s, %s and %s do not make a %s matrix of %d x %d", data.Describe(),
                 major.array().Describe(), minor.array().Describe(), format, rows, columns);
  }
  return std::make_unique<ScipyReader>(format, data, rows, static_cast<int>(columns),
                                       std::move(major), std::move(minor));
}

}  // namespace rowbank::formats
