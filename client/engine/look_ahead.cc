#include "client/engine/look_ahead.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "client/batch/id_filter.h"
#include "client/engine/planned_keys.h"
#include "core/clock.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::client {
namespace {

// Past any of these the oldest batches are dropped, and are looked up as if never announced.
constexpr size_t kMostAheadBytes = size_t{1} << 30;
constexpr size_t kMostAheadBatches = 2 * wire::kMaxTables;
constexpr uint64_t kMostStepsAhead = 8;
// A loop that takes longer than this from one call to its next lookup leaves time to be used.
constexpr absl::Duration kLookupGrace = absl::Milliseconds(2);

bool AreEqual(const Keys& a, const Keys& b) {
  return std::ranges::all_of(std::views::iota(size_t{0}, a.size()),
                             [&](size_t i) { return a[i] == b[i]; });
}

}  // namespace

// Its first three members never change, and the LookAhead's lock guards the rest.
struct LookAhead::Batch {
  enum class State { kQueued, kFetching, kDone };

  std::span<const int64_t> ids() const { return keys ? keys->ids() : id_buffer.As<int64_t>(); }
  bool IsFor(const LookupInput& input) const {
    return input.table == table && keys.has_value() == (input.keys != nullptr) &&
           std::ranges::equal(ids(), keys ? input.keys->ids() : input.ids) &&
           (!keys || AreEqual(*keys, *input.keys));
  }

  const std::shared_ptr<RemoteTable> table;
  const Buffer id_buffer;
  const std::optional<Keys> keys;
  uint64_t added_at_step = 0;
  size_t bytes = ids().size_bytes() + (keys ? keys->total_bytes() + 8 * keys->size() : 0);
  State state = State::kQueued;
  std::shared_ptr<const IdFilter> filter = {};  // Null until it has been planned.
  uint64_t outside_tail = 0;                    // The last tail that has none of its rows.
  std::shared_ptr<FetchedRows> rows = {};       // Null unless the fetch has succeeded.
};

LookAhead::Foreground::Foreground(LookAhead& ahead) : ahead_(ahead) {
  const absl::MutexLock lock(&ahead_.mutex_);
  ++ahead_.foreground_;
}

LookAhead::Foreground::~Foreground() {
  const absl::MutexLock lock(&ahead_.mutex_);
  --ahead_.foreground_;
  ahead_.quiet_since_ = SteadyNow();
}

LookAhead::~LookAhead() {
  const absl::MutexLock lock(&mutex_);
  stopping_ = true;
}

net::CallContext LookAhead::BackgroundContext(absl::Duration timeout) const {
  return {timeout, [this] { return stopping_.load(); }};
}

absl::Status LookAhead::Add(std::span<const AheadInput> inputs, absl::Duration timeout) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(inputs.size()));
  Batches added;
  for (const auto& [table, given_ids, keys] : inputs) {
    RB_ASSIGN_OR_RETURN(const std::span<const int64_t> ids, IdsOf(*table, given_ids, keys));
    RB_RETURN_IF_ERROR(Plan::CheckIds(*table->live(), ids));
    if (table->spec().pattern || table->snapshot().id != 0) continue;
    const Buffer copy(keys != nullptr ? 0 : ids.size_bytes());
    if (keys == nullptr) std::copy_n(ids.data(), ids.size(), copy.As<int64_t>().data());
    added.push_back(std::make_shared<Batch>(
        Batch{table, copy, keys != nullptr ? std::optional(*keys) : std::nullopt}));
  }
  const absl::MutexLock lock(&mutex_);
  for (const std::shared_ptr<Batch>& batch : added) {
    batch->added_at_step = steps_;
    batches_.push_back(batch);
  }
  DropExcess();
  quiet_since_ = SteadyNow();
  // A batch that is dropped meanwhile gives its memory back at once.
  worker_.Schedule(
      [this, timeout, queued = std::vector<std::weak_ptr<Batch>>(added.begin(), added.end())] {
        Batches wanted;
        {
          const absl::MutexLock fetch_lock(&mutex_);
          AwaitQuiet();
          for (const std::weak_ptr<Batch>& weak : queued) {
            const std::shared_ptr<Batch> batch = weak.lock();
            if (batch == nullptr || batch->state != Batch::State::kQueued || stopping_) continue;
            batch->state = Batch::State::kFetching;
            wanted.push_back(batch);
          }
        }
        if (!wanted.empty()) Fetch(wanted, timeout);
        for (const std::shared_ptr<Batch>& batch : wanted) {
          mutex_.Lock();
          const RemoteTable::Filters filters = FiltersOf(*batch->table);
          mutex_.Unlock();
          batch->table->PrepareTail(filters);
        }
      });
  return absl::OkStatus();
}

void LookAhead::DropExcess() {
  size_t bytes = 0;
  for (const std::shared_ptr<Batch>& batch : batches_) bytes += batch->bytes;
  while (!batches_.empty() && (bytes > kMostAheadBytes || batches_.size() > kMostAheadBatches ||
                               batches_.front()->added_at_step + kMostStepsAhead < steps_)) {
    bytes -= batches_.front()->bytes;
    batches_.pop_front();
  }
}

