#include "client/engine/scan.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "client/engine/pager.h"
#include "core/row_layout.h"
#include "core/status.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

absl::StatusOr<ScanPage> ScanPage::Take(const RemoteTable& table, size_t value_bytes,
                                        v1::ScanShardRequest& request, v1::ScanShardResponse& reply,
                                        size_t max_bytes) {
  const size_t row_bytes = sizeof(int64_t) + value_bytes;
  if (reply.payload().size() % row_bytes != 0) return MalformedReply();
  const size_t count = reply.payload().size() / row_bytes;
  const size_t bytes = reply.payload().size() + wire::WeightOf(reply.keys());
  ScanPage page = {.rows = count, .payload = std::move(*reply.mutable_payload())};
  if (count == 0) return page;
  if (bytes > max_bytes) {
    page.rows = std::max<size_t>(count * max_bytes / bytes, 1);
    page.payload.erase(page.rows * sizeof(int64_t), (count - page.rows) * sizeof(int64_t));
    page.payload.resize(page.rows * row_bytes);
    page.payload.shrink_to_fit();
  }
  request.set_after_id(page.ids().back());
  if (table.spec().keys != KeyType::kString) return page;
  RB_ASSIGN_OR_RETURN(const std::vector<std::string_view> keys, wire::KeysIn(reply.keys(), count));
  for (size_t i = 0; i < page.rows; ++i) page.keys.Add(keys[i]);
  return page;
}

absl::Status ScanPages(const Cluster& cluster,
                       wire::Rpc<v1::ScanShardRequest, v1::ScanShardResponse> method,
                       const RemoteTable& table, size_t value_bytes,
                       absl::FunctionRef<absl::Status(const ScanPage&)> visit,
                       const net::CallContext& context, bool as_stored) {
  v1::ScanShardRequest first;
  table.FillRef(*first.mutable_table());
  first.set_as_stored(as_stored);
  ShardPager pager(cluster, method, first);
  for (int shard = 0; shard < cluster.shard_count(); ++shard) {
    while (!pager.ended(shard)) {
      ScanPage page;
      const auto take = [&](auto& request, auto& reply) -> absl::StatusOr<bool> {
        RB_ASSIGN_OR_RETURN(page, ScanPage::Take(table, value_bytes, request, reply));
        return page.rows > 0;
      };
      RB_RETURN_IF_ERROR(WithTableName(table.spec().name, pager.Fetch({&shard, 1}, take, context)));
      if (page.rows == 0) break;
      RB_RETURN_IF_ERROR(visit(page));
      if (context.IsInterrupted()) return absl::CancelledError("interrupted");
    }
  }
  return absl::OkStatus();
}

absl::Status ScanRows(const Cluster& cluster, const RemoteTable& table,
                      const std::function<absl::Status(const RowBatch&)>& visit,
                      const net::CallContext& context, bool as_stored) {
  const RowLayout layout(table.spec());
  const auto as_batch = [&](const ScanPage& page) {
    return visit({page.ids(), page.values<float>(), page.keys.empty() ? nullptr : &page.keys});
  };
  return ScanPages(cluster, wire::kScanShard, table,
                   as_stored ? layout.stored_bytes() : layout.value_bytes(), as_batch, context,
                   as_stored);
}

}  // namespace rowbank::client
