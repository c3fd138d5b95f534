#include "storage/batch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"

namespace rowbank::storage {

absl::StatusOr<Batch> Batch::FromRecord(Buffer record) {
  Batch batch;
  batch.buffer_ = std::move(record);
  while (batch.end_ != batch.buffer_.size()) {
    const auto* entry = reinterpret_cast<const Entry*>(batch.buffer_.data() + batch.end_);
    if (batch.end_ + sizeof(Entry) > batch.buffer_.size() ||
        batch.end_ + EntryBytes(entry->size) > batch.buffer_.size()) {
      return absl::DataLossError("an entry runs past the end of its record");
    }
    const bool has_no_value = entry->op == Op::kDelete || entry->op == Op::kDropTable;
    if (entry->op != Op::kPut && !(has_no_value && entry->size == 0)) {
      return absl::DataLossError(
          absl::StrFormat("an entry has the unknown operation %d", static_cast<int>(entry->op)));
    }
    batch.offsets_.push_back(static_cast<uint32_t>(batch.end_));
    batch.end_ += EntryBytes(entry->size);
  }
  return batch;
}

void Batch::Grow(size_t bytes) {
  Buffer grown(std::max(bytes, 2 * buffer_.size()));
  std::memcpy(grown.data(), buffer_.data(), end_);
  buffer_ = std::move(grown);
}

}  // namespace rowbank::storage
