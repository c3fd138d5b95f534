// Pins the floating-point mode, on which the bits of every stored row depend.
#pragma once

#include <cfenv>

namespace rowbank {

// While it lives, this thread rounds to nearest and keeps subnormal numbers, whatever a library
// that was built with -ffast-math has set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_ = {};
};

}  // namespace rowbank
