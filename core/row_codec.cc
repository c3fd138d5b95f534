#include "core/row_codec.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "core/dtype.h"
#include "core/ids.h"
#include "core/initializer.h"

namespace rowbank {

void RowCodec::DecodeValues(const char* row, float* values) const {
  Unpack(spec_.dtype, row + sizeof(RowHeader), spec_.dim, values);
}

void RowCodec::Decode(const char* row, float* floats) const {
  DecodeValues(row, floats);
  std::memcpy(floats + spec_.dim, row + layout_.state_offset(), layout_.state_bytes());
}

bool RowCodec::Encode(int64_t id, const float* floats, Rounding rounding, const char* before,
                      char* row) const {
  char* const values = row + sizeof(RowHeader);
  char* const state = row + layout_.state_offset();
  std::memcpy(state, floats + spec_.dim, layout_.state_bytes());
  if (!layout_.is_half()) return PackNearest(spec_.dtype, floats, spec_.dim, values);

  // The header's count of pushes would not do: scatter_add leaves it alone, and it saturates.
  const size_t count_offset = layout_.state_offset() + layout_.state_bytes();
  uint32_t writes = 0;
  if (before != nullptr) std::memcpy(&writes, before + count_offset, sizeof(writes));
  ++writes;
  std::memcpy(row + count_offset, &writes, sizeof(writes));

  std::memset(state - 2, 0, 2);  // The padding, if there is any.
  if (rounding == Rounding::kNearest) return PackNearest(spec_.dtype, floats, spec_.dim, values);
  const uint64_t key = Mix64(RandomKey(*spec_.seed, id) + writes);
  return PackStochastic(spec_.dtype, floats, spec_.dim, key, values);
}

void RowCodec::InitialValues(int64_t id, float* values) const {
  if (id == spec_.padding_id) {
    std::fill_n(values, spec_.dim, 0.0F);
    return;
  }
  InitializeRow(spec_.init, *spec_.seed, id, spec_.dim, values);
  if (!layout_.is_half()) return;
  constexpr int kBlock = 256;
  std::array<char, size_t{2} * kBlock> packed;
  for (int first = 0; first < spec_.dim; first += kBlock) {
    const int count = std::min(kBlock, spec_.dim - first);
    // A valid spec has an initializer that fits.
    std::ignore = PackNearest(spec_.dtype, values + first, count, packed.data());
    Unpack(spec_.dtype, packed.data(), count, values + first);
  }
}

}  // namespace rowbank
