#include "client/engine/lookup_marks.h"

#include <algorithm>
#include <span>

#include "client/batch/plan.h"
#include "core/ids.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

// A few of the ids tell batches apart well enough.
uint64_t FingerprintOf(const Plan& plan) {
  const std::span<const int64_t> ids = plan.distinct();
  uint64_t hash = Mix64(ids.size());
  for (size_t i = 0; i < ids.size(); i += ids.size() / 8 + 1) {
    hash = Mix64(hash + static_cast<uint64_t>(ids[i]));
  }
  return hash;
}

uint64_t& EntryFor(Marks& marks, int server) {
  if (marks.size() <= server) marks.resize(server + 1);
  return marks[server];
}

}  // namespace

void AddMark(Marks& marks, int server, uint64_t mark) {
  uint64_t& kept = EntryFor(marks, server);
  kept = kept == 0 ? mark : std::min(kept, mark);
}

void LookupMarks::Remember(const Plan& plan, const Marks& marks) {
  const uint64_t fingerprint = FingerprintOf(plan);
  const absl::MutexLock lock(&mutex_);
  recent_[count_++ % recent_.size()] = {fingerprint, marks};
}

Marks LookupMarks::ForPush(const Plan& plan) {
  const uint64_t fingerprint = FingerprintOf(plan);
  const absl::MutexLock lock(&mutex_);
  const bool looked_up = std::exchange(count_at_push_, count_) != count_;
  for (size_t age = 1; age <= std::min(count_, recent_.size()); ++age) {
    const Lookup& lookup = recent_[(count_ - age) % recent_.size()];
    if (lookup.fingerprint == fingerprint) return lookup.marks;
  }
  return looked_up ? recent_[(count_ - 1) % recent_.size()].marks : Marks();
}

void PushMarks::Mark(int server, v1::WritePartsRequest& request) {
  if (tables_.empty()) return;
  for (v1::Part& part : *request.mutable_parts()) {
    const uint64_t name = (uint64_t{part.shard()} << 32 | part.number()) + 1;
    for (v1::Segment& segment : *part.mutable_segments()) {
      Table& table = tables_[segment.table()];
      uint64_t& chosen = EntryFor(table.parts, server);
      if (chosen == 0) chosen = name;
      if (chosen == name) segment.set_lookup_mark(EntryFor(table.marks, server));
    }
  }
}

}  // namespace rowbank::client
