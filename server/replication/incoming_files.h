#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "rowbank/v1/replication.pb.h"
#include "storage/environment.h"

namespace rowbank::server {

// Removes a directory with all that is in it, if it is there.
void RemoveTree(const std::string& path);

// Holds the files that a primary sends, until they make a store or a snapshot. It keeps them under
// their numbers, so that a request names no path. One thread at a time may use it.
class IncomingFiles {
 public:
  IncomingFiles(storage::Environment& environment, std::string directory)
      : environment_(environment), directory_(std::move(directory)) {}

  // Appends a piece to a file. Repeating a call changes nothing.
  absl::Status Receive(const v1::StageRequest& request, std::string_view bytes);

  // The first adds a snapshot to the directory `store`, and the second replaces that directory.
  // Both are durable when they return. They refuse files that do not open as a database of the
  // shard with that identity.
  absl::Status InstallSnapshot(const v1::InstallRequest& request, const std::string& store,
                               uint64_t identity);
  absl::Status InstallStore(const v1::InstallRequest& request, const std::string& store,
                            uint64_t identity);

  // Takes the store's directory away in one step, and then deletes it.
  absl::Status Discard(const std::string& store);
  void Clear();

 private:
  std::string PathOf(uint64_t file) const;
  absl::Status MakeDirectory(const std::string& path);
  absl::Status Assemble(const v1::InstallRequest& request, const std::string& path,
                        uint64_t identity);

  storage::Environment& environment_;
  const std::string directory_;
  std::set<uint64_t> sound_;  // The files that have been checked.
};

}  // namespace rowbank::server
