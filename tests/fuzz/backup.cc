// Reads any bytes as a backup, and checks its values as a restoring shard would. An input is a
// manifest and the pages of its first table. Unless it is taken raw, the checksums are put right.
#include <filesystem>

#include "client/ops/backup_format.h"
#include "core/settings.h"
#include "proto/convert.h"
#include "server/rows/table_values.h"
#include "tests/fuzz/sample.h"
#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

enum BackupForm : uint8_t { kSealedBackup, kRawBackup };

// Returns false if the input makes no manifest.
bool WriteSealed(const std::string& directory, std::string_view input) {
  v1::BackupManifest manifest;
  if (!manifest.ParseFromString(std::string(TakePiece(input))) || manifest.tables().empty()) {
    return false;
  }
  client::BlockWriter writer = Require(client::BlockWriter::Create(directory, manifest, 0));
  while (!input.empty()) Require(writer.Append(TakePiece(input)));
  Require(writer.Finish(*manifest.mutable_tables(0)));
  const absl::StatusOr<std::string> text = client::FormatManifest(manifest);
  if (text.ok()) WriteFile(directory + "/" + client::kManifestName, *text);
  return text.ok();
}

void CheckBackupValues(const std::string& directory, const v1::BackupManifest& manifest) {
  const server::ShardTable table(1, 1, Require(wire::FromProto(manifest.tables(0).info().spec())));
  auto reader = client::BlockReader::Open(directory, manifest, 0);
  while (reader.ok()) {
    const auto values = reader->Next();
    if (!values.ok() || values->empty()) return;
    for (const auto& [at, bytes] : *values) {
      server::CheckValue(table, {1, storage::Kind{at.kind}, at.id, at.chunk}, bytes).IgnoreError();
    }
  }
}

void RunBackup(std::string_view input) {
  static const test::TempDir directory;
  const std::string rows = directory / client::TableFileName(0);
  std::filesystem::remove(rows);
  if (Take<uint8_t>(input) % 2 == kRawBackup) {
    WriteFile(directory / client::kManifestName, TakePiece(input));
    WriteFile(rows, input);
  } else if (!WriteSealed(directory.path(), input)) {
    return;
  }
  for (const absl::Status& fault : VerifyBackup(directory.path())) {
    Require(absl::IsDataLoss(fault) || absl::IsFailedPrecondition(fault), fault.ToString());
  }
  const auto manifest = client::ReadManifest(directory.path());
  if (manifest.ok() && !manifest->tables().empty()) CheckBackupValues(directory.path(), *manifest);
}

std::vector<std::string> BackupSeeds() {
  Sample sample;
  sample.Furnish();
  std::vector<std::string> seeds;
  for (const TableInfo& table : Require(sample.bank().ListTables())) {
    const test::TempDir parent;
    const std::string directory = parent / "backup";
    Require(sample.bank().Backup(directory, {.tables = {table.spec.name}}));
    const std::string rows = ReadFile(directory + "/" + client::TableFileName(0));
    AppendPiece(ReadFile(directory + "/" + client::kManifestName),
                seeds.emplace_back(1, kRawBackup));
    seeds.back() += rows;
    AppendPiece(Require(client::ReadManifest(directory)).SerializeAsString(),
                seeds.emplace_back(1, kSealedBackup));
    AppendPiece(rows.substr(2 * sizeof(uint64_t)), seeds.back());  // Its one block's page.
  }
  sample.StopAndCheck();
  return seeds;
}

const bool kBackupRegistered = Register({"backup", RunBackup, BackupSeeds});

}  // namespace
}  // namespace rowbank::fuzz
