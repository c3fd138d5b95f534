#include "client/formats/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "client/formats/columns.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using Kind = Element::Kind;

// Of a column-major array, so that even a wide one is read in pieces of some length.
constexpr size_t kBlockValues = size_t{8} << 20;
constexpr size_t kMaxArraysNamed = 12;

// Returns whether each value is exact. One beyond float32 becomes infinite.
template <typename T>
bool Narrow(const char* bytes, std::span<float> out) {
  bool exact = true;
  for (size_t i = 0; i < out.size(); ++i) {
    T value;
    std::memcpy(&value, bytes + i * sizeof(T), sizeof(T));
    out[i] = static_cast<float>(value);
    exact &= static_cast<double>(out[i]) == static_cast<double>(value);
  }
  return exact;
}

template <typename Signed>
bool NarrowInteger(Kind kind, const char* bytes, std::span<float> out) {
  return kind == Kind::kSigned ? Narrow<Signed>(bytes, out)
                               : Narrow<std::make_unsigned_t<Signed>>(bytes, out);
}

Dtype DtypeOf(const Element& element) {
  if (element.kind == Kind::kBfloat) return Dtype::kBfloat16;
  return element.kind == Kind::kFloat && element.size == 2 ? Dtype::kFloat16 : Dtype::kFloat32;
}

class ArrayReader : public RowReader {
 public:
  ArrayReader(Array array, FileFormat format, int64_t rows, int dim)
      : array_(std::move(array)), rows_(rows), dim_(dim) {
    contents_ = {.format = format,
                 .dim = dim,
                 .rows = rows,
                 .dtype = DtypeOf(array_.element),
                 .value_source = array_.Describe()};
  }

  absl::Status Read(size_t max_rows, Rows& rows) override {
    if (next_ == rows_) return End();
    if (array_.column_major && next_ == block_end_) RB_RETURN_IF_ERROR(ReadBlock());
    const size_t count =
        std::min<uint64_t>(max_rows, (array_.column_major ? block_end_ : rows_) - next_);
    rows.values.resize(count * dim_);
    if (array_.column_major) {
      Transpose(count, rows.values.data());
    } else {
      RB_RETURN_IF_ERROR(ReadValues(next_ * dim_, rows.values));
    }
    // As NumPy counts them.
    for (size_t i = 0; i < count; ++i) rows.places.push_back(static_cast<int64_t>(next_++));
    return absl::OkStatus();
  }

 private:
  // To read past the end also has any checksum checked.
  absl::Status End() const {
    if (!array_.ends_source) return absl::OkStatus();
    const uint64_t end = array_.offset + rows_ * dim_ * array_.element.size;
    RB_ASSIGN_OR_RETURN(const std::string rest, array_.source->Peek(end, 1));
    return rest.empty() ? absl::OkStatus() : TooLongError(array_);
  }

  absl::Status ReadValues(uint64_t first, std::span<float> out) {
    const Element& element = array_.element;
    const bool in_place = element.kind == Kind::kFloat && element.size == sizeof(float);
    if (!in_place) bytes_.resize(out.size() * element.size);
    const std::span<char> bytes = in_place ? AsChars(out) : std::span(bytes_);
    RB_RETURN_IF_ERROR(array_.source->ReadExactly(array_.offset + first * element.size, bytes));
    MakeLittleEndian(element, bytes);
    if (!in_place && !ToFloats(element, AsText(bytes), out) && contents_.notes.empty()) {
      contents_.notes.push_back(element.name + " values were rounded to float32");
    }
    return absl::OkStatus();
  }

  absl::Status ReadBlock() {
    // Not a power of two, at which stride all columns would fight for one set of the CPU's cache.
    const size_t count = std::min<uint64_t>((kBlockValues / dim_ - 16) | 1, rows_ - next_);
    block_start_ = next_;
    block_end_ = next_ + count;
    block_.resize(count * dim_);
    for (size_t column = 0; column < dim_; ++column) {
      RB_RETURN_IF_ERROR(ReadValues(column * rows_ + next_, {&block_[column * count], count}));
    }
    return absl::OkStatus();
  }

