// Makes the extension, and the libraries that come with it, use the process's own allocator.
//
// RTLD_DEEPBIND would bind them to the C library's malloc even where the process has replaced it,
// as with LD_PRELOAD=libtcmalloc.so. They would then free what strdup got from the replacement into
// the wrong heap. Under that flag these definitions come first, and only for those libraries.

#include <dlfcn.h>
#include <malloc.h>

#include <cstdlib>

namespace {

// The main program's handle, unlike RTLD_DEFAULT, skips this library.
template <typename Function>
Function* InProcess(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(nullptr, RTLD_NOW), name));
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define RB_FORWARD(Result, name, parameters, arguments)                               \
  extern "C" __attribute__((visibility("default"))) Result name parameters noexcept { \
    static const auto function = InProcess<Result parameters>(#name);                 \
    return function arguments;                                                        \
  }

RB_FORWARD(void*, malloc, (size_t size), (size))
RB_FORWARD(void*, calloc, (size_t count, size_t size), (count, size))
RB_FORWARD(void*, realloc, (void* block, size_t size), (block, size))
RB_FORWARD(void*, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
RB_FORWARD(void*, memalign, (size_t alignment, size_t size), (alignment, size))
RB_FORWARD(int, posix_memalign, (void** out, size_t alignment, size_t size), (out, alignment, size))
RB_FORWARD(size_t, malloc_usable_size, (void* block), (block))
RB_FORWARD(void, free, (void* block), (block))
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)
