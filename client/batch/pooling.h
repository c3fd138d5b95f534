// Pooling of bags and its backward pass, straight from and to the distinct rows: the matrix with a
// row for every id is never built.
//
// Throughout, `rows` has one row of `dim` floats for each of the plan's distinct ids, and `pooled`
// one for each bag. The bags must have passed ValidateBags.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "client/batch/plan.h"
#include "rowbank/slices.h"

namespace rowbank::client {

// Returns InvalidArgument, naming the offset or weight at fault, unless `bags` divides `ids` ids.
absl::Status ValidateBags(const Bags& bags, size_t ids);

// Combines the rows of each bag into one.
void Pool(const Plan& plan, const Bags& bags, const float* rows, int dim, float* pooled);

// Computes the gradient of each distinct row. Only kMax reads `rows`, which may otherwise be null.
// Under kMax a column's gradient goes to the first id of the bag that holds the maximum.
void PoolBackward(const Plan& plan, const Bags& bags, const float* rows,
                  const float* pooled_gradient, int dim, float* row_gradients);

// Computes the gradient of each id's weight, which is zero for the padding id. The mode must not be
// kMax.
void PoolWeightGradients(const Plan& plan, const Bags& bags, const float* rows,
                         const float* pooled_gradient, int dim, float* weight_gradients);

}  // namespace rowbank::client
