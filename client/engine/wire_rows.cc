#include "client/engine/wire_rows.h"

#include <cstdint>
#include <utility>

#include "core/dtype.h"
#include "core/status.h"
#include "proto/packed_rows.h"

namespace rowbank::client {

absl::Status ReceiveRows(wire::PayloadReader& reader, Dtype dtype, std::span<float> rows) {
  const size_t bytes = PaddedBytes(dtype, rows.size());
  if (reader.remaining() < bytes) return absl::InternalError("the reply has too few rows");
  reader.ReadValues(dtype, rows);
  uint32_t padding = 0;
  reader.Read(&padding, bytes - rows.size() * SizeOf(dtype));
  return absl::OkStatus();
}

absl::Status PackRows(Dtype dtype, CheckedInput& input) {
  if (dtype == Dtype::kFloat32) return absl::OkStatus();
  const std::span<const float> rows = input.rows.As<float>();
  Buffer packed(rows.size() * SizeOf(dtype));
  RB_RETURN_IF_ERROR(
      input.table->Named(wire::PackRows(dtype, input.plan->distinct(), rows, packed.data())));
  input.rows = std::move(packed);
  return absl::OkStatus();
}

}  // namespace rowbank::client
