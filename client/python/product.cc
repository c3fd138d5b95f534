#include "rowbank/product.h"

#include "client/python/arrays.h"
#include "client/python/bindings.h"
#include "client/python/interpreter.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

using Indices = Array<const int64_t, nb::ndim<1>>;
using Dense = Array<const float, nb::ndim<2>>;

void MultiplyArrays(const Indices& rows, const Indices& columns,
                    const Array<const float, nb::ndim<1>>& values, const Dense& dense,
                    const Array<float, nb::ndim<2>>& out) {
  const SparseMatrix sparse = {
      SpanOf(rows), SpanOf(columns), SpanOf(values), {out.shape_ptr()[0], dense.shape_ptr()[0]}};
  Call(Kind::kRead, [&](const CallOptions&) {
    return Multiply(sparse, SpanOf(dense), dense.shape_ptr()[1], SpanOf(out));
  });
}

void ValueGradientsOfArrays(const Indices& rows, const Indices& columns, const Dense& dense,
                            const Dense& gradient, const Array<float, nb::ndim<1>>& out) {
  const SparseMatrix sparse = {.rows = SpanOf(rows),
                               .columns = SpanOf(columns),
                               .shape = {gradient.shape_ptr()[0], dense.shape_ptr()[0]}};
  Call(Kind::kRead, [&](const CallOptions&) {
    return ValueGradients(sparse, SpanOf(dense), dense.shape_ptr()[1], SpanOf(gradient),
                          SpanOf(out));
  });
}

}  // namespace

void BindProduct(nb::module_& module) {
  module.def("multiply", MultiplyArrays);
  module.def("value_gradients", ValueGradientsOfArrays);
}

}  // namespace rowbank::python
