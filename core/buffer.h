// Scratch memory for the rows of a call.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace rowbank {

// Uninitialized bytes, aligned to 64. Large blocks are kept for reuse when they are released,
// because faulting in fresh pages costs more than filling them. Copies share the block.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);

  // Sets how many bytes of released blocks the process keeps. The default is 256 MiB.
  static void SetSpareLimit(size_t bytes);

  char* data() const { return block_.get(); }
  size_t size() const { return size_; }
  // Keeps the block alive.
  std::shared_ptr<const void> owner() const { return block_; }

  template <typename T>
  std::span<T> As() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

 private:
  std::shared_ptr<char> block_;
  size_t size_ = 0;
};

}  // namespace rowbank
