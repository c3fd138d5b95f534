// Looks for damage in the files of stores.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "storage/environment.h"
#include "storage/store.h"

namespace rowbank::storage {

struct Findings {
  std::vector<std::string> problems;  // Each message names the damaged file.
  int64_t files = 0;                  // The files that were read. Hard links count once.
  int64_t bytes = 0;
};

// Reads all of one table file. Returns DataLoss with RocksDB's description of any damage.
absl::Status CheckTableFile(Environment& environment, const std::string& path);

// Reads every byte that a store depends on, bypassing its caches, and changes nothing. After a
// problem it goes on as far as it can. One thread at a time may call it.
class Verifier {
 public:
  // It stops between two files once `cancelled` is true. `findings` must outlive it.
  Verifier(Findings& findings, std::function<bool()> cancelled);

  // Checks the log and the database of a store. `open` is that store if it is running. Without an
  // identity it uses the one in the log. Returns the latest value of `wanted`, if that is readable.
  std::optional<std::string> CheckStore(const std::string& directory,
                                        std::optional<uint64_t> identity, Store* open,
                                        const Key& wanted);

  // Checks the database of a snapshot that belongs to the store that was checked last.
  void CheckCut(const std::string& path);

 private:
  struct TableFile {
    std::string path;
    uint64_t bytes;
  };

  // Records an error as a problem. Returns whether the status is OK.
  bool Note(const absl::Status& status);
  // Returns nullopt if RocksDB's manifest cannot be read.
  std::optional<std::vector<TableFile>> ListFiles(const std::string& database);
  // Returns whether all of the files are intact.
  bool CheckFiles(const std::vector<TableFile>& files);
  absl::Status CheckFile(const TableFile& file);
  // `start` is the database's checkpoint, if known. The log must reach `committed`.
  absl::Status CheckLog(const std::string& path, const std::optional<LogCursor>& start,
                        uint64_t committed, const Key& wanted, std::optional<std::string>& value);

  Environment environment_;
  Findings& findings_;
  const std::function<bool()> cancelled_;
  uint64_t identity_ = 0;
  // The damage found in each file, if any, by its inode, size and modification time.
  std::map<std::tuple<uint64_t, uint64_t, int64_t>, std::string> read_files_;
};

}  // namespace rowbank::storage
