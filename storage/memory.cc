#include "storage/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <utility>

#include "core/log.h"

namespace rowbank::storage {

Mapping::Mapping(size_t bytes, bool huge_pages)
    : mapped_(static_cast<char*>(mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      data_(mapped_ + -reinterpret_cast<uintptr_t>(mapped_) % kHugePageBytes),
      size_(bytes) {
  if (mapped_ == MAP_FAILED)
    LogFatal("there is no address space for the row cache: lower --memory");
  madvise(data_, size_, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

Mapping::Mapping(Mapping&& other) noexcept
    : mapped_(std::exchange(other.mapped_, nullptr)), data_(other.data_), size_(other.size_) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(mapped_, other.mapped_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Mapping::~Mapping() {
  if (mapped_ != nullptr) munmap(mapped_, size_ + kHugePageBytes);
}

void Mapping::Release(size_t offset, size_t bytes) const {
  madvise(data_ + offset, bytes, MADV_DONTNEED);
}

}  // namespace rowbank::storage
