// The arrays of numbers or strings that .npy, .npz and safetensors files are made of.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/formats/key_list.h"
#include "client/formats/reader.h"
#include "client/io/bytes.h"

namespace rowbank::formats {

struct Element {
  enum class Kind { kOther, kFloat, kBfloat, kSigned, kUnsigned, kBytes, kUnicode };

  bool IsInteger() const { return kind == Kind::kSigned || kind == Kind::kUnsigned; }
  bool IsNumber() const { return IsInteger() || kind == Kind::kFloat || kind == Kind::kBfloat; }

  Kind kind = Kind::kOther;
  size_t size = 1;  // In bytes, which for a number is 1, 2, 4 or 8.
  bool big_endian = false;
  std::string name = {};  // For messages.
};

struct Array {
  // Returns a text such as "'weight' (100 x 64)".
  std::string Describe() const;

  std::string name = {};
  Element element = {};
  std::vector<uint64_t> shape = {};
  bool column_major = false;
  std::shared_ptr<Source> source = {};
  uint64_t offset = 0;
  bool ends_source = false;  // Whether bytes after the array are an error.
};

// The names of the arrays that go with the one of values.
inline constexpr char kIdsArray[] = "ids";
inline constexpr char kKeysArray[] = "keys";
// If `keys` is the bytes of all keys joined, this has where each starts, and where the last ends.
inline constexpr char kKeyOffsetsArray[] = "key_offsets";
// The arrays that have the keys, unless an option names another.
inline constexpr const char* kKeyArrays[] = {kKeysArray, kIdsArray, "words",
                                             "vocab",    "tokens",  "names"};

// Returns null if there is none of that name.
const Array* FindArray(std::span<const Array> arrays, std::string_view name);

// Converts little-endian numbers, and returns whether each is exact in float32.
bool ToFloats(const Element& element, std::string_view elements, std::span<float> out);

// Refuses a name that an array of values cannot have, such as one of those above.
absl::Status CheckArrayName(const std::string& name);

// Reads the rows of a matrix, or a vector as rows of one value.
absl::StatusOr<std::unique_ptr<RowReader>> OpenArray(Array array, FileFormat format,
                                                     const Scratch& scratch);

// Opens the array that `options` name, or else the only matrix, with its keys if it has any.
absl::StatusOr<std::unique_ptr<RowReader>> OpenOneOf(std::span<const Array> arrays,
                                                     FileFormat format, const ReadOptions& options);

// Reads keys from a vector of integers or strings, or from a vector of bytes cut at `offsets`.
absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyArray(const Array& keys, const Array* offsets);

// Swaps the bytes of each element in `bytes`, if the elements are big-endian.
void MakeLittleEndian(const Element& element, std::span<char> bytes);

// Returns the error for an array that is followed by bytes, although `ends_source` is set.
absl::Status TooLongError(const Array& array);

// Writes values, each of which fits `dtype` exactly, in that type.
absl::Status WriteAs(Dtype dtype, std::span<const float> values, Sink& sink);

}  // namespace rowbank::formats
