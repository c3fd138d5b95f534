// How an error says what became of a write.
#pragma once

#include "absl/status/status.h"
#include "rowbank/call.h"

namespace rowbank::client {

// The words that error messages and Python's `outcome` use.
const char* TextOf(WriteOutcome outcome);

// `status`, saying what became of the write both in its message and to OutcomeOf.
absl::Status WithOutcome(const absl::Status& status, WriteOutcome outcome);

}  // namespace rowbank::client
