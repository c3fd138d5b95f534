#include "client/ops/ordered_scan.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <queue>
#include <string>
#include <tuple>
#include <utility>

#include "client/engine/pages.h"
#include "core/row_codec.h"
#include "core/status.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

constexpr size_t kBatchBytes = size_t{4} << 20;
// For a page of every shard. With very many shards, only the start of each page is kept.
constexpr size_t kPagesBytes = size_t{48} << 20;

struct Page {
  std::string payload;
  std::span<const int64_t> ids;
  std::span<const float> values;
  Keys keys;
  size_t next = 0;
};

struct ShardRows {
  std::deque<Page> pages;
  std::optional<int64_t> last_id;
  bool ended = false;
};

// Keeps each shard supplied with pages.
class Pages {
 public:
  Pages(const Cluster& cluster, const RemoteTable& table)
      : cluster_(cluster), table_(table), shards_(cluster.map().owners.size()) {}

  size_t shards() const { return shards_.size(); }

  // The page with the shard's next row, or null at its end.
  absl::StatusOr<Page*> Front(size_t shard, const net::CallContext& context) {
    std::deque<Page>& pages = shards_[shard].pages;
    if (!pages.empty() && pages.front().next == pages.front().ids.size()) pages.pop_front();
    if (pages.empty() && !shards_[shard].ended) RB_RETURN_IF_ERROR(table_.Named(Fetch(context)));
    return pages.empty() ? nullptr : &pages.front();
  }

 private:
  // Shards run out at about the same id, so all that are on their last page get another at once.
  absl::Status Fetch(const net::CallContext& context) {
    std::vector<v1::ScanShardRequest> requests;
    for (uint32_t shard = 0; shard < shards(); ++shard) {
      const ShardRows& rows = shards_[shard];
      if (rows.ended || rows.pages.size() > 1) continue;
      v1::ScanShardRequest& request = requests.emplace_back();
      request.set_cluster_id(cluster_.map().cluster_id);
      table_.FillRef(*request.mutable_table());
      request.set_shard(shard);
      if (rows.last_id) request.set_after_id(*rows.last_id);
    }
    const auto take = [&](size_t i, v1::ScanShardResponse& reply) {
      return Take(reply, shards_[requests[i].shard()]);
    };
    return SendToShards<v1::ScanShardResponse>(cluster_, wire::kScanShard, std::span(requests),
                                               take, context);
  }

  absl::Status Take(v1::ScanShardResponse& reply, ShardRows& rows) const {
    const size_t value_bytes = sizeof(float) * table_.dim();
    const size_t count = reply.payload().size() / (sizeof(int64_t) + value_bytes);
    if (reply.payload().size() != count * (sizeof(int64_t) + value_bytes)) {
      return absl::InternalError("the reply does not fit the request");
    }
    rows.ended = count == 0;
    if (rows.ended) return absl::OkStatus();
    const size_t bytes = reply.payload().size() + wire::WeightOf(reply.keys());
    const size_t kept = std::clamp<size_t>(count * (kPagesBytes / shards()) / bytes, 1, count);
    Page& page = rows.pages.emplace_back();
    page.payload = std::move(*reply.mutable_payload());
    if (kept < count) {
      page.payload.erase(kept * sizeof(int64_t), (count - kept) * sizeof(int64_t));
      page.payload.resize(kept * (sizeof(int64_t) + value_bytes));
      page.payload.shrink_to_fit();
    }
    page.ids = {reinterpret_cast<const int64_t*>(page.payload.data()), kept};
    page.values = {reinterpret_cast<const float*>(page.ids.data() + kept), kept * table_.dim()};
    rows.last_id = page.ids.back();
    if (table_.spec().keys != KeyType::kString) return absl::OkStatus();
    RB_ASSIGN_OR_RETURN(const std::vector<std::string_view> keys,
                        wire::KeysIn(reply.keys(), count));
    for (size_t i = 0; i < kept; ++i) page.keys.Add(keys[i]);
    return absl::OkStatus();
  }

  const Cluster& cluster_;
  const RemoteTable& table_;
  std::vector<ShardRows> shards_;
};

// Gathers rows into batches.
class Batches {
 public:
  Batches(const TableSpec& spec, absl::FunctionRef<absl::Status(OwnedRows&)> visit)
      : spec_(spec), visit_(visit) {}

  absl::Status Add(Page& page) {
    const size_t i = page.next++;
    const std::span<const float> values = page.values.subspan(i * spec_.dim, spec_.dim);
    rows_.ids.push_back(page.ids[i]);
    rows_.values.insert(rows_.values.end(), values.begin(), values.end());
    if (!page.keys.empty()) rows_.keys.Add(page.keys[i]);
    return FlushIfFull();
  }

  absl::Status AddUnwritten(int64_t id) {
    rows_.ids.push_back(id);
    rows_.values.resize(rows_.values.size() + spec_.dim);
    float* const values = std::span(rows_.values).last(spec_.dim).data();
    if (id != spec_.padding_id) RowCodec(spec_).InitialValues(id, values);
    return FlushIfFull();
  }

  absl::Status Flush() {
    if (!rows_.ids.empty()) RB_RETURN_IF_ERROR(visit_(rows_));
    rows_.ids.clear();
    rows_.values.clear();
    rows_.keys.clear();
    return absl::OkStatus();
  }

 private:
  absl::Status FlushIfFull() {
    const size_t bytes = sizeof(float) * rows_.values.size() +
                         3 * sizeof(int64_t) * rows_.ids.size() + rows_.keys.total_bytes();
    return bytes < kBatchBytes ? absl::OkStatus() : Flush();
  }

  const TableSpec& spec_;
  const absl::FunctionRef<absl::Status(OwnedRows&)> visit_;
  OwnedRows rows_;
};

}  // namespace

absl::Status ScanInOrder(const Cluster& cluster, const RemoteTable& table, bool every_row,
                         absl::FunctionRef<absl::Status(OwnedRows&)> visit,
                         const net::CallContext& context) {
  Pages pages(cluster, table);
  Batches batches(table.spec(), visit);
  using Head = std::tuple<int64_t, size_t, Page*>;  // A shard's next id, the shard, and the page.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto advance = [&](size_t shard) {
    RB_ASSIGN_OR_RETURN(Page* const page, pages.Front(shard, context));
    if (page != nullptr) heads.emplace(page->ids[page->next], shard, page);
    return absl::OkStatus();
  };
  int64_t next_id = 0;
  const auto fill_to = [&](int64_t end) {
    while (every_row && next_id < end) RB_RETURN_IF_ERROR(batches.AddUnwritten(next_id++));
    return absl::OkStatus();
  };

  for (size_t shard = 0; shard < pages.shards(); ++shard) RB_RETURN_IF_ERROR(advance(shard));
  while (!heads.empty()) {
    const auto [id, shard, page] = heads.top();
    heads.pop();
    RB_RETURN_IF_ERROR(fill_to(id));
    RB_RETURN_IF_ERROR(batches.Add(*page));
    ++next_id;
    RB_RETURN_IF_ERROR(advance(shard));
  }
  RB_RETURN_IF_ERROR(fill_to(table.spec().rows.value_or(0)));
  return batches.Flush();
}

}  // namespace rowbank::client
