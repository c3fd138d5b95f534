#include "client/engine/sparse_rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/ids.h"
#include "core/sparse_layout.h"
#include "proto/protocol.h"

namespace rowbank::client {

RowSet RowSet::Of(const SparsePattern& pattern, int shards) {
  const size_t count = pattern.rows.size();
  RowSet set;
  set.shard_starts.resize(shards + 1);
  for (const int64_t id : pattern.rows) ++set.shard_starts[ShardOf(id, shards) + 1];
  std::partial_sum(set.shard_starts.begin(), set.shard_starts.end(), set.shard_starts.begin());
  std::vector<uint32_t> ends = set.shard_starts;
  set.ids.resize(count);
  set.lengths.resize(count);
  set.starts.resize(count);
  for (size_t k = 0; k < count; ++k) {
    const uint32_t place = ends[ShardOf(pattern.rows[k], shards)]++;
    set.ids[place] = pattern.rows[k];
    set.lengths[place] = static_cast<uint32_t>(pattern.starts[k + 1] - pattern.starts[k]);
    set.starts[place] = pattern.starts[k];
  }
  set.offsets.resize(count + 1);
  for (size_t i = 0; i < count; ++i) set.offsets[i + 1] = set.offsets[i] + set.lengths[i];
  return set;
}

void RowSet::Add(int64_t id, uint32_t length, int64_t start) {
  ids.push_back(id);
  lengths.push_back(length);
  starts.push_back(start);
  offsets.push_back(offsets.back() + length);
}

PatternSummary Summarize(const SparsePattern& pattern) {
  PatternSummary summary = {.nnz = pattern.starts.back()};
  for (size_t k = 0; k < pattern.rows.size(); ++k) {
    for (int64_t at = pattern.starts[k]; at < pattern.starts[k + 1]; ++at) {
      summary.fingerprint += EntryHash(pattern.rows[k], pattern.columns[at]);
    }
  }
  return summary;
}

std::vector<Message> SplitSparse(const RowSet& rows, uint32_t share,
                                 const wire::SparseWeight& weight, std::span<const int> owners,
                                 std::span<uint32_t> part_counts) {
  std::vector<Message> messages;
  Packer packer(owners);
  const auto part_of = [&](int shard, uint32_t begin, uint32_t end) {
    return Part{shard, part_counts[shard]++, {{share, begin, end - begin}}};
  };
  if (rows.size() == 0) packer.Add(part_of(0, 0, 0), 0);
  for (int shard = 0; shard < static_cast<int>(owners.size()); ++shard) {
    const uint32_t last = rows.shard_starts[shard + 1];
    for (uint32_t begin = rows.shard_starts[shard], end = begin; begin < last; begin = end) {
      if (rows.lengths[begin] > wire::kMaxShortRow) {
        messages.push_back({owners[shard], {part_of(shard, begin, ++end)}, /*is_long=*/true});
        continue;
      }
      size_t sum = 0;
      for (; end < last && rows.lengths[end] <= wire::kMaxShortRow; ++end) {
        const size_t more = weight.Of(1, rows.lengths[end]);
        if (sum + more > wire::kMaxPartWeight) break;
        sum += more;
      }
      packer.Add(part_of(shard, begin, end), sum);
    }
  }
  for (Message& message : packer.Take()) messages.push_back(std::move(message));
  return messages;
}

std::vector<wire::Piece> NameRows(const std::shared_ptr<const RowSet>& rows,
                                  std::span<const Part> parts) {
  std::vector<wire::Piece> pieces(2 * parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto [share, begin, count] = parts[i].segments.front();
    pieces[i] = {rows, std::as_bytes(std::span(rows->ids).subspan(begin, count))};
    pieces[parts.size() + i] = {rows,
                                std::as_bytes(std::span(rows->lengths).subspan(begin, count))};
  }
  return pieces;
}

}  // namespace rowbank::client
