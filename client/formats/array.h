// The arrays of numbers or strings that .npy, .npz and safetensors files are made of.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/io/bytes.h"
#include "client/formats/key_list.h"
#include "client/formats/reader.h"

namespace rowbank::formats {

struct Element {
  enum class Kind { kOther, kFloat, kBfloat, kSigned, kUnsigned, kBytes, kUnicode };

  bool IsInteger() const { return kind == Kind::kSigned || kind == Kind::kUnsigned; }
  bool IsNumber() const { return IsInteger() || kind == Kind::kFloat || kind == Kind::kBfloat; }

  Kind kind = Kind::kOther;
  size_t size = 1;  // Of a number: 1, 2, 4 or 8.
  bool big_endian = false;
  std::string name = {};  // For messages.
};

struct Array {
  // Such as "'weight' (100 x 64)".
  std::string Describe() const;

  std::string name = {};
  Element element = {};
  std::vector<uint64_t> shape = {};
  bool column_major = false;
  std::shared_ptr<Source> source = {};
  uint64_t offset = 0;
  bool ends_source = false;  // Nothing may follow it.
};

// The names of the arrays that go with the one of values.
inline constexpr char kIdsArray[] = "ids";
inline constexpr char kKeysArray[] = "keys";
// If `keys` is all of their bytes in one: where each starts, and then where the last ends.
inline constexpr char kKeyOffsetsArray[] = "key_offsets";

// Refuses, as the name for an array of values, one of those.
absl::Status CheckArrayName(const std::string& name);

// The rows of a matrix, or a row for each number of a vector.
absl::StatusOr<std::unique_ptr<RowReader>> OpenArray(Array array, FileFormat format,
                                                     const Scratch& scratch);

// The same for the array that `options` name, or the only matrix, with its keys if it has any.
absl::StatusOr<std::unique_ptr<RowReader>> OpenOneOf(std::span<const Array> arrays,
                                                     FileFormat format, const ReadOptions& options);

// The keys in a vector of integers or strings, or in one of bytes with its `offsets`.
absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyArray(const Array& keys, const Array* offsets);

// Turns the bytes of each of some elements around if they are big-endian.
void MakeLittleEndian(const Element& element, std::span<char> bytes);

// For an array that should end its source, and does not.
absl::Status TooLongError(const Array& array);

// Writes values, each of which fits `dtype` exactly, in that type.
absl::Status WriteAs(Dtype dtype, std::span<const float> values, Sink& sink);

}  // namespace rowbank::formats
