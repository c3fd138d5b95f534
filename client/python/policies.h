#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

// Adds Table::Alter and Table::Sweep to the module.
void BindPolicies(nanobind::module_& module);

}  // namespace rowbank::python
