// Files that hold secrets. No error here shows any of their content, nor their path, since people
// put the secret itself where its path should go.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/status.h"

namespace rowbank::net {

// How soon a replaced file is noticed.
inline constexpr std::chrono::milliseconds kReloadInterval(500);

// Reads the whole file, which may be a pipe only if it is read just `once`.
// Errors are InvalidArgument.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path, bool once = false);
bool IsPipe(const std::string& path);

// Returns InvalidArgument unless `token` can be sent in an HTTP header.
absl::Status CheckTokenText(std::string_view token);

// Holds the parsed content of a file, which Get reads again once kReloadInterval has passed. While
// the file is missing or malformed, the last good value stays. A pipe is read once. Thread-safe.
template <typename Value>
class Reloaded {
 public:
  using Parser = std::function<absl::StatusOr<Value>(const std::string&)>;
  // Is called once for each change of the file, with OK or with the reason why it is ignored.
  using Listener = std::function<void(const absl::Status&)>;

  // Errors begin with `name`.
  static absl::StatusOr<std::shared_ptr<Reloaded>> Open(const char* name, const std::string& path,
                                                        Parser parse, Listener listener = {}) {
    const absl::StatusOr<std::string> text = ReadSecretFile(path, /*once=*/true);
    absl::StatusOr<Value> value = text.ok() ? parse(*text) : text.status();
    RB_RETURN_IF_ERROR(Prefixed(name, value.status()));
    return std::shared_ptr<Reloaded>(
        new Reloaded(path, std::move(parse), std::move(listener), *text, *std::move(value)));
  }

  std::shared_ptr<const Value> Get() {
    const Clock::time_point now = Clock::now();
    {
      const absl::MutexLock lock(&mutex_);
      if (now < stale_) return value_;
      stale_ = Clock::time_point::max();  // So that no other caller waits for the disk.
    }
    absl::StatusOr<std::string> text = ReadSecretFile(path_);
    const absl::MutexLock lock(&mutex_);
    stale_ = now + kReloadInterval;
    if (text == text_) return value_;
    text_ = std::move(text);
    absl::StatusOr<Value> value = text_.ok() ? parse_(*text_) : text_.status();
    if (listener_) listener_(value.status());
    if (value.ok()) value_ = std::make_shared<const Value>(*std::move(value));
    return value_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Reloaded(std::string path, Parser parse, Listener listener, std::string text, Value value)
      : path_(std::move(path)),
        parse_(std::move(parse)),
        listener_(std::move(listener)),
        stale_(IsPipe(path_) ? Clock::time_point::max() : Clock::now() + kReloadInterval),
        text_(std::move(text)),
        value_(std::make_shared<const Value>(std::move(value))) {}

  const std::string path_;
  const Parser parse_;
  const Listener listener_;
  absl::Mutex mutex_;
  Clock::time_point stale_ ABSL_GUARDED_BY(mutex_);
  absl::StatusOr<std::string> text_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Value> value_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
