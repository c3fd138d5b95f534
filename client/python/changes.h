// The extension's part for the stream of changes.
#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

void BindChanges(nanobind::module_& module);

}  // namespace rowbank::python
