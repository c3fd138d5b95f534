#pragma once

#include <span>
#include <vector>

#include "storage/slot_heap.h"

namespace rowbank::storage {

// Returns the slots that are not null, in the order of their keys.
std::vector<const Slot*> SortedByKey(std::span<Slot* const> slots);

}  // namespace rowbank::storage
