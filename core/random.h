#pragma once

#include <cstdint>

namespace rowbank {

// 64 bits from the operating system, so that a forked process draws its own. Never zero.
uint64_t RandomId();

}  // namespace rowbank
