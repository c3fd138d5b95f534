// The methods of Write that keep its unsynced parts, and send them again.
#include <utility>

#include "client/engine/sparse_rows.h"
#include "client/engine/write.h"
#include "core/dtype.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

std::unique_ptr<Write> Write::WithoutParts() const {
  std::unique_ptr<Write> copy(new Write(cluster_, kind_, origin_));
  copy->inputs_ = inputs_;
  copy->first_sent_ = first_sent_;
  copy->begun_ = copy->partly_applied_ = true;
  *copy->request_ = *request_;
  return copy;
}

std::unique_ptr<Write> Write::TakeUnsynced() {
  if (unsynced_.empty()) return nullptr;
  request_->clear_parts();
  std::unique_ptr<Write> kept = WithoutParts();
  kept->unsynced_ = std::exchange(unsynced_, {});
  return kept;
}

void Write::AddUnsyncedPoints(UnsyncedPoints& points) const {
  for (const UnsyncedPart& one : unsynced_) points.Add(one.point);
}

size_t Write::UnsyncedBytes() const {
  constexpr size_t kOverhead = 512;  // For each part and each table.
  size_t bytes = kOverhead * (unsynced_.size() + inputs_.size());
  for (const UnsyncedPart& one : unsynced_) {
    for (const Segment& segment : one.part.segments) {
      const CheckedInput& input = inputs_[segment.share];
      if (input.entries != nullptr) {
        bytes += input.entries->EntriesOf(segment) * sizeof(float);
        // A RowSet takes 28 bytes for each row, but that of the whole pattern is kept in any case.
        const std::shared_ptr<const KnownPattern> known = input.table->pattern();
        if (known == nullptr || input.entries.get() != &known->rows)
          bytes += size_t{28} * segment.count;
        continue;
      }
      // A plan takes 5 bytes for each id of its list, and 8 for each that may be distinct.
      const size_t ids = input.plan->slots().size() / (input.plan->distinct().size() + 1) + 1;
      bytes += segment.count * (input.table->dim() * SizeOf(dtype_) + 13 * ids);
    }
  }
  return bytes;
}

bool Write::ForgetSynced(const UnsyncedPoints::Positions& synced) {
  std::erase_if(unsynced_, [&](const UnsyncedPart& one) {
    const auto found = synced.find({one.point.shard, one.point.term});
    return found != synced.end() && one.point.position <= found->second;
  });
  return unsynced_.empty();
}

std::unique_ptr<Write> Write::RepeatUnsynced() const {
  std::unique_ptr<Write> repeat = WithoutParts();
  // Each part goes alone, which is within every limit and finds its shard wherever that is now.
  for (const UnsyncedPart& one : unsynced_) {
    repeat->outgoing_.push_back({{.parts = {one.part}}, one.sparse_method, /*in_doubt=*/true});
  }
  return repeat;
}

}  // namespace rowbank::client
