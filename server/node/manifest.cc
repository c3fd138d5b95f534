#include "server/node/manifest.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/log.h"
#include "core/status.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

namespace json = google::protobuf::util;

uint64_t ChecksumOf(stored::Manifest manifest) {
  manifest.clear_checksum();
  return storage::Checksum(manifest.SerializeAsString());
}

// It is all that can be understood of a newer manifest. 0 if the text has none.
uint32_t FormatOf(const std::string& manifest) {
  google::protobuf::Struct fields;
  if (!json::JsonStringToMessage(manifest, &fields).ok()) return 0;
  const double format = (*fields.mutable_fields())["format"].number_value();
  return static_cast<uint32_t>(std::clamp<double>(format, 0, UINT32_MAX));
}

}  // namespace

std::string ManifestPathIn(const std::string& directory) { return directory + "/rowbank.json"; }

std::string LockPathIn(const std::string& directory) { return directory + "/lock"; }

std::string ShardPathIn(const std::string& directory, int shard) {
  return absl::StrFormat("%s/shard-%04d", directory, shard);
}

std::string OutgoingPathIn(const std::string& directory, int shard) {
  return absl::StrFormat("%s/outgoing-%04d", directory, shard);
}

std::string IncomingPathIn(const std::string& directory, int shard) {
  return absl::StrFormat("%s/incoming-%04d", directory, shard);
}

bool IsDatabaseFile(std::string_view name) {
  const auto is_numbered = [name](std::string_view prefix, std::string_view suffix) {
    const size_t digits = name.size() - std::min(name.size(), prefix.size() + suffix.size());
    return digits >= 1 && digits <= 20 && name.starts_with(prefix) && name.ends_with(suffix) &&
           name.substr(prefix.size(), digits).find_first_not_of("0123456789") == name.npos;
  };
  return name == "CURRENT" || is_numbered("MANIFEST-", "") || is_numbered("OPTIONS-", "") ||
         is_numbered("", ".sst");
}

std::string PrintManifest(stored::Manifest manifest) {
  manifest.set_checksum(ChecksumOf(manifest));
  json::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!json::MessageToJsonString(manifest, &text, options).ok()) {
    LogFatal("cannot print the manifest");
  }
  return text;
}

absl::StatusOr<stored::Manifest> ParseManifest(const std::string& path, const std::string& text) {
  RB_RETURN_IF_ERROR(storage::CheckFormatVersion(path, FormatOf(text), kManifestFormat));
  json::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  stored::Manifest manifest;
  if (!json::JsonStringToMessage(text, &manifest, options).ok() ||
      manifest.checksum() != ChecksumOf(manifest) || manifest.format() == 0 ||
      manifest.server_index() >= manifest.server_count() ||
      manifest.identities_size() > kMaxShards ||
      manifest.identities_size() < manifest.server_count()) {
    return absl::DataLossError(path + " is damaged");
  }
  return manifest;
}

}  // namespace rowbank::server
