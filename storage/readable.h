#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "storage/database.h"
#include "storage/key.h"

namespace rowbank::storage {

// What rows are read from: a live store, or a snapshot of one. Store documents the methods.
class Readable {
 public:
  virtual ~Readable() = default;

  virtual absl::Status Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit) = 0;
  virtual absl::Status Peek(std::span<const Key> keys, ValueVisitor visit) const = 0;
  virtual absl::Status ScanCheckpoint(const Key& first, ScanVisitor visit) = 0;
};

}  // namespace rowbank::storage
