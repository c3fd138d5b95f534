// Opening what Database::Link has made.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "storage/database.h"
#include "storage/environment.h"

namespace rowbank::storage {

// As Database::OpenReadOnly, but DataLoss unless it holds the very state that was linked.
absl::StatusOr<std::unique_ptr<Database>> OpenLinked(Environment& environment,
                                                     const std::string& path, uint64_t identity);

}  // namespace rowbank::storage
