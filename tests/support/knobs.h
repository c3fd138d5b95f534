// Numbers with which a test can be run for longer, or differently.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "core/log.h"

namespace rowbank::test {

// The value of ROWBANK_TEST_`name`, or else `fallback`. It is printed, so that a run can be redone.
inline int64_t Knob(const std::string& name, int64_t fallback) {
  const std::string variable = "ROWBANK_TEST_" + name;
  const char* const text = std::getenv(variable.c_str());
  if (text != nullptr && !absl::SimpleAtoi(text, &fallback)) LogFatal(variable + " is no number");
  std::cout << variable << "=" << fallback << '\n';
  return fallback;
}

}  // namespace rowbank::test
