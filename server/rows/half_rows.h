// What reads and writes do to each row when it is stored or sent in 16 bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/row_codec.h"
#include "rowbank/spec.h"

namespace rowbank::server {

// Fills `out` with one row of `dtype` for each id, padded to a multiple of 4 bytes in all. Its
// arguments must outlive it. One thread at a time.
class HalfReader {
 public:
  HalfReader(const TableSpec& spec, Dtype dtype, std::span<const int64_t> ids, char* out);

  // `row` is what is stored for ids[index], or null.
  void Read(size_t index, const char* row);
  // InvalidArgument if a value did not fit.
  absl::Status status() const;

 private:
  const TableSpec& spec_;
  const RowCodec codec_;
  const Dtype dtype_;
  const std::span<const int64_t> ids_;
  char* const out_;
  std::vector<float> values_;
  absl::Status unfit_;
};

// Lends a 16-bit row to float32 arithmetic: Decode it, compute after(), and Encode that. The spec
// must outlive it. One thread at a time.
class HalfWriter {
 public:
  HalfWriter(const TableSpec& spec, Rounding rounding);

  // The values and state of `row`, which is null if it was never written.
  const float* Decode(int64_t id, const char* row);
  float* after() { return after_.data(); }
  // Writes all of `result` but its header. Returns whether the values fit.
  bool Encode(int64_t id, const char* row, char* result) const {
    return codec_.Encode(id, after_.data(), rounding_, row, result);
  }

 private:
  const RowCodec codec_;
  const Rounding rounding_;
  std::vector<float> fresh_;
  std::vector<float> before_;
  std::vector<float> after_;
};

}  // namespace rowbank::server
