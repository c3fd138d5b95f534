#include "client/engine/outcome.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "proto/protocol.h"

namespace rowbank {
namespace {

constexpr char kOutcomeUrl[] = "rowbank/outcome";

}  // namespace

const char* client::TextOf(WriteOutcome outcome) {
  switch (outcome) {
    case WriteOutcome::kNotApplied:
      return "not applied";
    case WriteOutcome::kIncomplete:
      return "incomplete";
    case WriteOutcome::kUnknown:
      break;
  }
  return "unknown";
}

absl::Status client::WithOutcome(const absl::Status& status, WriteOutcome outcome) {
  if (status.ok()) return status;
  absl::Status result(status.code(),
                      absl::StrFormat("%s (outcome: %s)", status.message(), TextOf(outcome)));
  status.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& payload) { result.SetPayload(url, payload); });
  result.SetPayload(kOutcomeUrl, absl::Cord(TextOf(outcome)));
  return result;
}

bool client::MayPass(const absl::Status& error) {
  return !wire::IsTooLarge(error) &&
         (absl::IsDeadlineExceeded(error) || absl::IsCancelled(error) ||
          absl::IsResourceExhausted(error) || absl::IsInternal(error) ||
          absl::IsUnauthenticated(error) || absl::IsPermissionDenied(error));
}

WriteOutcome OutcomeOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kOutcomeUrl);
  for (const WriteOutcome outcome : {WriteOutcome::kIncomplete, WriteOutcome::kUnknown}) {
    if (payload && *payload == client::TextOf(outcome)) return outcome;
  }
  return WriteOutcome::kNotApplied;
}

bool IsFrozen(const absl::Status& status) {
  return wire::IsMarkedClosed(status) && absl::IsFailedPrecondition(status);
}

}  // namespace rowbank
