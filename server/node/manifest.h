// A data directory's rowbank.json, and the names of what lies beside it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/catalog/stored.pb.h"

namespace rowbank::server {

// A reader of format 1 would misread temporary tables, and snapshots of only some tables.
inline constexpr uint32_t kManifestFormat = 2;

std::string ManifestPathIn(const std::string& directory);
std::string LockPathIn(const std::string& directory);
std::string ShardPathIn(const std::string& directory, int shard);
// These hold files on their way to a replica and from a primary. Both are emptied at each start.
std::string OutgoingPathIn(const std::string& directory, int shard);
std::string IncomingPathIn(const std::string& directory, int shard);
// Whether it is the name of one of the files that make up a database.
bool IsDatabaseFile(std::string_view name);

// Returns the manifest as JSON, with its checksum filled in.
std::string PrintManifest(stored::Manifest manifest);

// Returns DataLoss if the text is damaged, and FailedPrecondition if its format is newer.
absl::StatusOr<stored::Manifest> ParseManifest(const std::string& path, const std::string& text);

}  // namespace rowbank::server
