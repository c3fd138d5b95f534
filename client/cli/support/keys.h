// Rows as people type and read their names: by id or, in a table of string keys, by key.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/support/output.h"
#include "rowbank/keys.h"
#include "rowbank/spec.h"

namespace rowbank::cli {

struct RowNames {
  std::vector<int64_t> ids;
  std::optional<Keys> keys;  // In a table of string keys.

  std::optional<std::string> KeyAt(size_t i) const {
    return keys ? std::optional<std::string>((*keys)[i]) : std::nullopt;
  }
};

// Returns a UsageError if the table has integer ids and a word is not one.
absl::StatusOr<RowNames> ParseRowNames(const TableSpec& spec, std::span<const std::string> words);

// Returns a row's key or id for a cell of FormatColumns, which escapes it for the terminal.
std::string RowLabel(const std::optional<std::string>& key, int64_t id);

// Sets `field` to the key. JSON holds only Unicode, so a key that is not UTF-8 also gets its exact
// bytes, in `field`_hex.
void SetKey(Json& object, std::string_view key, const std::string& field = "key");

// Returns an object with "id" and, if there is a key, what SetKey adds.
Json RowJson(const std::optional<std::string>& key, int64_t id);

}  // namespace rowbank::cli