  void Transpose(size_t count, float* out) const {
    const size_t stride = block_end_ - block_start_;
    for (size_t row = 0; row < count; ++row) {
      const float* const first = &block_[next_ - block_start_ + row];
      for (size_t column = 0; column < dim_; ++column) *out++ = first[column * stride];
    }
  }

  const Array array_;
  const uint64_t rows_;
  const size_t dim_;
  uint64_t next_ = 0;
  std::string bytes_;
  std::vector<float> block_;  // Some rows, column by column.
  uint64_t block_start_ = 0;
  uint64_t block_end_ = 0;
};

// With the likeliest first: those named for embeddings, and the tallest.
std::string Listed(std::span<const Array> arrays) {
  std::vector<const Array*> order;
  for (const Array& array : arrays) order.push_back(&array);
  std::ranges::stable_sort(order, std::greater(), [](const Array* array) {
    const bool matrix = array->shape.size() == 2;
    return std::pair(matrix && array->name.find("emb") != std::string::npos,
                     matrix ? array->shape[0] : 0);
  });
  std::string text;
  for (size_t i = 0; i < std::min(order.size(), kMaxArraysNamed); ++i) {
    text += "\n  " + order[i]->Describe();
  }
  if (order.size() > kMaxArraysNamed) {
    absl::StrAppendFormat(&text, "\n  and %d more", order.size() - kMaxArraysNamed);
  }
  return text;
}

absl::StatusOr<const Array*> ChooseValues(std::span<const Array> arrays, const std::string& name) {
  if (arrays.empty()) return Fault("the file has no arrays");
  if (!name.empty()) {
    if (const Array* const named = FindArray(arrays, name)) return named;
    return Fault("the file has no array %s. It has:%s", Quoted(name), Listed(arrays));
  }
  if (arrays.size() == 1) return arrays.data();
  const auto is_matrix = [](const Array& array) { return array.shape.size() == 2; };
  if (std::ranges::count_if(arrays, is_matrix) == 1) {
    return &*std::ranges::find_if(arrays, is_matrix);
  }
  return Fault("choose one of the file's %d arrays with --tensor:%s", arrays.size(),
               Listed(arrays));
}

// Null if the rows have no keys.
absl::StatusOr<const Array*> ChooseKeys(std::span<const Array> arrays, const Array& values,
                                        const ReadOptions& options) {
  const std::string& name = options.key_column;
  // With a list of keys, it names one of the list's columns.
  if (name == "none" || (options.listed_keys && !name.empty())) return nullptr;
  if (!name.empty()) {
    if (const Array* const named = FindArray(arrays, name)) return named;
    return Fault("the file has no array %s for the keys. It has:%s", Quoted(name), Listed(arrays));
  }
  const auto fits = [&](const Array& array) {
    return array.shape.size() == 1 && array.shape[0] == values.shape[0];
  };
  const Array* chosen = nullptr;
  for (const char* usual : kKeyArrays) {
    const Array* const array = FindArray(arrays, usual);
    if (array == nullptr || array == &values) continue;
    if (chosen != nullptr && fits(*array)) {
      return Fault("both %s and %s may have the keys of the rows: give --key-column with a name",
                   chosen->Describe(), array->Describe());
    }
    if (chosen == nullptr) chosen = array;
  }
  if (chosen != nullptr || options.listed_keys) return chosen;
  // One such as "user_ids" must not be lost unseen. Floats, such as a bias, need such a name.
  for (const Array& array : arrays) {
    const Kind kind = array.element.kind;
    const bool floats = kind == Kind::kFloat || kind == Kind::kBfloat;
    if (&array == &values || !fits(array) || (floats && !IsKeyName(array.name))) continue;
    return Fault(
        "%s may have the keys of the rows: give --key-column with its name, or --key-column=none",
        array.Describe());
  }
  return nullptr;
}

}  // namespace

std::string Array::Describe() const {
  const std::string size = shape.empty() ? "one value" : absl::StrJoin(shape, " x ");
  return name.empty() ? "the array (" + size + ")" : Quoted(name) + " (" + size + ")";
}

