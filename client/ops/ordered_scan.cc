#include "client/ops/ordered_scan.h"

#include <deque>
#include <functional>
#include <queue>
#include <tuple>
#include <utility>

#include "client/engine/pager.h"
#include "client/engine/scan.h"
#include "core/row_codec.h"
#include "core/status.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

constexpr size_t kBatchBytes = size_t{4} << 20;
// The memory for one page of every shard. With very many shards, only the start of a page is kept.
constexpr size_t kPagesBytes = size_t{48} << 20;

struct BufferedPage : ScanPage {
  size_t next = 0;  // The first row that has not been merged.
};

// The input of the merge: a page or two of each shard.
class MergeBuffers {
 public:
  MergeBuffers(const Cluster& cluster, const RemoteTable& table)
      : table_(table), pager_(cluster, wire::kScanShard, table), pages_(cluster.shard_count()) {}

  // Returns the page with the shard's next row, or null at the end of the shard.
  absl::StatusOr<BufferedPage*> Front(int shard, const net::CallContext& context) {
    std::deque<BufferedPage>& pages = pages_[shard];
    if (!pages.empty() && pages.front().next == pages.front().rows) pages.pop_front();
    if (pages.empty() && !pager_.ended(shard)) RB_RETURN_IF_ERROR(table_.Named(Refill(context)));
    return pages.empty() ? nullptr : &pages.front();
  }

 private:
  // Shards run out at about the same id, so all that are on their last page get another at once.
  absl::Status Refill(const net::CallContext& context) {
    std::vector<int> shards;
    for (int shard = 0; shard < std::ssize(pages_); ++shard) {
      if (!pager_.ended(shard) && pages_[shard].size() <= 1) shards.push_back(shard);
    }
    const auto take = [&](auto& request, auto& reply) -> absl::StatusOr<bool> {
      RB_ASSIGN_OR_RETURN(ScanPage page,
                          ScanPage::Take(table_, sizeof(float) * table_.dim(), request, reply,
                                         kPagesBytes / pages_.size()));
      if (page.rows == 0) return false;
      pages_[request.shard()].push_back({std::move(page)});
      return true;
    };
    return pager_.Fetch(shards, take, context);
  }

  const RemoteTable& table_;
  ShardPager<v1::ScanShardRequest, v1::ScanShardResponse> pager_;
  std::vector<std::deque<BufferedPage>> pages_;
};

// Gathers rows into batches.
class Batches {
 public:
  Batches(const TableSpec& spec, absl::FunctionRef<absl::Status(OwnedRows&)> visit)
      : spec_(spec), visit_(visit) {}

  absl::Status Add(BufferedPage& page) {
    const size_t i = page.next++;
    const std::span<const float> values = page.values<float>().subspan(i * spec_.dim, spec_.dim);
    rows_.ids.push_back(page.ids()[i]);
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
  MergeBuffers pages(cluster, table);
  Batches batches(table.spec(), visit);
  using Head = std::tuple<int64_t, int, BufferedPage*>;  // A shard's next id, the shard, its page.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto advance = [&](int shard) {
    RB_ASSIGN_OR_RETURN(BufferedPage* const page, pages.Front(shard, context));
    if (page != nullptr) heads.emplace(page->ids()[page->next], shard, page);
    return absl::OkStatus();
  };
  int64_t next_id = 0;
  const auto fill_to = [&](int64_t end) {
    while (every_row && next_id < end) RB_RETURN_IF_ERROR(batches.AddUnwritten(next_id++));
    return absl::OkStatus();
  };

  for (int shard = 0; shard < cluster.shard_count(); ++shard) RB_RETURN_IF_ERROR(advance(shard));
  while (!heads.empty()) {
    const auto [id, shard, page] = heads.top();
    heads.pop();
    RB_RETURN_IF_ERROR(fill_to(id));
    RB_RETURN_IF_ERROR(batches.Add(*page));
    ++next_id;
    RB_RETURN_IF_ERROR(advance(shard));
  }
  RB_RETURN_IF_ERROR(fill_to(table.live()->rows.value_or(0)));
  return batches.Flush();
}

}  // namespace rowbank::client
