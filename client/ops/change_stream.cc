#include "client/ops/change_stream.h"

#include <span>
#include <string>
#include <utility>

#include "client/engine/pager.h"
#include "client/ops/change_cursor.h"
#include "core/status.h"
#include "proto/change_protocol.h"

namespace rowbank::client {

absl::StatusOr<std::unique_ptr<ChangeStream>> ChangeStream::Open(const Cluster& cluster,
                                                                 std::shared_ptr<RemoteTable> table,
                                                                 std::string_view since,
                                                                 StreamLimits limits) {
  std::unique_ptr<ChangeStream> stream(new ChangeStream(cluster, std::move(table), limits));
  RB_ASSIGN_OR_RETURN(stream->cursor_, DecodeCursor(since, cluster.map(), *stream->table_));
  RB_RETURN_IF_ERROR(wire::CheckFollowable(stream->table_->spec()));
  return stream;
}

absl::StatusOr<ChangeBatch> ChangeStream::Next(const net::CallContext& context) {
  if (cursor_.shards().empty())
    RB_RETURN_IF_ERROR(WithTableName(table_->spec().name, Begin(context)));
  while (batch_.ids.empty() && batch_.deleted.empty() && !batch_.caught_up) {
    for (; next_shard_ < cursor_.shards_size() && active_.size() < limits_.shards_at_once;
         ++next_shard_) {
      ShardFollower follower(table_->spec(), *cursor_.mutable_shards(next_shard_),
                             limits_.ids_remembered / limits_.shards_at_once);
      if (began_) follower.SkipBlocks();
      active_.push_back({next_shard_, std::move(follower)});
    }
    const absl::Status advanced = Advance(context);
    std::erase_if(active_, [](const Active& one) { return one.follower.done(); });
    batch_.caught_up = active_.empty() && next_shard_ == cursor_.shards_size();
    RB_RETURN_IF_ERROR(WithTableName(table_->spec().name, advanced));
  }
  if (batch_.caught_up) {
    began_ = false;
    next_shard_ = 0;
  }
  batch_.cursor = EncodeCursor(cursor_);
  return std::exchange(batch_, {});
}

v1::ChangePageRequest ChangeStream::RequestTo(int shard) const {
  v1::ChangePageRequest request;
  request.set_cluster_id(cluster_.map().cluster_id);
  table_->FillRef(*request.mutable_table());
  request.set_shard(shard);
  return request;
}

// All at once, before any row: a follower may apply a batch and die before it keeps the cursor. The
// cursor before must then still tell it of those rows' deletes.
absl::Status ChangeStream::Begin(const net::CallContext& context) {
  v1::ChangeCursor cursor = cursor_;
  std::vector<v1::ChangePageRequest> requests;
  while (requests.size() < cluster_.shard_count()) {
    requests.emplace_back(RequestTo(cursor.shards_size())).mutable_begin();
    cursor.add_shards()->set_scanning(true);
  }
  RB_RETURN_IF_ERROR(SendToShards(
      cluster_, wire::kReadChangePage, requests,
      [&](size_t i, v1::ChangePage& page) {
        v1::ChangeCursor::Shard& shard = *cursor.mutable_shards(static_cast<int>(i));
        shard.set_block(page.end().block());
        shard.set_mark(page.end().mark());
        return absl::OkStatus();
      },
      context));
  cursor_ = std::move(cursor);
  began_ = true;
  return absl::OkStatus();
}

absl::Status ChangeStream::Advance(const net::CallContext& context) {
  std::vector<v1::ChangePageRequest> requests;
  requests.reserve(active_.size());
  for (const Active& one : active_) one.follower.Ask(requests.emplace_back(RequestTo(one.shard)));
  return SendToShards(
      cluster_, wire::kReadChangePage, requests,
      [this](size_t i, v1::ChangePage& page) { return active_[i].follower.Take(page, batch_); },
      context);
}

}  // namespace rowbank::client
