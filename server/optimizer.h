// The optimizers' update rules. docs/optimizers.md gives the formulas.
#pragma once

#include <cstdint>
#include <optional>

#include "rowbank/spec.h"

namespace rowbank::server {

// Writes the state of a row that has had no push: StateFloats(optimizer, dim) floats.
void InitializeState(const Optimizer& optimizer, int dim, float* state);

// The rule of one push to one table. It gives the same bits on every CPU. Thread-safe.
class RowUpdater {
 public:
  // `step` is the table's step, from 1. `lr`, if set, replaces the optimizer's rate.
  RowUpdater(const Optimizer& optimizer, int dim, int64_t step, std::optional<double> lr);

  // `before` and `after` are a row's values followed by its state, and must not overlap. Returns
  // false, leaving `after` unspecified, if any of the result is not finite.
  bool Apply(const float* before, const float* gradient, float* after) const;
};

}  // namespace rowbank::server
