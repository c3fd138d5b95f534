// The values of rows that were never written. Part of the data format: the same bits on every
// CPU and in every release. See docs/internals/hashes.md.
#pragma once

#include <cstdint>
#include <span>

#include "rowbank/spec.h"

namespace rowbank {

// Returns the key from which all of a row's random bits are derived.
uint64_t RandomKey(uint64_t seed, int64_t id);

// Writes the first `dim` columns of row `id` to `out`.
void InitializeRow(const Initializer& init, uint64_t seed, int64_t id, int dim, float* out);

// Writes the initial value of each of `columns` of row `id` to `out`.
void InitializeEntries(const Initializer& init, uint64_t seed, int64_t id,
                       std::span<const int32_t> columns, float* out);

}  // namespace rowbank