const Array* FindArray(std::span<const Array> arrays, std::string_view name) {
  const auto found = std::ranges::find(arrays, name, &Array::name);
  return found == arrays.end() ? nullptr : &*found;
}

bool ToFloats(const Element& element, std::string_view elements, std::span<float> out) {
  const char* const bytes = elements.data();
  if (!element.IsInteger()) {
    if (element.size == sizeof(float)) {
      std::memcpy(out.data(), bytes, out.size_bytes());
      return true;
    }
    if (element.size == sizeof(double)) return Narrow<double>(bytes, out);
    Unpack(DtypeOf(element), bytes, out.size(), out.data());
    return true;
  }
  if (element.size == 1) return NarrowInteger<int8_t>(element.kind, bytes, out);
  if (element.size == 2) return NarrowInteger<int16_t>(element.kind, bytes, out);
  if (element.size == 4) return NarrowInteger<int32_t>(element.kind, bytes, out);
  return NarrowInteger<int64_t>(element.kind, bytes, out);
}

absl::Status CheckArrayName(const std::string& name) {
  for (const char* taken : {kIdsArray, kKeysArray, kKeyOffsetsArray, "__metadata__"}) {
    if (name == taken) return Fault("the array of values cannot be named %s", Quoted(name));
  }
  if (IsUtf8(name) && !HasControlCharacter(name) && name.size() <= 1024) return absl::OkStatus();
  return Fault("an array's name is at most 1024 bytes of plain UTF-8, unlike %s", Quoted(name));
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenArray(Array array, FileFormat format,
                                                     const Scratch& scratch) {
  if (!array.element.IsNumber()) {
    return Fault("%s is of %s, and not of real numbers", array.Describe(), array.element.name);
  }
  if (array.shape.empty() || array.shape.size() > 2) {
    return Fault("%s has %d dimensions, and a table has 2", array.Describe(), array.shape.size());
  }
  const uint64_t rows = array.shape[0];
  const uint64_t dim = array.shape.size() == 2 ? array.shape[1] : 1;
  RB_RETURN_IF_ERROR(CheckDeclaredShape(rows, dim, array.element.size, *array.source));
  array.column_major &= dim > 1;
  if (array.column_major) {
    RB_ASSIGN_OR_RETURN(array.source, SpillFile::Seekable(std::move(array.source), scratch));
  }
  return std::make_unique<ArrayReader>(std::move(array), format, rows, dim);
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenOneOf(std::span<const Array> arrays,
                                                     FileFormat format,
                                                     const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const Array* const values, ChooseValues(arrays, options.tensor));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<RowReader> rows, OpenArray(*values, format, options.scratch));
  RB_ASSIGN_OR_RETURN(const Array* const keys, ChooseKeys(arrays, *values, options));
  if (keys == nullptr) return rows;
  const Array* const offsets =
      keys->name == kKeysArray ? FindArray(arrays, kKeyOffsetsArray) : nullptr;
  RB_ASSIGN_OR_RETURN(std::unique_ptr<KeyReader> key_reader, OpenKeyArray(*keys, offsets));
  return WithKeys(std::move(rows), std::move(key_reader));
}

void MakeLittleEndian(const Element& element, std::span<char> bytes) {
  if (!element.big_endian) return;
  const size_t size = element.kind == Kind::kUnicode ? sizeof(char32_t) : element.size;
  for (size_t at = 0; at < bytes.size(); at += size) std::ranges::reverse(bytes.subspan(at, size));
}

absl::Status TooLongError(const Array& array) {
  return Fault("more bytes follow %s than its header says", array.Describe());
}

absl::Status WriteAs(Dtype dtype, std::span<const float> values, Sink& sink) {
  if (dtype == Dtype::kFloat32) return sink.Write(AsText(values));
  std::string packed(values.size() * SizeOf(dtype), '\0');
  if (!PackNearest(dtype, values.data(), values.size(), packed.data())) {
    return Fault("a value does not fit %s", NameOf(dtype));
  }
  return sink.Write(packed);
}

}  // namespace rowbank::formats
