#include "bench/native/plain_rocksdb.h"

#include <endian.h>
#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "core/status.h"

namespace rowbank::bench {
namespace {

constexpr int64_t kLoadFileBytes = 64 << 20;

absl::Status Check(const rocksdb::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::InternalError("RocksDB: " + status.ToString());
}

template <typename T>
rocksdb::Slice SliceOf(const T* data, size_t count) {
  return {reinterpret_cast<const char*>(data), count * sizeof(T)};
}

rocksdb::Options TunedOptions(size_t table_bytes) {
  rocksdb::BlockBasedTableOptions table;
  // Room for the old versions of rows too, until compaction drops them.
  table.block_cache = rocksdb::NewLRUCache(2 * table_bytes + (size_t{1} << 30));
  table.prepopulate_block_cache =
      rocksdb::BlockBasedTableOptions::PrepopulateBlockCache::kFlushOnly;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinaryAndHash;
  table.block_restart_interval = 4;
  table.checksum = rocksdb::kXXH3;

  rocksdb::Options options;
  options.create_if_missing = true;
  options.error_if_exists = true;
  options.IncreaseParallelism(std::max<int>(2, std::thread::hardware_concurrency()));
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = 128 << 20;
  options.max_write_buffer_number = 4;
  options.max_bytes_for_level_base = 512 << 20;
  options.level_compaction_dynamic_level_bytes = true;
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.optimize_filters_for_hits = true;
  options.avoid_flush_during_shutdown = true;
  return options;
}

// A key is the id, big-endian. A value is the row, then its sum of squares.
class Database : public PlainRocksDb {
 public:
  explicit Database(const PlainRocksDbOptions& options)
      : options_(options), dim_(options.dim), value_(dim_ + 1) {}

  absl::Status Open() {
    const size_t value_bytes = value_.size() * sizeof(float);
    const rocksdb::Options tuned = TunedOptions(options_.rows * (value_bytes + 32));
    rocksdb::DB* db = nullptr;
    RB_RETURN_IF_ERROR(Check(rocksdb::DB::Open(tuned, options_.directory, &db)));
    db_.reset(db);

    const int64_t per_file = kLoadFileBytes / value_bytes;
    for (int64_t first = 0; first < options_.rows; first += per_file) {
      RB_RETURN_IF_ERROR(Load(tuned, first, std::min(first + per_file, options_.rows)));
    }
    const std::unique_ptr<rocksdb::Iterator> all(db_->NewIterator({}));
    for (all->SeekToFirst(); all->Valid();) all->Next();
    return Check(all->status());
  }

  absl::Status Lookup(const cli::Batch& batch, std::span<float> rows) override {
    Deduplicate(batch.ids);
    RB_RETURN_IF_ERROR(Fetch());
    for (size_t i = 0; i < slots_.size(); ++i) {
      std::memcpy(&rows[i * dim_], fetched_[slots_[i]].data(), dim_ * sizeof(float));
    }
    return absl::OkStatus();
  }

  // Reuses the deduplication and the rows of the lookup, which must have had the same ids.
  absl::Status Push(const cli::Batch& /*batch*/, std::span<const float> gradients) override {
    sums_.assign(keys_.size() * dim_, 0);
    for (size_t i = 0; i < slots_.size(); ++i) {
      float* sum = &sums_[slots_[i] * dim_];
      for (size_t j = 0; j < dim_; ++j) sum[j] += gradients[i * dim_ + j];
    }
    writes_.Clear();
    for (size_t slot = 0; slot < keys_.size(); ++slot) {
      std::memcpy(value_.data(), fetched_[slot].data(), value_.size() * sizeof(float));
      ApplyAdagrad(&sums_[slot * dim_]);
      RB_RETURN_IF_ERROR(
          Check(writes_.Put(SliceOf(&keys_[slot], 1), SliceOf(value_.data(), value_.size()))));
    }
    rocksdb::WriteOptions sorted;
    sorted.memtable_insert_hint_per_batch = true;
    return Check(db_->Write(sorted, &writes_));
  }

