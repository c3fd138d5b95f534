#include "client/ops/change_cursor.h"

#include <cstdint>
#include <cstring>
#include <optional>

#include "absl/strings/escaping.h"
#include "core/text.h"
#include "proto/change_protocol.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace rowbank::client {
namespace {

// It keeps a cursor from starting with a dash, and so from passing for an option.
constexpr std::string_view kPrefix = "rbc";
constexpr char kVersion = 1;
constexpr size_t kChecksumBytes = sizeof(uint64_t);
// Several times what the most shards need.
constexpr size_t kMaxCursorLength = size_t{128} << 10;

uint64_t Hash(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

// The version and the message, if the checksum is right.
std::optional<std::string> Unwrap(std::string_view text) {
  std::string bytes;
  if (!text.starts_with(kPrefix) || text.size() > kMaxCursorLength ||
      !absl::WebSafeBase64Unescape(std::string(text.substr(kPrefix.size())), &bytes) ||
      bytes.size() <= kChecksumBytes) {
    return std::nullopt;
  }
  uint64_t checksum = 0;
  std::memcpy(&checksum, &bytes[bytes.size() - kChecksumBytes], kChecksumBytes);
  bytes.resize(bytes.size() - kChecksumBytes);
  return checksum == Hash(bytes) ? std::optional(bytes) : std::nullopt;
}

}  // namespace

std::string EncodeCursor(const v1::ChangeCursor& cursor) {
  std::string bytes = kVersion + cursor.SerializeAsString();
  const uint64_t checksum = Hash(bytes);
  bytes.append(reinterpret_cast<const char*>(&checksum), kChecksumBytes);
  return std::string(kPrefix) + absl::WebSafeBase64Escape(bytes);
}

absl::StatusOr<v1::ChangeCursor> DecodeCursor(std::string_view text, const ShardMap& map,
                                              const RemoteTable& table) {
  const auto name_hash = static_cast<uint32_t>(Hash(table.spec().name));
  const auto shards = static_cast<int>(map.owners.size());
  v1::ChangeCursor cursor;
  if (text.empty()) {
    cursor.set_cluster_id(map.cluster_id);
    cursor.set_table_id(table.id());
    cursor.set_name_hash(name_hash);
    return cursor;
  }

  const auto refusal = [&](const std::string& why) {
    return table.Named(absl::InvalidArgumentError("the cursor " + why));
  };
  const std::optional<std::string> bytes = Unwrap(text);
  if (bytes && bytes->front() != kVersion) {
    return refusal("was given out by a newer Rowbank than this one");
  }
  if (!bytes || !cursor.ParseFromString(bytes->substr(1))) {
    return refusal("is mangled, or is not one: " + Quoted(text));
  }
  if (cursor.cluster_id() != map.cluster_id || cursor.shards_size() != shards) {
    return refusal("is of another cluster");
  }
  if (cursor.table_id() != table.id()) {
    if (cursor.name_hash() != name_hash) return refusal("is of another table");
    return wire::StaleCursorError(table.spec().name,
                                  "is from before the table was replaced, by a restore, a reset, a "
                                  "prune, an import or a drop");
  }
  cursor.set_name_hash(name_hash);  // The table may have been renamed.
  return cursor;
}

}  // namespace rowbank::client
