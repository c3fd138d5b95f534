// Converts between float32 and the types that values are stored and sent as. Every function gives
// the same bits on every CPU. Stochastic rounding is part of the data format: see
// docs/internals/hashes.md.
//
// Packed values need no alignment, and never overlap the floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "rowbank/spec.h"

namespace rowbank {

constexpr size_t SizeOf(Dtype dtype) { return dtype == Dtype::kFloat32 ? 4 : 2; }

// The bytes of `count` values, padded so that a float may follow them.
constexpr size_t PaddedBytes(Dtype dtype, size_t count) {
  return (count * SizeOf(dtype) + 3) / 4 * 4;
}

constexpr float LargestOf(Dtype dtype) {
  if (dtype == Dtype::kFloat32) return 0x1.fffffep127F;
  return dtype == Dtype::kFloat16 ? 65504 : 0x1.fep127F;
}

// "float32", "float16" or "bfloat16".
std::string_view NameOf(Dtype dtype);
// Returns the dtype of that name, or an error that lists the names.
absl::StatusOr<Dtype> DtypeNamed(std::string_view name);
// InvalidArgument unless `dtype` is one of the enumerators.
absl::Status Validate(Dtype dtype);

// Converts packed values to floats, which is always exact.
void Unpack(Dtype dtype, const char* packed, size_t count, float* values);

// Rounds to the nearest value, and a tie to the even one. Returns false, leaving `packed`
// unspecified, if a result is not finite.
[[nodiscard]] bool PackNearest(Dtype dtype, const float* values, size_t count, char* packed);

// Returns the index of the first value that PackNearest refuses, or `count`.
size_t FindUnfit(Dtype dtype, const float* values, size_t count);

// Rounds each value to one of its two neighbours, with the odds that make it right on average.
// `key` seeds the choice, and must differ from call to call. Returns false, leaving `packed`
// unspecified, if a value is NaN or beyond LargestOf(dtype).
[[nodiscard]] bool PackStochastic(Dtype dtype, const float* values, size_t count, uint64_t key,
                                  char* packed);

}  // namespace rowbank
