// Helpers for memory that is read at random, where misses of the CPU's caches and TLB dominate.
#pragma once

#include <cstddef>

namespace rowbank::storage {

// Starts to load the cache lines of `bytes` bytes.
inline void Prefetch(const void* start, size_t bytes = 1) {
  const char* const first = static_cast<const char*>(start);
  for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(first + at);
  if (bytes > 1) __builtin_prefetch(first + bytes - 1);
  // GCC otherwise removes a loop, here or in the caller, that has no other effect.
  asm volatile("");
}

// Owns an anonymous mapping of zeroed pages, which become resident as they are touched. It aborts
// the process if there is no address space.
class Mapping {
 public:
  static constexpr size_t kHugePageBytes = size_t{2} << 20;

  // Huge pages round the resident memory up to their size.
  Mapping(size_t bytes, bool huge_pages);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  char* data() const { return data_; }
  size_t size() const { return size_; }

  // Gives some whole pages back to the system.
  void Release(size_t offset, size_t bytes) const;

 private:
  char* mapped_;  // The mapping starts here, and data_ at the next huge page.
  char* data_;
  size_t size_;
};

}  // namespace rowbank::storage
