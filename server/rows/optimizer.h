// The optimizers' update rules. docs/reference/optimizers.md gives the formulas. Logs hold
// gradients, so these rules are part of the data format: see kArithmeticVersion.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "rowbank/spec.h"

namespace rowbank::server {

// Writes the state of a row that has had no push: StateFloats(optimizer, dim) floats.
void InitializeState(const Optimizer& optimizer, int dim, float* state);

// The constants of one push, worked out in doubles and rounded once.
struct UpdateConstants {
  size_t dim = 0;
  float rate = 0;      // Includes the rate's decay, or Adam's bias correction.
  float l2_decay = 0;  // The gradient gains this much of the row,
  float shrink = 1;    // and the row is multiplied by this before the step.
  float max_norm = 0;
  float eps = 0;
  // SGD.
  float momentum = 0;
  // Adam: 1 - beta1 and 1 - beta2.
  float gain1 = 0;
  float gain2 = 0;
  // FTRL.
  float power = 0;  // -lr_power
  float l1 = 0;
  float twice_l2 = 0;  // Includes the term that beta adds.
  float twice_shrinkage = 0;
};

// The rule of one push to one table. It gives the same bits on every CPU. Thread-safe.
class RowUpdater {
 public:
  // `step` is the table's step, from 1. `lr`, if set, replaces the optimizer's rate.
  RowUpdater(const Optimizer& optimizer, int dim, int64_t step, std::optional<double> lr);

  // `before` and `after` are a row's values followed by its state, and must not overlap. Returns
  // false, leaving `after` unspecified, if any of the result is not finite. A step of 0 / 0,
  // as from a zero gradient with eps = 0, counts as zero.
  bool Apply(const float* before, const float* gradient, float* after) const {
    return kernel_(constants_, before, gradient, after);
  }

  // Sets the length of the next row of a sparse variable. This method is not thread-safe.
  void set_dim(size_t dim) { constants_.dim = dim; }

 private:
  UpdateConstants constants_;
  bool (*kernel_)(const UpdateConstants&, const float*, const float*, float*);
};

}  // namespace rowbank::server
