#pragma once

#include <cstdint>

namespace rowbank {

// Returns 64 random bits, never all zero. They come from the operating system, so a forked process
// does not repeat its parent's.
uint64_t RandomId();

}  // namespace rowbank