  void AwaitIdle() override {
    const auto has = [this](const char* property) {
      uint64_t count = 0;
      return db_->GetIntProperty(property, &count) && count > 0;
    };
    while (has("rocksdb.num-immutable-mem-table") || has("rocksdb.compaction-pending") ||
           has("rocksdb.num-running-compactions")) {
      absl::SleepFor(absl::Milliseconds(2));
    }
  }

 private:
  absl::Status Load(const rocksdb::Options& tuned, int64_t first, int64_t end) {
    const std::string path = options_.directory + "/load";
    rocksdb::SstFileWriter file({}, tuned);
    RB_RETURN_IF_ERROR(Check(file.Open(path)));
    for (int64_t id = first; id < end; ++id) {
      std::copy_n(&options_.initial[id * dim_ % options_.initial.size()], dim_, value_.begin());
      value_[dim_] = options_.optimizer.accumulator;
      const uint64_t key = htobe64(id);
      RB_RETURN_IF_ERROR(Check(file.Put(SliceOf(&key, 1), SliceOf(value_.data(), value_.size()))));
    }
    RB_RETURN_IF_ERROR(Check(file.Finish()));
    rocksdb::IngestExternalFileOptions ingest;
    ingest.move_files = true;
    ingest.write_global_seqno = false;
    return Check(db_->IngestExternalFile({path}, ingest));
  }

  // Fills keys_, in order, and gives each id its slot among them.
  void Deduplicate(std::span<const int64_t> ids) {
    slot_of_.erase(slot_of_.begin(), slot_of_.end());
    keys_.clear();
    for (const int64_t id : ids) {
      if (slot_of_.try_emplace(id).second) keys_.push_back(id);
    }
    std::ranges::sort(keys_);
    for (size_t slot = 0; slot < keys_.size(); ++slot) {
      slot_of_[static_cast<int64_t>(keys_[slot])] = slot;
      keys_[slot] = htobe64(keys_[slot]);
    }
    slots_.resize(ids.size());
    std::ranges::transform(ids, slots_.begin(), [&](int64_t id) { return slot_of_[id]; });
  }

  absl::Status Fetch() {
    const size_t count = keys_.size();
    std::vector<rocksdb::Slice> keys(count);
    for (size_t slot = 0; slot < count; ++slot) keys[slot] = SliceOf(&keys_[slot], 1);
    // Emptied first: RocksDB 7.8 leaves a pinned slice without its buffer when it is moved.
    fetched_.clear();
    fetched_.resize(count);
    std::vector<rocksdb::Status> statuses(count);
    db_->MultiGet({}, db_->DefaultColumnFamily(), count, keys.data(), fetched_.data(),
                  statuses.data(), /*sorted_input=*/true);
    for (const rocksdb::Status& status : statuses) RB_RETURN_IF_ERROR(Check(status));
    return absl::OkStatus();
  }

  void ApplyAdagrad(const float* gradient) {
    float& squares = value_[dim_];
    squares += std::transform_reduce(gradient, gradient + dim_, gradient, 0.0F) / dim_;
    const float rate = options_.optimizer.lr / (std::sqrt(squares) + options_.optimizer.eps);
    for (size_t j = 0; j < dim_; ++j) value_[j] -= rate * gradient[j];
  }

  const PlainRocksDbOptions options_;
  const size_t dim_;
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<float> value_;
  absl::flat_hash_map<int64_t, size_t> slot_of_;
  std::vector<uint64_t> keys_;
  std::vector<size_t> slots_;
  std::vector<float> sums_;
  std::vector<rocksdb::PinnableSlice> fetched_;  // After db_, whose blocks it pins.
  rocksdb::WriteBatch writes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PlainRocksDb>> PlainRocksDb::Make(
    const PlainRocksDbOptions& options) {
  auto db = std::make_unique<Database>(options);
  RB_RETURN_IF_ERROR(db->Open());
  return db;
}

}  // namespace rowbank::bench
