#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

// Adds known_step, by which the ranks of a job agree on the number of their next step.
void BindSteps(nanobind::module_& module);

}  // namespace rowbank::python
