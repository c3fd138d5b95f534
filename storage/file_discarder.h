#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "storage/store.h"

namespace rowbank::storage {

// Replaces compaction, at a fraction of its cost, for a store whose cache holds every value. It has
// a checkpoint write again the few values that only the oldest files hold, and then discards those
// files. With a RocksDB that cannot discard, it leaves the work to compaction. The store must
// outlive it. One thread at a time may call it.
class FileDiscarder {
 public:
  explicit FileDiscarder(Store& store)
      : state_(store.state()), checkpointer_(store.checkpointer()) {}

  // Checkpoints the store, and discards old files if the cache is complete and they are too large.
  absl::Status CheckpointAndDiscard();

 private:
  // Lists the files, oldest first, and gives new ones their tickets.
  std::vector<Database::File> NoteFiles();
  // Makes dirty every value with a ticket below `ticket`. Returns the ticket that has to be written
  // before the database can do without the old copies, or nullopt if it may have missed a value.
  std::optional<uint64_t> MarkOldValuesDirty(uint64_t ticket);

  StoreState& state_;
  Checkpointer& checkpointer_;
  // By file name. A value whose latest version lies in that file has a lower ticket than this.
  absl::flat_hash_map<std::string, uint64_t> file_tickets_;
};

}  // namespace rowbank::storage
