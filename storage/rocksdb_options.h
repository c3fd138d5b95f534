// How RocksDB is tuned: for point reads of ingested files, within the memory budget.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rocksdb/options.h"
#include "storage/environment.h"

namespace rowbank::storage {

// `keys` is the number of keys in the file, if that is known. A file whose rows `stay_cached` gets
// large blocks, which are faster to write. Others get small ones, which make a miss cheaper.
rocksdb::Options MakeOptions(const Environment& environment, size_t keys = SIZE_MAX,
                             bool stay_cached = false);

}  // namespace rowbank::storage
