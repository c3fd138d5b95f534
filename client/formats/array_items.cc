#include "client/formats/array_items.h"

#include <algorithm>
#include <cstring>

#include "core/status.h"

namespace rowbank::formats {

ArrayItems::ArrayItems(const Array& array) : array_(array), cursor_(array.source, array.offset) {
  for (const uint64_t size : array.shape) left_ *= size;
}

absl::StatusOr<std::string_view> ArrayItems::Take(size_t count) {
  const size_t size = count * array_.element.size;
  RB_ASSIGN_OR_RETURN(const bool whole, cursor_.Need(size));
  if (!whole || count > left_) return Fault("%s is cut short", array_.Describe());
  taken_ = cursor_.ahead().substr(0, size);
  cursor_.Skip(size);
  left_ -= count;
  MakeLittleEndian(array_.element, taken_);
  return taken_;
}

absl::StatusOr<int64_t> ArrayItems::TakeInteger() {
  RB_ASSIGN_OR_RETURN(const std::string_view bytes, Take(1));
  const bool is_signed = array_.element.kind == Element::Kind::kSigned;
  int64_t value = is_signed && (bytes.back() & 0x80) != 0 ? -1 : 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

absl::Status ArrayItems::End() {
  if (!array_.ends_source) return absl::OkStatus();
  while (left_ > 0) RB_RETURN_IF_ERROR(Take(std::min<uint64_t>(left_, 4096)).status());
  RB_ASSIGN_OR_RETURN(const bool more, cursor_.Need(1));
  return more ? TooLongError(array_) : absl::OkStatus();
}

}  // namespace rowbank::formats
