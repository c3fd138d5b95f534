// What the long calls share, which read or write files and report their progress.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <utility>

#include "client/python/interpreter.h"

namespace rowbank::python {

// A path is bytes, which need not be text.
inline std::string PathOf(const nanobind::bytes& path) { return {path.c_str(), path.size()}; }

// Runs `function(ProgressCallback, CallOptions)` as Call does. If `report` raises, the call ends.
template <typename Function>
auto CallWithProgress(const nanobind::callable& report, const Function& function) {
  auto result = [&] {
    WithoutGil unlocked;
    bool raised = false;
    const auto progress = [&](int64_t done, int64_t total) {
      raised = unlocked.WithGil([&] {
        if (PyErr_Occurred() != nullptr) return true;
        try {
          report(done, total);
        } catch (nanobind::python_error& error) {
          error.restore();
          return true;
        }
        return false;
      });
    };
    return function(progress, {.interrupted = [&] { return raised || unlocked.Interrupted(); }});
  }();
  return Check(std::move(result));
}

}  // namespace rowbank::python
