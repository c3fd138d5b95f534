#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

// Adds the functions of rowbank/product.h to the module.
void BindProduct(nanobind::module_& module);

}  // namespace rowbank::python
