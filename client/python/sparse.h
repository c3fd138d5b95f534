// A write to a sparse variable, as Python passes it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>

#include "client/python/arrays.h"
#include "rowbank/sparse.h"

namespace rowbank::python {

// The rows, columns, values and dense shape of an update. It stands for a Coo if it has columns,
// and otherwise for PatternValues.
using UpdateArgument =
    std::tuple<std::optional<Array<const int64_t>>, std::optional<Array<const int64_t>>,
               Array<const float>, std::optional<std::array<int64_t, 2>>>;

// Returns a view of the argument's arrays.
std::optional<SparseUpdate> ToUpdate(const std::optional<UpdateArgument>& argument);

}  // namespace rowbank::python
