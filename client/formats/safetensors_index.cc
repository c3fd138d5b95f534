#include "client/formats/safetensors_index.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "client/formats/columns.h"
#include "client/formats/safetensors.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// Room for about 200,000 tensors.
constexpr size_t kMaxIndexBytes = size_t{32} << 20;

// An index must not lead an import to other files on the machine.
bool LiesBeside(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::ranges::count(path, "..") == 0;
}

// Returns the names of the arrays in each shard.
absl::StatusOr<std::map<std::string, std::set<std::string>>> ParseIndex(Source& index) {
  const size_t size = std::min<uint64_t>(index.max_size(), kMaxIndexBytes + 1);
  RB_ASSIGN_OR_RETURN(const std::string text, index.Peek(0, size));
  if (text.size() > kMaxIndexBytes) {
    return Fault("the safetensors index is larger than %s", FormatBytes(kMaxIndexBytes));
  }
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object()) {
    return Fault("the safetensors index is not JSON with a \"weight_map\": is it cut short?");
  }
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& item : map->items()) {
    if (!item.value().is_string() || !LiesBeside(item.value().get<std::string>())) {
      return Fault("the index does not name a file in its own directory for %s",
                   Quoted(item.key()));
    }
    shards[item.value().get<std::string>()].insert(item.key());
  }
  return shards;
}

absl::Status AddShard(const OpenShard& open, const std::string& file, std::set<std::string> names,
                      const Scratch& scratch, std::vector<Array>& arrays) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Source> source, open(file));
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 4096));
  if (!IsSafetensors(start)) return Fault("it is not a safetensors file");
  RB_ASSIGN_OR_RETURN(std::vector<Array> found, ListSafetensors(source, scratch));
  for (Array& array : found) {
    if (names.erase(array.name) > 0) arrays.push_back(std::move(array));
  }
  if (names.empty()) return absl::OkStatus();
  return Fault("it lacks %s, which the index puts there", Quoted(*names.begin()));
}

}  // namespace

bool IsSafetensorsIndex(std::string_view start) {
  const size_t brace = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  return brace != std::string_view::npos && start[brace] == '{' &&
         start.find("\"weight_map\":") != std::string_view::npos;
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenSafetensorsIndex(Source& index,
                                                                const OpenShard& open,
                                                                const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const auto shards, ParseIndex(index));
  std::set<std::string> wanted = {options.tensor, options.key_column, kKeyOffsetsArray};
  wanted.insert(std::begin(kKeyArrays), std::end(kKeyArrays));
  const bool named = std::ranges::any_of(
      shards, [&](const auto& shard) { return shard.second.contains(options.tensor); });
  std::vector<Array> arrays;
  for (const auto& [file, names] : shards) {
    const auto is_wanted = [&](const std::string& name) {
      return wanted.contains(name) || IsKeyName(name);
    };
    if (named && std::ranges::none_of(names, is_wanted)) continue;
    RB_RETURN_IF_ERROR(Prefixed("its shard " + Quoted(file),
                                AddShard(open, file, names, options.scratch, arrays)));
  }
  return OpenOneOf(arrays, FileFormat::kSafetensors, options);
}

}  // namespace rowbank::formats
