// Tables' specs as the dicts that rowbank/_spec.py reads and writes. The caller holds the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "rowbank/call.h"
#include "rowbank/spec.h"
#include "rowbank/table.h"

namespace rowbank::python {

TableSpec SpecFromDict(const nanobind::dict& fields);
// Reads (name, {setting: value}).
Optimizer OptimizerFromPair(const nanobind::object& pair);

// Returns the fields of the spec, the id and the generation.
nanobind::dict ToDict(const Table& table);
// Returns those fields, and the counts.
nanobind::dict ToDict(const TableInfo& info);

// Returns the number of rejected rows, and a list with the table and the key or id of some of them.
nanobind::object Rejected(const WriteResult& result);

}  // namespace rowbank::python
