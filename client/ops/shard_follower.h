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

// It scans the shard's rows, or finishes doing so, if the cursor asks for that. Then it lists
// the blocks up to an end, and fetches each row that they name. A row that is fetched has all of
// its changes up to that end, so it is fetched only where it first comes.
class ShardFollower {
 public:
  // It moves `cursor` on past whatever it has added to a batch. It remembers `most_ids` ids, and
  // may repeat the others. The spec and the cursor must outlive it.
  ShardFollower(const TableSpec& spec, v1::ChangeCursor::Shard& cursor, size_t most_ids)
      : spec_(&spec), cursor_(&cursor), most_ids_(most_ids) {}

  // Makes the pass end with its scan.
  void SkipBlocks() { end_block_ = cursor_->block(); }

  bool done() const { return !cursor_->scanning() && cursor_->block() == end_block_; }

  // Says which page it needs next.
  void Ask(v1::ChangePageRequest& request) const;
  // Takes that page. After an error nothing has changed.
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
  // Of the blocks that were listed last.
  std::deque<Named> waiting_;
  Keys deleted_keys_;
  v1::ChangePosition listed_to_;
};

}  // namespace rowbank::client
