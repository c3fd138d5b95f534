// The extension's part for sparse variables.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>

#include "rowbank/sparse.h"

namespace rowbank::python {

// Rows, columns, values and the dense shape. With columns it is a Coo, and without, PatternValues.
template <typename T>
using Vector = nanobind::ndarray<const T, nanobind::c_contig, nanobind::device::cpu>;
using UpdateArgument = std::tuple<std::optional<Vector<int64_t>>, std::optional<Vector<int64_t>>,
                                  Vector<float>, std::optional<std::array<int64_t, 2>>>;

// A view of the argument's arrays.
std::optional<SparseUpdate> ToUpdate(const std::optional<UpdateArgument>& argument);

void BindSparse(nanobind::module_& module);

}  // namespace rowbank::python
