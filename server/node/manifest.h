// A data directory's rowbank.json, and the names of what lies beside it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/catalog/stored.pb.h"

namespace rowbank::server {

inline constexpr uint32_t kManifestFormat = 1;

std::string ManifestPathIn(const std::string& directory);
std::string LockPathIn(const std::string& directory);
std::string ShardPathIn(const std::string& directory, int shard);
// For files on their way to another server's copy, and from one. Neither outlasts the process.
std::string OutgoingPathIn(const std::string& directory, int shard);
std::string IncomingPathIn(const std::string& directory, int shard);
// Whether it is the name of one of the files that make up a database.
bool IsDatabaseFile(std::string_view name);

// Fills in the checksum.
std::string PrintManifest(stored::Manifest manifest);

// DataLoss if the text is damaged, and FailedPrecondition if its format is newer. Both name `path`.
absl::StatusOr<stored::Manifest> ParseManifest(const std::string& path, const std::string& text);

}  // namespace rowbank::server
