#pragma once

#include <cstdint>

#include "storage/key.h"

namespace rowbank::storage {

inline Key Row(int64_t id, uint32_t table = 1) { return {.table = table, .id = id}; }

}  // namespace rowbank::storage
