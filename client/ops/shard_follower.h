// One pass over one shard's changes. It makes requests and takes replies, and sends nothing itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "rowbank/changes.h"
#include "rowbank/spec.h"
#include "rowbank/v1/change_shards.pb.h"

namespace rowbank::client {

// If the cursor asks for a scan, the follower first reads the shard's remaining rows. Then it lists
// the blocks of the change log up to a fixed end, and fetches each row that they name. A fetched
// row has all of its changes up to that end, so it is fetched only for the first block that names
// it. One thread may use it at a time.
class ShardFollower {
 public:
  // The follower advances `cursor` past the changes that it adds to a batch. It remembers
  // `most_ids` ids, and may repeat the others. The spec and the cursor must outlive it.
  ShardFollower(const TableSpec& spec, v1::ChangeCursor::Shard& cursor, size_t most_ids)
      : spec_(&spec), cursor_(&cursor), most_ids_(most_ids) {}

  // Makes the pass end with its scan.
  void SkipBlocks() { end_block_ = cursor_->block(); }

  bool done() const { return !cursor_->scanning() && cursor_->block() == end_block_; }

  // Fills in the request for the next page.
  void Ask(v1::ChangePageRequest& request) const;
  // Adds the changes in that page to `batch`. After an error nothing has changed.
  absl::Status Take(const v1::ChangePage& page, ChangeBatch& batch);

 private:
  // A row that a block names.
  struct Named {
    int64_t id;
    uint64_t block;
    uint32_t mark;
    int32_t deleted_key;  // An index into deleted_keys_, or -1.
  };

  bool has_keys() const { return spec_->keys == KeyType::kString; }
  bool Fits(const v1::ChangePage& page) const;
  bool IsNew(uint64_t token);
  void AddRow(const v1::ChangePage& page, int index, ChangeBatch& batch) const;
  void TakeScan(const v1::ChangePage& page, ChangeBatch& batch);
  void TakeList(const v1::ChangePage& page);
  void TakeFetch(const v1::ChangePage& page, ChangeBatch& batch);

  const TableSpec* spec_;
  v1::ChangeCursor::Shard* cursor_;
  size_t most_ids_;
  std::optional<uint64_t> end_block_;
  absl::flat_hash_set<uint64_t> seen_;
  // These describe the blocks that were listed last.
  std::deque<Named> waiting_;
  Keys deleted_keys_;
  v1::ChangePosition listed_to_;
};

}  // namespace rowbank::client
