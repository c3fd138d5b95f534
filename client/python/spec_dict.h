// Tables' specs as the dicts that rowbank/_spec.py reads and writes. The caller holds the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "rowbank/call.h"
#include "rowbank/spec.h"
#include "rowbank/table.h"

namespace rowbank::python {

TableSpec SpecFromDict(const nanobind::dict& fields);

// The spec, the id and the generation.
nanobind::dict ToDict(const Table& table);
// Those and the counts.
nanobind::dict ToDict(const TableInfo& info);

// How many rows were rejected, and the table and id of some.
nanobind::object Rejected(const WriteResult& result);

}  // namespace rowbank::python
