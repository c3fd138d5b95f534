#include "server/rows/row_writer.h"

#include <algorithm>
#include <cmath>

#include "core/row_math.h"

namespace rowbank::server {
namespace {

// `row` is null for a new one.
void SetHeader(RowHeader header, const char* row, bool is_push, char* result) {
  header.updates = row != nullptr ? RowLayout::Header(row).updates : 0;
  if (is_push && header.updates < UINT32_MAX) ++header.updates;
  RowLayout::Header(result) = header;
}

}  // namespace

RowWriter::RowWriter(const TableSpec& spec, v1::WriteKind kind,
                     const std::optional<RowUpdater>& updater, const RowHeader& header)
    : spec_(spec), kind_(kind), updater_(updater), header_(header) {}

const float* RowWriter::FloatsOf(int64_t id, const char* row) {
  if (row != nullptr) {
    if (!layout_.is_half()) return RowLayout::Floats(row);
    codec_.Decode(row, decoded_.data());
    return decoded_.data();
  }
  if (fresh_.empty()) {
    fresh_.resize(layout_.floats());
    InitializeState(spec_.optimizer, spec_.dim, fresh_.data() + spec_.dim);
  }
  codec_.InitialValues(id, fresh_.data());
  return fresh_.data();
}

bool RowWriter::Combine(const float* before, const float* values, float* after) const {
  const int dim = layout_.dim();
  std::copy(before + dim, before + layout_.floats(), after + dim);
  if (kind_ == v1::WRITE_KIND_ASSIGN) {
    std::copy_n(values, dim, after);
    return true;
  }
  const float sign = kind_ == v1::WRITE_KIND_ADD ? 1 : -1;
  for (int i = 0; i < dim; ++i) after[i] = before[i] + sign * values[i];
  return AllFinite(after, dim);
}

bool RowWriter::Compute(int64_t id, const char* row, const float* values, char* result) {
  const float* const before = FloatsOf(id, row);
  float* const after = layout_.is_half() ? computed_.data() : RowLayout::Floats(result);
  if (!(updater_ ? updater_->Apply(before, values, after) : Combine(before, values, after))) {
    return false;
  }
  const Rounding rounding =
      kind_ == v1::WRITE_KIND_ASSIGN ? Rounding::kNearest : Rounding::kStochastic;
  if (layout_.is_half() && !codec_.Encode(id, after, rounding, row, result)) return false;
  SetHeader(header_, row, updater_.has_value(), result);
  return true;
}

bool SparseRowWriter::Compute(const char* row, std::span<const float> values, char* result) {
  SetHeader(header_, row, updater_.has_value(), result);
  float* const after = RowLayout::Floats(result);
  if (updater_) {
    updater_->set_dim(values.size());
    return updater_->Apply(RowLayout::Floats(row), values.data(), after);
  }
  std::copy_n(RowLayout::Floats(row), layout_.Floats(values.size()), after);
  const float sign = kind_ == v1::WRITE_KIND_SUBTRACT ? -1 : 1;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) continue;
    after[i] = kind_ == v1::WRITE_KIND_ASSIGN ? values[i] : after[i] + sign * values[i];
  }
  return AllFinite(after, values.size());
}

}  // namespace rowbank::server
