// A data directory's rowbank.json, and the names of what lies beside it.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "stored.pb.h"

namespace rowbank::server {

inline constexpr uint32_t kManifestFormat = 1;

std::string ManifestPathIn(const std::string& directory);
std::string LockPathIn(const std::string& directory);
std::string ShardPathIn(const std::string& directory, int shard);

// Fills in the checksum.
std::string PrintManifest(stored::Manifest manifest);

// DataLoss if the text is damaged, and FailedPrecondition if its format is newer. Both name `path`.
absl::StatusOr<stored::Manifest> ParseManifest(const std::string& path, const std::string& text);

}  // namespace rowbank::server
