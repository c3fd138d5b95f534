#include "core/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

namespace rowbank {
namespace {

constexpr std::align_val_t kAlignment{64};
// Below this the allocator reuses memory well by itself.
constexpr size_t kSmallestSpare = size_t{64} << 10;

// Rounds up to one of four sizes for each power of two, so that similar calls share blocks.
size_t BlockSize(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

char* NewBlock(size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  auto* const data = static_cast<char*>(::operator new(size, kAlignment));
  // Rows are read and summed at random, which small pages make slow.
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  if (size >= skipped + kHugePage) {
    madvise(data + skipped, (size - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return data;
}

// Released blocks, oldest first. The lock is a std::mutex because it is held across fork().
class Spares {
 public:
  static Spares& Get() {
    static Spares* const spares = [] {
      pthread_atfork([] { Get().mutex_.lock(); }, [] { Get().mutex_.unlock(); },
                     [] { Get().mutex_.unlock(); });
      return new Spares;
    }();
    return *spares;
  }

  char* Take(size_t size) {
    {
      const std::lock_guard lock(mutex_);
      // The newest is the likeliest to be in the CPU's cache.
      for (size_t i = blocks_.size(); i-- > 0;) {
        if (blocks_[i].size != size) continue;
        char* const data = blocks_[i].data;
        blocks_.erase(blocks_.begin() + static_cast<ptrdiff_t>(i));
        bytes_ -= size;
        return data;
      }
    }
    return NewBlock(size);
  }

  void Release(char* data, size_t size) {
    const std::lock_guard lock(mutex_);
    if (size > limit_) return ::operator delete(data, kAlignment);
    blocks_.push_back({data, size});
    bytes_ += size;
    Trim();
  }

  void SetLimit(size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    Trim();
  }

 private:
  struct Block {
    char* data;
    size_t size;
  };

  void Trim() {
    auto kept = blocks_.begin();
    for (; bytes_ > limit_; ++kept) {
      ::operator delete(kept->data, kAlignment);
      bytes_ -= kept->size;
    }
    blocks_.erase(blocks_.begin(), kept);
  }

  std::mutex mutex_;  // Guards all below.
  std::vector<Block> blocks_;
  size_t bytes_ = 0;
  size_t limit_ = size_t{256} << 20;
};

}  // namespace

Buffer::Buffer(size_t bytes) : size_(bytes) {
  if (bytes < kSmallestSpare) {
    block_.reset(static_cast<char*>(::operator new(bytes, kAlignment)),
                 [](char* data) { ::operator delete(data, kAlignment); });
    return;
  }
  const size_t size = BlockSize(bytes);
  block_.reset(Spares::Get().Take(size), [size](char* data) { Spares::Get().Release(data, size); });
}

void Buffer::SetSpareLimit(size_t bytes) { Spares::Get().SetLimit(bytes); }

}  // namespace rowbank
