// How RocksDB is tuned: for point reads of ingested files, within the memory budget.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rocksdb/options.h"
#include "storage/environment.h"

namespace rowbank::storage {

// `keys` is how many the file will have, if that is known. Blocks are quicker to write if they are
// large, which suits a file whose rows `stay_cached`, and quicker to take one row from if small.
rocksdb::Options MakeOptions(const Environment& environment, size_t keys = SIZE_MAX,
                             bool stay_cached = false);

}  // namespace rowbank::storage
