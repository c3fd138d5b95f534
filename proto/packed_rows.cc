#include "proto/packed_rows.h"

#include "absl/strings/str_format.h"
#include "core/dtype.h"

namespace rowbank::wire {

absl::Status PackRows(Dtype dtype, std::span<const int64_t> ids, std::span<const float> rows,
                      char* packed) {
  if (PackNearest(dtype, rows.data(), rows.size(), packed)) return absl::OkStatus();
  const size_t dim = rows.size() / ids.size();
  const size_t at = FindUnfit(dtype, rows.data(), rows.size());
  return absl::InvalidArgumentError(absl::StrFormat(
      "the value for id %d, column %d, is %g and cannot be sent as %s, whose largest is %g: use "
      "%s on the wire",
      ids[at / dim], at % dim, rows[at], NameOf(dtype), LargestOf(dtype),
      dtype == Dtype::kFloat16 ? "bfloat16 or float32" : "float32"));
}

}  // namespace rowbank::wire