void LookAhead::AwaitQuiet() {
  const auto is_idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return foreground_ == 0 || stopping_;
  };
  const auto is_busy = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return foreground_ > 0 || stopping_;
  };
  // Threads that look up without a pause must not keep a tail from other connections for long.
  const absl::Time deadline = SteadyNow() + absl::Milliseconds(100);
  while (AwaitFor(mutex_, absl::Condition(&is_idle), deadline - SteadyNow()) && !stopping_) {
    const bool lookup_is_near =
        std::ranges::any_of(batches_, [](const auto& batch) { return batch->rows != nullptr; });
    const absl::Duration grace = std::min(quiet_since_ + kLookupGrace, deadline) - SteadyNow();
    if (!lookup_is_near || grace <= absl::ZeroDuration()) return;
    AwaitFor(mutex_, absl::Condition(&is_busy), grace);
  }
}

// An error is left for the lookup, which will meet it too and has someone to tell.
void LookAhead::Fetch(const Batches& batches, absl::Duration timeout) {
  Batches planned;
  std::vector<FetchedRows> fetches;
  size_t bytes = 0;
  for (const std::shared_ptr<Batch>& batch : batches) {
    const Keys* const keys = batch->keys ? &*batch->keys : nullptr;
    absl::StatusOr<FetchedRows> fetch = PlanRows(*batch->table, batch->ids(), keys);
    // The batch before it has to fit too.
    if (!fetch.ok() || (bytes += fetch->rows.size()) > kMostAheadBytes / 2) break;
    auto filter = std::make_shared<const IdFilter>(fetch->plan->distinct());
    const absl::MutexLock lock(&mutex_);
    batch->filter = std::move(filter);
    batch->bytes += fetch->rows.size() + 4 * batch->ids().size_bytes();
    planned.push_back(batch);
    fetches.push_back(*std::move(fetch));
  }
  const bool fetched =
      FetchAhead(cluster_, fetches, *writes_.unsynced(), BackgroundContext(timeout)).ok();
  const absl::MutexLock lock(&mutex_);
  for (size_t i = 0; fetched && i < planned.size(); ++i) {
    planned[i]->rows = std::make_shared<FetchedRows>(std::move(fetches[i]));
  }
  for (const std::shared_ptr<Batch>& batch : batches) batch->state = Batch::State::kDone;
  DropExcess();
}

absl::StatusOr<bool> LookAhead::Take(std::span<LookupInput> inputs,
                                     const net::CallContext& context) {
  const std::shared_ptr<const Tail> tail = writes_.tail();
  const absl::Time deadline = SteadyNow() + context.timeout / 4;
  bool outside_tail = true;
  const absl::MutexLock lock(&mutex_);
  for (LookupInput& input : inputs) {
    bool is_outside = tail == nullptr || !tail->Has(input.table->generation());
    const auto found =
        std::ranges::find_if(batches_, [&](const auto& batch) { return batch->IsFor(input); });
    if (found != batches_.end()) {
      const std::shared_ptr<Batch> batch = std::move(*found);
      batches_.erase(found);
      is_outside = is_outside || batch->outside_tail == tail->number;
      const auto is_over = [&] { return batch->state != Batch::State::kFetching; };
      while (!AwaitFor(mutex_, absl::Condition(&is_over), absl::Milliseconds(100)) &&
             SteadyNow() < deadline) {
        mutex_.Unlock();
        const bool interrupted = context.IsInterrupted();
        mutex_.Lock();
        if (interrupted) return absl::CancelledError("interrupted");
      }
      batch->state = Batch::State::kDone;
      input.fetched = batch->rows;
    }
    outside_tail &= is_outside;
  }
  return outside_tail;
}

uint64_t LookAhead::BeginStep(std::span<WriteInput> inputs) {
  const absl::MutexLock lock(&mutex_);
  ++steps_;
  DropExcess();
  for (const std::shared_ptr<Batch>& batch : batches_) {
    if (batch->filter != nullptr) batch->outside_tail = steps_;
  }
  for (WriteInput& input : inputs) input.wanted_soon = FiltersOf(*input.table);
  return steps_;
}

RemoteTable::Filters LookAhead::FiltersOf(const RemoteTable& table) const {
  RemoteTable::Filters filters;
  for (const std::shared_ptr<Batch>& batch : batches_) {
    if (batch->filter != nullptr && batch->table->generation() == table.generation()) {
      filters.push_back(batch->filter);
    }
  }
  return filters;
}

void LookAhead::SendTail(absl::Duration timeout) {
  worker_.Schedule([this, timeout] {
    {
      const absl::MutexLock lock(&mutex_);
      AwaitQuiet();
    }
    // The queue keeps what is left, and the next write or flush reports why.
    if (!stopping_) writes_.FinishTail(BackgroundContext(timeout)).IgnoreError();
  });
}

}  // namespace rowbank::client
