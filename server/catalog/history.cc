#include "server/catalog/history.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "core/random.h"
#include "core/status.h"

namespace rowbank::server {
namespace {

using Term = v1::History::Term;

constexpr int kMostTerms = 64;

// Returns the index of the term that has the position, or -1 if that has been forgotten.
int TermAt(const v1::History& history, uint64_t position) {
  int index = history.terms_size() - 1;
  while (index >= 0 && history.terms(index).first_position() > position) --index;
  return index;
}

const Term* TermAfter(const v1::History& history, int index) {
  return index + 1 < history.terms_size() ? &history.terms(index + 1) : nullptr;
}

struct Divergence {
  uint64_t common_position;  // Up to here both have the same records.
  const Term* next_of_kept;  // Its term after the last that they share, if it has one.
};

// Returns nullopt if the terms that are remembered do not tell.
std::optional<Divergence> FindDivergence(const v1::History& kept, const v1::History& other) {
  for (int i = kept.terms_size() - 1; i >= 0; --i) {
    for (int j = other.terms_size() - 1; j >= 0; --j) {
      if (kept.terms(i).tag() != other.terms(j).tag() ||
          kept.terms(i).epoch() != other.terms(j).epoch()) {
        continue;
      }
      Divergence found = {std::min(kept.position(), other.position()), TermAfter(kept, i)};
      for (const Term* const next : {found.next_of_kept, TermAfter(other, j)}) {
        if (next == nullptr) continue;
        if (next->tag() == 0) return std::nullopt;
        found.common_position = std::min(found.common_position, next->first_position() - 1);
      }
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<v1::History> ReadHistory(storage::Store& store) {
  // In this order, so that the terms reach at least to the position while writes go on.
  const storage::LogCursor last = store.committed();
  v1::History stored;
  bool parsed = true;
  RB_RETURN_IF_ERROR(
      store.Peek({&kHistoryKey, 1}, [&](size_t, std::optional<std::string_view> value) {
        if (value) parsed = stored.ParseFromArray(value->data(), static_cast<int>(value->size()));
      }));
  if (!parsed) return absl::DataLossError("the history in " + store.directory() + " is damaged");
  return CompletedHistory(std::move(stored), last.position, last.epoch);
}

v1::History CompletedHistory(v1::History reported, uint64_t position, uint64_t epoch) {
  auto& terms = *reported.mutable_terms();
  while (!terms.empty() && terms.rbegin()->first_position() > position) terms.RemoveLast();
  if (terms.empty() || LastEpoch(reported) != epoch) {
    const uint64_t first = terms.empty() ? 0 : terms.rbegin()->first_position() + 1;
    Term& untagged = *terms.Add();
    untagged.set_epoch(epoch);
    untagged.set_first_position(first);
  }
  if (reported.position() != position) reported.set_last_write(position);
  reported.set_position(position);
  return reported;
}

void BeginTerm(v1::History& history, uint64_t epoch) {
  Term& term = *history.add_terms();
  term.set_epoch(epoch);
  term.set_tag(RandomId() | 1);
  term.set_first_position(history.position() + 1);
  history.mutable_terms()->DeleteSubrange(0, std::max(history.terms_size() - kMostTerms, 0));
}

v1::HistoryPoint PointAt(const v1::History& history, uint64_t position) {
  v1::HistoryPoint point;
  point.set_position(position);
  if (const int index = TermAt(history, position); index >= 0) {
    point.set_tag(history.terms(index).tag());
  }
  return point;
}

bool Includes(const v1::History& history, const v1::HistoryPoint& point) {
  if (point.position() > history.position()) return false;
  const int index = TermAt(history, point.position());
  if (index < 0) return true;
  const uint64_t tag = history.terms(index).tag();
  // An untagged term may really begin later than it says.
  return tag == point.tag() || (tag == 0 && index > 0);
}

uint64_t KeptPosition(const v1::History& history, const v1::HistoryPoint& point) {
  if (Includes(history, point)) return point.position();
  for (int i = 0; i < history.terms_size(); ++i) {
    if (history.terms(i).tag() != point.tag()) continue;
    const Term* const next = TermAfter(history, i);
    return std::min(point.position(),
                    next != nullptr ? next->first_position() - 1 : history.position());
  }
  return 0;
}

bool HasOtherRecords(const v1::History& kept, const v1::History& other) {
  const std::optional<Divergence> divergence = FindDivergence(kept, other);
  return other.position() > (divergence ? divergence->common_position : kept.position());
}

bool Supersedes(const v1::History& kept, const v1::History& other, uint64_t promoted_epoch) {
  if (LastEpoch(other) < promoted_epoch && promoted_epoch <= LastEpoch(kept)) return true;
  const std::optional<Divergence> divergence = FindDivergence(kept, other);
  if (!divergence) {
    return std::pair(LastEpoch(kept), kept.position()) >=
           std::pair(LastEpoch(other), other.position());
  }
  const auto& [common, next] = *divergence;
  if (other.last_write() <= common) return true;
  // One record is under way when a primary fails. Had it been acknowledged, the next primary would
  // have had it, or else a marker would follow it.
  return other.position() == common + 1 && next != nullptr &&
         next->first_position() == common + 1 && next->epoch() > LastEpoch(other);
}

}  // namespace rowbank::server
