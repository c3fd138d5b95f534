// The extension's functions for looking into a table, each of which takes a Table first.
#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

void BindInspection(nanobind::module_& module);

}  // namespace rowbank::python
