// Import and export.
#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

void BindTransfer(nanobind::module_& module);

}  // namespace rowbank::python
