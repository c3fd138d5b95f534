// Declares the methods of rocksdb::Cache, which moved to another header in RocksDB 8.
#pragma once

#include "rocksdb/cache.h"  // IWYU pragma: export

#if __has_include("rocksdb/advanced_cache.h")
#include "rocksdb/advanced_cache.h"  // IWYU pragma: export
#endif
