// Lets ThreadSanitizer see the locks of an Abseil that was built without it. Linked into a program,
// these definitions take the place of the shared library's, for gRPC too, and call those in turn.
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <cstring>
#include <utility>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the runtime's names.
extern "C" {
void __tsan_ignore_thread_begin();
void __tsan_ignore_thread_end();

// It cannot see the atomics that order what the other libraries do to their own memory.
const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1 halt_on_error=1"; }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

// Around a call of the library, which may evaluate another thread's Condition.
class Bracket {
 public:
  Bracket(const void* released, const void* acquired) : acquired_(const_cast<void*>(acquired)) {
    if (released != nullptr) __tsan_release(const_cast<void*>(released));
    __tsan_ignore_thread_begin();
  }
  ~Bracket() {
    __tsan_ignore_thread_end();
    if (acquired_ != nullptr) __tsan_acquire(acquired_);
  }

 private:
  void* acquired_;
};

// Calls the library's definition. A pointer to a plain method begins with the function's address.
template <auto kMethod, typename Self, typename... Arguments>
auto Real(const void* released, const void* acquired, Self* self, Arguments&&... arguments) {
  static const auto real = [] {
    auto method = kMethod;
    void* address = nullptr;
    std::memcpy(static_cast<void*>(&address), &method, sizeof(address));
    Dl_info symbol = {};
    dladdr(address, &symbol);
    address = dlsym(RTLD_NEXT, symbol.dli_sname);
    std::memcpy(&method, static_cast<void*>(&address), sizeof(address));
    return method;
  }();
  const Bracket bracket(released, acquired);
  return (self->*real)(std::forward<Arguments>(arguments)...);
}

// HasBeenNotified is inline, and acquires this flag, which follows the mutex.
const void* FlagOf(const absl::Notification* notification) {
  return reinterpret_cast<const char*>(notification) + sizeof(absl::Mutex);
}

}  // namespace

namespace absl {
ABSL_NAMESPACE_BEGIN

#pragma clang diagnostic ignored "-Wthread-safety"

void Mutex::Lock() { Real<&Mutex::Lock>(nullptr, this, this); }
bool Mutex::TryLock() { return Real<&Mutex::TryLock>(nullptr, this, this); }
void Mutex::LockWhen(const Condition& cond) { Real<&Mutex::LockWhen>(nullptr, this, this, cond); }
void Mutex::Unlock() { Real<&Mutex::Unlock>(this, nullptr, this); }
void Mutex::ReaderLock() { Real<&Mutex::ReaderLock>(nullptr, this, this); }
void Mutex::ReaderUnlock() { Real<&Mutex::ReaderUnlock>(this, nullptr, this); }
void Mutex::Await(const Condition& cond) { Real<&Mutex::Await>(this, this, this, cond); }
bool Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  return Real<&Mutex::AwaitWithTimeout>(this, this, this, cond, timeout);
}
bool Mutex::AwaitWithDeadline(const Condition& cond, Time deadline) {
  return Real<&Mutex::AwaitWithDeadline>(this, this, this, cond, deadline);
}
bool Mutex::LockWhenWithTimeout(const Condition& cond, Duration timeout) {
  return Real<&Mutex::LockWhenWithTimeout>(nullptr, this, this, cond, timeout);
}

void CondVar::Wait(Mutex* mu) { Real<&CondVar::Wait>(mu, mu, this, mu); }
bool CondVar::WaitWithTimeout(Mutex* mu, Duration timeout) {
  return Real<&CondVar::WaitWithTimeout>(mu, mu, this, mu, timeout);
}
bool CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  return Real<&CondVar::WaitWithDeadline>(mu, mu, this, mu, deadline);
}

void Notification::Notify() { Real<&Notification::Notify>(FlagOf(this), nullptr, this); }
void Notification::WaitForNotification() const {
  Real<&Notification::WaitForNotification>(nullptr, FlagOf(this), this);
}
bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return Real<&Notification::WaitForNotificationWithTimeout>(nullptr, FlagOf(this), this, timeout);
}

bool BlockingCounter::DecrementCount() {
  return Real<&BlockingCounter::DecrementCount>(this, nullptr, this);
}
void BlockingCounter::Wait() { Real<&BlockingCounter::Wait>(nullptr, this, this); }

ABSL_NAMESPACE_END
}  // namespace absl
