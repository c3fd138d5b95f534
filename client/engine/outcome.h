// Attaches a WriteOutcome to an error. The public OutcomeOf and IsFrozen are implemented here too.
#pragma once

#include "absl/status/status.h"
#include "rowbank/call.h"

namespace rowbank::client {

// Returns the words that error messages and Python's `outcome` use.
const char* TextOf(WriteOutcome outcome);

// Adds the outcome to the message of an error, and as a payload for OutcomeOf. OK stays OK.
absl::Status WithOutcome(const absl::Status& status, WriteOutcome outcome);

// Whether the cause of a write's error may pass, so that sending the rest again could yet succeed.
bool MayPass(const absl::Status& error);

}  // namespace rowbank::client
