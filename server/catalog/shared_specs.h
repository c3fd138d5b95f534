// Lets all the shards of a process keep one copy of a table's spec.
#pragma once

#include <cstdint>
#include <memory>

#include "rowbank/spec.h"

namespace rowbank::server {

// Returns a spec that equals `spec`, which is the one that it returned last for that table if
// somebody still holds it. Thread-safe.
std::shared_ptr<const TableSpec> ShareSpec(uint64_t table_id, TableSpec spec);

}  // namespace rowbank::server
