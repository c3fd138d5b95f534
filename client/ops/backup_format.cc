#include "client/ops/backup_format.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/infos.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "google/protobuf/util/json_util.h"
#include "proto/protocol.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace rowbank::client {
namespace {

constexpr int64_t kMaxRows = INT64_MAX / wire::kMaxTables;
constexpr size_t kDigits = 16;

struct BlockHeader {
  uint64_t checksum;
  uint64_t size;
};

uint64_t Checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

// So that no file of another table, or of another backup, can pass for this one.
uint64_t SeedOf(const v1::BackupManifest& manifest, int index) {
  return manifest.snapshot().id() ^ manifest.tables(index).info().id();
}

// The checksum's digits, and what follows them.
std::string EndingOf(std::string_view text) {
  return absl::StrFormat("%016x\"\n}\n", Checksum(text, 0));
}

absl::Status CheckLists(const v1::BackupManifest& manifest) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(manifest.tables_size()));
  std::string last_name;
  for (const v1::BackupManifest::Table& table : manifest.tables()) {
    RB_ASSIGN_OR_RETURN(const TableInfo info, FromProto(table.info()));
    if (info.step != 0) RB_RETURN_IF_ERROR(wire::CheckStep(info.step));
    if (info.rows_stored < 0 || info.rows_stored > kMaxRows || !info.spec.seed ||
        std::exchange(last_name, info.spec.name) >= info.spec.name) {
      return absl::InvalidArgumentError("table " + Quoted(info.spec.name) + " is listed wrongly");
    }
  }
  if (!manifest.namespace_().empty())
    RB_RETURN_IF_ERROR(ParseNamespace(manifest.namespace_()).status());
  last_name.clear();
  for (const v1::BackupManifest::Namespace& listed : manifest.namespaces()) {
    if (!IsPlainName(listed.name()) || !manifest.tables().empty() ||
        std::exchange(last_name, listed.name()) >= listed.name()) {
      return absl::InvalidArgumentError("namespace " + Quoted(listed.name()) +
                                        " is listed wrongly");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string NamespaceDirectory(const std::string& directory, const std::string& name) {
  return directory + "/" + kNamespacePrefix + name;
}

std::string TableFileName(size_t index) { return absl::StrFormat("table-%04d.rows", index); }

absl::StatusOr<std::string> FormatManifest(v1::BackupManifest manifest) {
  manifest.set_format(
      manifest.namespaces().empty() && manifest.namespace_().empty() ? 1 : kBackupFormat);
  manifest.set_checksum(std::string(kDigits, '0'));
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(manifest, &text, options).ok()) {
    return absl::InternalError("cannot write a backup's manifest as JSON");
  }
  text.resize(text.rfind(manifest.checksum()));
  return text + EndingOf(text);
}

absl::StatusOr<v1::BackupManifest> ParseManifest(std::string_view text) {
  const auto parse = [&](v1::BackupManifest& manifest, bool strictly) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = !strictly;
    return google::protobuf::util::JsonStringToMessage(std::string(text), &manifest, options).ok();
  };
  const std::string_view body = text.substr(0, text.size() - EndingOf("").size());
  const bool intact = text.substr(body.size()) == EndingOf(body);
  v1::BackupManifest manifest;
  if (parse(manifest, /*strictly=*/false) && manifest.format() > kBackupFormat) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it has format %d, and this build reads up to format %d: use a newer Rowbank%s",
        manifest.format(), kBackupFormat, intact ? "" : ", unless the file is damaged"));
  }
  if (!intact) return absl::DataLossError("it is damaged: its checksum is wrong");
  manifest.Clear();
  // A field that this build does not know may be a setting that changes the numbers.
  if (!parse(manifest, /*strictly=*/true) || manifest.format() == 0) {
    return absl::FailedPreconditionError("this build cannot read it: use a newer Rowbank");
  }
  const absl::Status valid = CheckLists(manifest);
  if (valid.ok()) return manifest;
  return Prefixed("it is damaged", absl::DataLossError(valid.message()));
}

