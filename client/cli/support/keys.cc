#include "client/cli/support/keys.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/cli/support/command_line.h"
#include "core/text.h"

namespace rowbank::cli {

absl::StatusOr<RowNames> ParseRowNames(const TableSpec& spec, std::span<const std::string> words) {
  RowNames names;
  if (spec.keys == KeyType::kString) {
    Keys& keys = names.keys.emplace();
    for (const std::string& word : words) keys.Add(word);
    names.ids.assign(keys.ids().begin(), keys.ids().end());
    return names;
  }
  for (const std::string& word : words) {
    const absl::StatusOr<int64_t> id = ParseInteger(word);
    if (!id.ok()) {
      return UsageError(absl::StrFormat("table %s has integer ids, and %s", Quoted(spec.name),
                                        id.status().message()));
    }
    names.ids.push_back(*id);
  }
  return names;
}

std::string RowLabel(const std::optional<std::string>& key, int64_t id) {
  if (!key) return std::to_string(id);
  // These would get lost among the blanks between columns.
  const bool unclear = key->empty() || key->starts_with(' ') || key->ends_with(' ');
  return unclear ? "'" + *key + "'" : *key;
}

void SetKey(Json& object, std::string_view key, const std::string& field) {
  object[field] = key;
  if (!IsUtf8(key)) object[field + "_hex"] = absl::BytesToHexString({key.data(), key.size()});
}

Json RowJson(const std::optional<std::string>& key, int64_t id) {
  Json row = {{"id", id}};
  if (key) SetKey(row, *key);
  return row;
}

}  // namespace rowbank::cli
