#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "storage/file_discarder.h"
#include "storage/store.h"
#include "tests/storage/row_key.h"
#include "tests/support/fault_fs.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::storage {

using Contents = std::map<int64_t, std::string>;

// How long a test waits for the work of a background thread.
inline constexpr absl::Duration kBackgroundTimeout = absl::Seconds(30);

// A store on a disk of its own that can be made to fail.
class Rig {
 public:
  explicit Rig(size_t cache_bytes = 512 << 10, uint64_t log_bytes = 256 << 10)
      : options_{directory_ / "shard", 42, cache_bytes, log_bytes} {
    EXPECT_OK(Store::Create(environment_, options_));
    EXPECT_OK(Reopen());
  }

  test::FaultFs& fs() { return *fs_; }
  Environment& environment() { return environment_; }
  StoreOptions& options() { return options_; }
  Store& store() { return *store_; }
  FileDiscarder& discarder() { return *discarder_; }

  void Crash() { store_ = nullptr; }
  absl::Status Reopen() {
    Crash();
    RB_ASSIGN_OR_RETURN(store_, Store::Open(environment_, options_));
    discarder_.emplace(*store_);
    return absl::OkStatus();
  }

  absl::Status Put(int64_t first, int count, const std::string& value, uint32_t table = 1) {
    Batch batch;
    for (int64_t id = first; id < first + count; ++id) batch.Put(Row(id, table), value);
    return store_->Write(batch);
  }
  absl::Status Drop(uint32_t table) {
    Batch batch;
    batch.DropTable(table);
    return store_->Write(batch, {.sync = true, .urgent = true});
  }

  // The values of the ids [0, count).
  absl::StatusOr<Contents> Read(int count, uint32_t table = 1) {
    std::vector<Key> keys;
    for (int id = count; id-- > 0;) keys.push_back(Row(id, table));
    Contents contents;
    RB_RETURN_IF_ERROR(store_->Read(keys, 0, [&](size_t i, std::optional<std::string_view> value) {
      if (value) contents[keys[i].id] = *value;
    }));
    return contents;
  }

  std::vector<std::filesystem::path> TableFiles() const {
    std::vector<std::filesystem::path> files;
    for (const auto& file : std::filesystem::directory_iterator(options_.directory + "/db")) {
      if (file.path().extension() == ".sst") files.push_back(file.path());
    }
    std::ranges::sort(files);
    return files;
  }

 private:
  test::TempDir directory_;
  std::shared_ptr<test::FaultFs> fs_ = std::make_shared<test::FaultFs>(directory_.path());
  Environment environment_{directory_.path(), 1 << 20, fs_};
  StoreOptions options_;
  std::unique_ptr<Store> store_;
  std::optional<FileDiscarder> discarder_;
};

// Random batches, and what the store must hold after each number of them.
class History {
 public:
  static constexpr int kIds = 1500;

  explicit History(int seed) : random_(seed) {}

  absl::Status WriteNext(Store& store, bool sync) {
    Contents next = states_.back();
    Batch batch;
    batch.Put(Row(0), next[0] = std::to_string(states_.size()));
    for (size_t n = random_() % 150; n > 0; --n) {
      const auto id = static_cast<int64_t>(1 + random_() % (kIds - 1));
      if (random_() % 10 == 0) {
        next.erase(id);
        batch.Delete(Row(id));
      } else {
        batch.Put(Row(id), next[id] = next[0] + std::string(400, static_cast<char>(random_())));
      }
    }
    const absl::Status written = store.Write(batch, {.sync = sync});
    if (written.ok()) acknowledged_ = states_.size();
    if (written.ok() || (!store.failure().ok() && states_.size() == acknowledged_ + 1)) {
      states_.push_back(std::move(next));
    }
    return written;
  }

  size_t acknowledged() const { return acknowledged_; }

  // Checks that `contents` is the state after some number of batches, goes back to it, and returns
  // that number.
  size_t RewindTo(const Contents& contents) {
    const size_t count = contents.contains(0) ? std::stoul(contents.at(0)) : 0;
    EXPECT_TRUE(count < states_.size() && contents == states_[count]) << "not a prefix";
    states_.resize(count + 1);
    return acknowledged_ = count;
  }

 private:
  std::mt19937 random_;
  std::vector<Contents> states_ = {{}};
  size_t acknowledged_ = 0;
};

}  // namespace rowbank::storage
