// Computes what one write makes of a row.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/row_codec.h"
#include "core/row_layout.h"
#include "core/sparse_layout.h"
#include "rowbank/v1/shards.pb.h"
#include "server/rows/optimizer.h"

namespace rowbank::server {

// The spec must outlive it. Not thread-safe.
class RowWriter {
 public:
  // A push needs an `updater`. Every row gets the step and the time of `header`.
  RowWriter(const TableSpec& spec, v1::WriteKind kind, const std::optional<RowUpdater>& updater,
            const RowHeader& header);

  // `row` is the stored one, or null for a new one, and `values` are the write's. Returns false,
  // leaving `result` unspecified, if a number of it would not be finite or not fit the dtype.
  [[nodiscard]] bool Compute(int64_t id, const char* row, const float* values, char* result);

 private:
  // Returns a row's values and state.
  const float* FloatsOf(int64_t id, const char* row);
  // Does the writes that bypass the optimizer. Returns whether the result is finite.
  bool Combine(const float* before, const float* values, float* after) const;

  const TableSpec& spec_;
  const v1::WriteKind kind_;
  const std::optional<RowUpdater> updater_;
  const RowHeader header_;
  const RowLayout layout_{spec_};
  const RowCodec codec_{spec_};
  // A 16-bit row is decoded into the first, computed into the second, and encoded from there.
  std::vector<float> decoded_ = std::vector<float>(layout_.is_half() ? layout_.floats() : 0);
  std::vector<float> computed_ = decoded_;
  std::vector<float> fresh_;  // A row that has never been written.
};

// Does the same for the rows of a sparse variable, which all exist.
class SparseRowWriter {
 public:
  SparseRowWriter(const TableSpec& spec, v1::WriteKind kind,
                  const std::optional<RowUpdater>& updater, const RowHeader& header)
      : kind_(kind), updater_(updater), header_(header), layout_(spec.optimizer) {}

  // `row` and `result` are whole, as they are stored. Returns whether the result is finite.
  [[nodiscard]] bool Compute(const char* row, std::span<const float> values, char* result);

 private:
  const v1::WriteKind kind_;
  std::optional<RowUpdater> updater_;
  const RowHeader header_;
  const SparseLayout layout_;
};

}  // namespace rowbank::server
