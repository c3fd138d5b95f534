#include "client/ops/shard_follower.h"

#include <algorithm>
#include <string_view>

#include "absl/hash/hash.h"
#include "client/engine/cluster.h"
#include "proto/change_protocol.h"

namespace rowbank::client {

void ShardFollower::Ask(v1::ChangePageRequest& request) const {
  *request.mutable_seen() = cursor_->seen();
  v1::ChangePosition position;
  position.set_block(cursor_->block());
  position.set_mark(cursor_->mark());
  if (cursor_->scanning()) {
    *request.mutable_scan()->mutable_from() = position;
    if (cursor_->has_after_id()) request.mutable_scan()->set_after_id(cursor_->after_id());
  } else if (waiting_.empty()) {
    *request.mutable_list()->mutable_from() = position;
    if (end_block_) request.mutable_list()->set_end_block(*end_block_);
  } else {
    const size_t count = std::min(waiting_.size(), wire::RowsInChangePage(spec_->dim));
    for (size_t i = 0; i < count; ++i) request.mutable_fetch()->add_ids(waiting_[i].id);
  }
}

bool ShardFollower::Fits(const v1::ChangePage& page) const {
  if (page.values_size() != int64_t{page.ids_size()} * spec_->dim ||
      page.keys_size() != (has_keys() ? page.ids_size() : 0)) {
    return false;
  }
  if (cursor_->scanning()) return true;
  if (!waiting_.empty()) return page.fetched() > 0 && page.fetched() <= waiting_.size();
  const uint64_t end = end_block_.value_or(page.end().block());
  return page.has_end() != end_block_.has_value() &&
         page.next().block() == cursor_->block() + page.blocks_size() &&
         page.next().block() <= end && (page.blocks_size() > 0 || cursor_->block() == end) &&
         std::ranges::all_of(page.blocks(), [this](const v1::ChangeBlock& block) {
           return block.deleted_keys_size() == (has_keys() ? block.deleted_size() : 0);
         });
}

absl::Status ShardFollower::Take(const v1::ChangePage& page, ChangeBatch& batch) {
  if (!Fits(page)) return MalformedReply();
  if (page.seen().position() > cursor_->seen().position()) *cursor_->mutable_seen() = page.seen();
  if (cursor_->scanning()) {
    TakeScan(page, batch);
    return absl::OkStatus();
  }
  waiting_.empty() ? TakeList(page) : TakeFetch(page, batch);
  cursor_->set_block(waiting_.empty() ? listed_to_.block() : waiting_.front().block);
  cursor_->set_mark(waiting_.empty() ? listed_to_.mark() : waiting_.front().mark);
  return absl::OkStatus();
}

// The rows that change most often come early, so those are the ones that it remembers.
bool ShardFollower::IsNew(uint64_t token) {
  return seen_.size() < most_ids_ ? seen_.insert(token).second : !seen_.contains(token);
}

void ShardFollower::AddRow(const v1::ChangePage& page, int index, ChangeBatch& batch) const {
  const float* const row = page.values().data() + static_cast<size_t>(index) * spec_->dim;
  batch.ids.push_back(page.ids(index));
  batch.values.insert(batch.values.end(), row, row + spec_->dim);
  if (has_keys()) batch.keys.Add(page.keys(index));
}

void ShardFollower::TakeScan(const v1::ChangePage& page, ChangeBatch& batch) {
  for (int i = 0; i < page.ids_size(); ++i) AddRow(page, i, batch);
  cursor_->set_scanning(page.has_after_id());
  page.has_after_id() ? cursor_->set_after_id(page.after_id()) : cursor_->clear_after_id();
}

void ShardFollower::TakeList(const v1::ChangePage& page) {
  if (page.has_end()) end_block_ = page.end().block();
  deleted_keys_.clear();
  uint64_t number = cursor_->block();
  for (const v1::ChangeBlock& block : page.blocks()) {
    const auto name = [&](int64_t id) {
      if (IsNew(id)) waiting_.push_back({id, number, block.mark(), -1});
    };
    std::ranges::for_each(block.changed(), name);
    if (!has_keys()) std::ranges::for_each(block.deleted(), name);
    for (int i = 0; i < block.deleted_keys_size(); ++i) {
      const std::string& key = block.deleted_keys(i);
      if (!IsNew(absl::Hash<std::string>()(key))) continue;
      waiting_.push_back(
          {block.deleted(i), number, block.mark(), static_cast<int32_t>(deleted_keys_.size())});
      deleted_keys_.Add(key);
    }
    ++number;
  }
  listed_to_ = page.next();
}

// Only a row's delete tells its key. So with keys, a change of a row that is gone is left to that
// delete, and the delete of a row that is back to that change.
void ShardFollower::TakeFetch(const v1::ChangePage& page, ChangeBatch& batch) {
  int index = 0;
  for (uint32_t i = 0; i < page.fetched(); ++i) {
    const Named named = waiting_.front();
    waiting_.pop_front();
    const bool stored = index < page.ids_size() && page.ids(index) == named.id;
    if (named.deleted_key >= 0) {
      const std::string_view key = deleted_keys_[named.deleted_key];
      if (!stored || page.keys(index) != key) {
        batch.deleted.push_back(named.id);
        batch.deleted_keys.Add(key);
      }
    } else if (stored) {
      AddRow(page, index, batch);
    } else if (!has_keys()) {
      batch.deleted.push_back(named.id);
    }
    if (stored) ++index;
  }
}

}  // namespace rowbank::client
