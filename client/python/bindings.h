// The parts of rowbank._native. Each function is in the file of its name, and adds the C++
// calls on that subject to the module.
#pragma once

#include <nanobind/nanobind.h>

namespace rowbank::python {

void BindBuilder(nanobind::module_& module);
void BindChanges(nanobind::module_& module);
void BindHousekeeping(nanobind::module_& module);
void BindInspection(nanobind::module_& module);
void BindKeys(nanobind::module_& module);
void BindPolicies(nanobind::module_& module);
void BindProduct(nanobind::module_& module);
void BindSnapshots(nanobind::module_& module);
void BindSparse(nanobind::module_& module);
void BindTransfer(nanobind::module_& module);
void BindUses(nanobind::module_& module);

}  // namespace rowbank::python
