#include "proto/sparse_protocol.h"

#include <bit>

#include "absl/numeric/int128.h"
#include "core/text.h"

namespace rowbank::wire {

absl::Status CheckDense(const TableSpec& spec) {
  if (!spec.pattern) return absl::OkStatus();
  return absl::InvalidArgumentError("table " + Quoted(spec.name) +
                                    " is a sparse variable, and this call is for dense tables");
}

absl::Status CheckSparse(const TableSpec& spec) {
  if (spec.pattern) return absl::OkStatus();
  return absl::InvalidArgumentError("table " + Quoted(spec.name) +
                                    " is dense, and this call is for sparse variables");
}

absl::Status CheckPrunable(const TableSpec& spec) {
  if (spec.rows) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "table " + Quoted(spec.name) +
      " has a row for every int64, and only one created with a number of rows can be pruned");
}

int PositionBits(const TableSpec& spec) {
  const absl::uint128 positions = absl::uint128(*spec.rows) * spec.dim;
  const uint64_t high = absl::Uint128High64(positions);
  return static_cast<int>(high != 0 ? 64 + std::bit_width(high)
                                    : std::bit_width(absl::Uint128Low64(positions)));
}

}  // namespace rowbank::wire