absl::StatusOr<v1::BackupManifest> ReadManifest(const std::string& directory) {
  RB_RETURN_IF_ERROR(File::Open(directory, O_RDONLY | O_DIRECTORY).status());
  const std::string path = directory + "/" + kManifestName;
  absl::StatusOr<File> file = File::Open(path, O_RDONLY);
  if (absl::IsNotFound(file.status())) {
    const bool unfinished = access((directory + "/" + kUnfinishedName).c_str(), F_OK) == 0;
    return absl::DataLossError(absl::StrFormat(
        "%s is missing: %s", Printable(path),
        unfinished ? "this backup is unfinished" : "this is not a backup, or not all of one"));
  }
  RB_RETURN_IF_ERROR(file.status());
  if (file->size() > kMaxManifestBytes) {
    return absl::DataLossError(Printable(path) + " is damaged: it is too large");
  }
  std::string text(file->size(), '\0');
  RB_RETURN_IF_ERROR(file->Read(text.data(), text.size()));
  absl::StatusOr<v1::BackupManifest> manifest = ParseManifest(text);
  if (manifest.ok()) return manifest;
  return Prefixed(Printable(path), manifest.status());
}

absl::StatusOr<v1::BackupManifest> ReadManifest(const std::string& directory,
                                                const v1::BackupManifest::Namespace& listed) {
  const std::string path = NamespaceDirectory(directory, listed.name());
  RB_ASSIGN_OR_RETURN(v1::BackupManifest manifest, ReadManifest(path));
  if (manifest.snapshot().id() == listed.snapshot_id() && manifest.namespaces().empty())
    return manifest;
  return absl::DataLossError(Printable(path) + " is not the backup that the manifest lists");
}

absl::StatusOr<BlockWriter> BlockWriter::Create(const std::string& directory,
                                                const v1::BackupManifest& manifest, int index) {
  RB_ASSIGN_OR_RETURN(
      File file, File::Open(directory + "/" + TableFileName(index), O_WRONLY | O_CREAT | O_EXCL));
  return BlockWriter(std::move(file), SeedOf(manifest, index));
}

absl::Status BlockWriter::Append(std::string_view page) {
  if (page.empty()) return absl::OkStatus();
  checksum_ = Checksum(page, checksum_);
  const BlockHeader header = {checksum_, page.size()};
  bytes_ += sizeof(header) + page.size();
  RB_RETURN_IF_ERROR(file_.Write({reinterpret_cast<const char*>(&header), sizeof(header)}));
  return file_.Write(page);
}

absl::Status BlockWriter::Finish(v1::BackupManifest::Table& table) {
  table.set_file_bytes(bytes_);
  table.set_last_checksum(checksum_);
  return file_.Sync();
}

absl::StatusOr<BlockReader> BlockReader::Open(const std::string& directory,
                                              const v1::BackupManifest& manifest, int index) {
  const v1::BackupManifest::Table& table = manifest.tables(index);
  const std::string path = directory + "/" + TableFileName(index);
  absl::StatusOr<File> file = File::Open(path, O_RDONLY);
  if (absl::IsNotFound(file.status())) {
    return absl::DataLossError(absl::StrFormat("%s is missing: it holds table %s", Printable(path),
                                               Quoted(table.info().spec().name())));
  }
  RB_RETURN_IF_ERROR(file.status());
  BlockReader reader(*std::move(file), SeedOf(manifest, index), table.last_checksum());
  if (reader.file_.size() == table.file_bytes()) return reader;
  return reader.Damaged(absl::StrFormat("it has %d bytes, and should have %d", reader.file_.size(),
                                        table.file_bytes()));
}

absl::StatusOr<std::vector<wire::Value>> BlockReader::Next() {
  if (offset_ == file_.size()) {
    if (checksum_ != last_checksum_) return Damaged("it is not the file that the manifest lists");
    return std::vector<wire::Value>();
  }
  const auto bad_block = [this, at = offset_](const char* fault) {
    return Damaged(absl::StrFormat("the block at byte %d %s", at, fault));
  };
  BlockHeader header = {};
  RB_RETURN_IF_ERROR(file_.Read(&header, sizeof(header)));
  if (header.size == 0 || header.size > wire::kMaxPageBytes ||
      offset_ + sizeof(header) + header.size > file_.size()) {
    return bad_block("has a wrong length");
  }
  page_.resize(header.size);
  RB_RETURN_IF_ERROR(file_.Read(page_.data(), page_.size()));
  offset_ += sizeof(header) + header.size;
  checksum_ = Checksum(page_, checksum_);
  if (checksum_ != header.checksum) return bad_block("has a wrong checksum");
  auto values = wire::ParseValues(page_);
  if (!values.ok()) return bad_block("does not hold whole values");
  return values;
}

absl::Status BlockReader::Damaged(std::string_view how) const {
  return absl::DataLossError(absl::StrFormat("%s is damaged: %s", Printable(file_.path()), how));
}

}  // namespace rowbank::client
