// Prints a comparison: each contender's figures, then Rowbank's step as a multiple of each
// baseline's.
#pragma once

#include <span>

#include "bench/contenders.h"

namespace rowbank::bench {

void PrintTables(const cli::Workload& workload, const Setup& setup,
                 std::span<const Result> results);
void PrintJson(const cli::Workload& workload, const Setup& setup, std::span<const Result> results);

}  // namespace rowbank::bench
