#include "core/trouble.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "core/log.h"

namespace rowbank {
namespace {

class TroubleList {
 public:
  static TroubleList& Get() {
    static auto* const list = new TroubleList;
    return *list;
  }

  // Returns whether it is new.
  bool Put(const Trouble* source, TroubleReport report) {
    const absl::MutexLock lock(&mutex_);
    const auto it = std::ranges::find(entries_, source, &Entry::source);
    if (it != entries_.end()) {
      it->report = std::move(report);
      return false;
    }
    entries_.push_back({source, std::move(report)});
    return true;
  }

  // Returns the cause, if it was there.
  std::optional<std::string> Take(const Trouble* source) {
    const absl::MutexLock lock(&mutex_);
    const auto it = std::ranges::find(entries_, source, &Entry::source);
    if (it == entries_.end()) return std::nullopt;
    std::string cause = std::move(it->report.cause);
    entries_.erase(it);
    return cause;
  }

  std::vector<TroubleReport> All() {
    const absl::MutexLock lock(&mutex_);
    std::vector<TroubleReport> reports;
    reports.reserve(entries_.size());
    for (const Entry& entry : entries_) reports.push_back(entry.report);
    return reports;
  }

 private:
  struct Entry {
    const Trouble* source;
    TroubleReport report;
  };

  absl::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Trouble::~Trouble() { TroubleList::Get().Take(this); }

void Trouble::Begin(std::string_view cause) {
  if (TroubleList::Get().Put(this, {kind_, std::string(cause)})) LogLine("warning", cause);
}

void Trouble::End() {
  if (const std::optional<std::string> cause = TroubleList::Get().Take(this)) {
    LogInfo("this has ended: %s", *cause);
  }
}

std::vector<TroubleReport> CurrentTroubles() { return TroubleList::Get().All(); }

}  // namespace rowbank
