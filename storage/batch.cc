#include "storage/batch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"

namespace rowbank::storage {

absl::StatusOr<Batch> Batch::FromRecord(Buffer record) {
  Batch batch;
  batch.logged_.buffer = std::move(record);
  const size_t size = batch.logged_.buffer.size();
  for (size_t& end = batch.logged_.end; end != size;) {
    if (end + sizeof(Entry) > size || end + EntryBytes(batch.logged_.At(end).size) > size) {
      return absl::DataLossError("an entry runs past the end of its record");
    }
    const Entry& entry = batch.logged_.At(end);
    const bool has_no_value = entry.op == Op::kDelete || entry.op == Op::kDropTable;
    if (entry.op == Op::kUpdate) {
      batch.updates_.push_back(static_cast<uint32_t>(end));
      batch.update_bytes_ += EntryBytes(entry.size);
    } else if (entry.op == Op::kPut || (has_no_value && entry.size == 0)) {
      batch.places_.push_back(static_cast<uint32_t>(end));
    } else {
      return absl::DataLossError(
          absl::StrFormat("an entry has the unknown operation %d", static_cast<int>(entry.op)));
    }
    end += EntryBytes(entry.size);
  }
  return batch;
}

char* Batch::AddUpdate(uint32_t table, size_t size) {
  updates_.push_back(static_cast<uint32_t>(logged_.end));
  update_bytes_ += EntryBytes(size);
  return logged_.Add(Op::kUpdate, {.table = table}, size);
}

void Batch::Entries::Reserve(size_t more) {
  if (end + more <= buffer.size()) return;
  Buffer grown(std::max(end + more, 2 * buffer.size()));
  std::copy_n(buffer.data(), end, grown.data());
  buffer = std::move(grown);
}

}  // namespace rowbank::storage
