// Reads any bytes as a data directory's rowbank.json.
#include "server/node/manifest.h"

#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

void CheckManifestText(const std::string& text) {
  const auto manifest = server::ParseManifest("rowbank.json", text);
  if (!manifest.ok()) {
    Require(absl::IsDataLoss(manifest.status()) || absl::IsFailedPrecondition(manifest.status()),
            "a manifest is refused without being called damaged or newer");
    return;
  }
  Require(manifest->server_index() < manifest->identities_size(), "a server has no shard");
  Require(Require(server::ParseManifest("", server::PrintManifest(*manifest))).checksum() ==
              manifest->checksum(),
          "a manifest does not read as it was written");
}

// As text, and as the binary form of a manifest that then gets the right checksum.
void RunManifest(std::string_view input) {
  CheckManifestText(std::string(input));
  stored::Manifest manifest;
  if (!manifest.ParseFromString(std::string(input))) return;
  manifest.DiscardUnknownFields();
  CheckManifestText(server::PrintManifest(manifest));
}

std::vector<std::string> ManifestSeeds() {
  stored::Manifest manifest;
  manifest.set_format(server::kManifestFormat);
  manifest.set_server_index(1);
  manifest.set_server_count(2);
  for (const uint64_t identity : {0, 5, 9}) manifest.add_identities(identity);
  return {manifest.SerializeAsString(), server::PrintManifest(manifest)};
}

const bool kManifestRegistered = Register({"manifest", RunManifest, ManifestSeeds});

}  // namespace
}  // namespace rowbank::fuzz
