// The extension's functions for snapshots and backups, each of which takes a Bank first.
#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

void BindSnapshots(nanobind::module_& module);

}  // namespace rowbank::python
