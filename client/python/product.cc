#include "client/python/product.h"

#include <nanobind/ndarray.h>

#include "client/python/interpreter.h"
#include "rowbank/product.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

template <typename T, size_t kAxes>
using Array = nb::ndarray<T, nb::ndim<kAxes>, nb::c_contig, nb::device::cpu>;
using Indices = Array<const int64_t, 1>;
using Dense = Array<const float, 2>;

void MultiplyArrays(const Indices& rows, const Indices& columns,
                    const Array<const float, 1>& values, const Dense& dense,
                    const Array<float, 2>& out) {
  const SparseMatrix sparse = {{rows.data(), rows.size()},
                               {columns.data(), columns.size()},
                               {values.data(), values.size()},
                               {out.shape_ptr()[0], dense.shape_ptr()[0]}};
  Call(Kind::kRead, [&](const CallOptions&) {
    return Multiply(sparse, {dense.data(), dense.size()}, dense.shape_ptr()[1],
                    {out.data(), out.size()});
  });
}

void ValueGradientsOfArrays(const Indices& rows, const Indices& columns, const Dense& dense,
                            const Dense& gradient, const Array<float, 1>& out) {
  const SparseMatrix sparse = {.rows = {rows.data(), rows.size()},
                               .columns = {columns.data(), columns.size()},
                               .shape = {gradient.shape_ptr()[0], dense.shape_ptr()[0]}};
  Call(Kind::kRead, [&](const CallOptions&) {
    return ValueGradients(sparse, {dense.data(), dense.size()}, dense.shape_ptr()[1],
                          {gradient.data(), gradient.size()}, {out.data(), out.size()});
  });
}

}  // namespace

void BindProduct(nb::module_& module) {
  module.def("multiply", MultiplyArrays);
  module.def("value_gradients", ValueGradientsOfArrays);
}

}  // namespace rowbank::python
