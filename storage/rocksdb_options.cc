#include "storage/rocksdb_options.h"

#include <algorithm>
#include <cstdarg>
#include <memory>

#include "rocksdb/env.h"
#include "rocksdb/filter_policy.h"
#include "rocksdb/table.h"
#include "storage/block_cache.h"

namespace rowbank::storage {
namespace {

// RocksDB's own logger aborts the process if its file cannot be written. The errors that it would
// record reach the server's log through the calls that fail, and through a listener.
class SilentLogger : public rocksdb::Logger {
 public:
  SilentLogger() : Logger(rocksdb::InfoLogLevel::HEADER_LEVEL) {}

  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

}  // namespace

rocksdb::Options MakeOptions(const Environment& environment, size_t keys, bool stay_cached) {
  // Their filter takes 40 KiB.
  constexpr size_t kMostKeysInOnePiece = 32'768;
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = environment.block_cache();
  table.block_size = stay_cached ? 16 << 10 : 4 << 10;
  table.checksum = rocksdb::kXXH3;
  table.format_version = 5;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Within the block cache, so that they count against the memory budget, and therefore in pieces.
  // A miss asks nearly every file's filter, and one that is a single piece answers much sooner.
  table.cache_index_and_filter_blocks = true;
  table.index_block_restart_interval = 8;
  if (keys > kMostKeysInOnePiece) {
    table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
    table.partition_filters = true;
    table.metadata_block_size = 16 << 10;
  }

  rocksdb::Options options;
  options.env = environment.env();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.use_direct_reads = environment.direct_reads();
  options.compression = rocksdb::kNoCompression;
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.num_levels = 1;
  options.compaction_options_universal.min_merge_width = 4;
  options.compaction_readahead_size =
      std::clamp<size_t>(table.block_cache->GetCapacity() / 128, 128 << 10, 2 << 20);
  options.writable_file_max_buffer_size = 256 << 10;
  options.bytes_per_sync = 4 << 20;
  options.ttl = 0;
  options.periodic_compaction_seconds = 0;
  options.write_buffer_size = 64 << 10;
  // Each snapshot has a copy of the manifest, so a new one is begun before much history piles up.
  options.manifest_preallocation_size = options.max_manifest_file_size = 8 << 10;
  options.max_file_opening_threads = 1;
  options.info_log = std::make_shared<SilentLogger>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

}  // namespace rowbank::storage
