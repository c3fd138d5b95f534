// Looks for damage in the files of stores.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "storage/environment.h"
#include "storage/store.h"

namespace rowbank::storage {

struct Findings {
  std::vector<std::string> problems;  // Each names its file.
  int64_t files = 0;                  // That were read. Hard links count once.
  int64_t bytes = 0;
};

// Reads all of one file of a database. A DataLoss has RocksDB's words for the damage.
absl::Status CheckTableFile(Environment& environment, const std::string& path);

// Reads every byte that a store depends on, past its caches, and changes nothing. It goes on after
// each problem as far as it can. For one thread.
class Verifier {
 public:
  // It gives up between two files once `cancelled`. `findings` must outlive it.
  Verifier(Findings& findings, std::function<bool()> cancelled);

  // Checks the log and the database of a store. `open` is that store if it is running. Without an
  // identity it goes by the log's. Returns the latest value of `wanted`, if that can be told.
  std::optional<std::string> CheckStore(const std::string& directory,
                                        std::optional<uint64_t> identity, Store* open,
                                        const Key& wanted);

  // Checks a database that no longer changes, of the store that was checked last.
  void CheckCut(const std::string& path);

 private:
  struct TableFile {
    std::string path;
    uint64_t bytes;
  };

  // Whether the status is OK.
  bool Note(const absl::Status& status);
  // Nothing if RocksDB's manifest cannot be read.
  std::optional<std::vector<TableFile>> ListFiles(const std::string& database);
  // Whether they are all whole.
  bool CheckFiles(const std::vector<TableFile>& files);
  absl::Status CheckFile(const TableFile& file);
  // `start` is the database's checkpoint, if known. The log must reach `committed`.
  absl::Status CheckLog(const std::string& path, const std::optional<LogCursor>& start,
                        uint64_t committed, const Key& wanted, std::optional<std::string>& value);

  Environment environment_;
  Findings& findings_;
  const std::function<bool()> cancelled_;
  uint64_t identity_ = 0;
  // By inode, size and time of writing.
  std::map<std::tuple<uint64_t, uint64_t, int64_t>, std::string> read_files_;
};

}  // namespace rowbank::storage
