#include "server/rows/half_rows.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/packed_rows.h"
#include "server/rows/optimizer.h"

namespace rowbank::server {

HalfReader::HalfReader(const TableSpec& spec, Dtype dtype, std::span<const int64_t> ids, char* out)
    : spec_(spec), codec_(spec), dtype_(dtype), ids_(ids), out_(out), values_(spec.dim) {
  const size_t count = ids.size() * spec.dim;
  std::fill(out + count * SizeOf(dtype), out + PaddedBytes(dtype, count), 0);
}

void HalfReader::Read(size_t index, const char* row) {
  const size_t bytes = spec_.dim * SizeOf(dtype_);
  char* const out = out_ + index * bytes;
  std::span<const float> values = values_;
  if (row == nullptr) {
    codec_.InitialValues(ids_[index], values_.data());
  } else if (dtype_ == spec_.dtype) {
    std::memcpy(out, row + sizeof(RowHeader), bytes);
    return;
  } else if (spec_.dtype == Dtype::kFloat32) {
    values = {RowLayout::Floats(row), values_.size()};
  } else {
    codec_.DecodeValues(row, values_.data());
  }
  if (unfit_.ok()) unfit_ = wire::PackRows(dtype_, ids_.subspan(index, 1), values, out);
}

absl::Status HalfReader::status() const {
  return unfit_.ok() ? unfit_ : Prefixed("table " + Quoted(spec_.name), unfit_);
}

HalfWriter::HalfWriter(const TableSpec& spec, Rounding rounding)
    : codec_(spec),
      rounding_(rounding),
      fresh_(RowLayout(spec).floats()),
      before_(fresh_.size()),
      after_(fresh_.size()) {
  InitializeState(spec.optimizer, spec.dim, fresh_.data() + spec.dim);
}

const float* HalfWriter::Decode(int64_t id, const char* row) {
  if (row == nullptr) {
    codec_.InitialValues(id, fresh_.data());
    return fresh_.data();
  }
  codec_.Decode(row, before_.data());
  return before_.data();
}

}  // namespace rowbank::server
