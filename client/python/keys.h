// String keys as Python has them: str or bytes going in, and str coming out.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rowbank/keys.h"

namespace rowbank::python {

// Bytes that are not UTF-8 become the surrogates of "surrogateescape", and so go back in as they
// were.
nanobind::object KeyText(std::string_view key);
nanobind::list KeyTexts(const Keys& keys);

// Returns a row's key if it has one, and otherwise its id.
nanobind::object KeyOrId(const std::optional<std::string>& key, int64_t id);

}  // namespace rowbank::python
