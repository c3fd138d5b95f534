// What `rowbank import` says of the table that it has made, or would make.
#pragma once

#include <cstdint>
#include <string>

#include "client/cli/support/context.h"
#include "rowbank/transfer.h"

namespace rowbank::cli {

// Returns a text such as "table 'words' (glove): 2 rows of dim 2, ...", which ends with a full
// stop.
std::string DescribeImported(const TableSpec& spec, int64_t rows, FileFormat format);

// Reads the file, and prints how.
absl::Status DryRun(const Context& context, const TableSpec& spec, const std::string& path,
                    ImportOptions options);

}  // namespace rowbank::cli
