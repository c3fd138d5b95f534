// The two kinds of import. Each fills a staged table, which ImportTable then publishes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/engine/cluster.h"
#include "client/formats/reader.h"
#include "client/io/files.h"
#include "client/ops/staged_tables.h"
#include "rowbank/transfer.h"

namespace rowbank::client {

// The state of one import. Only one thread may use it, and what it refers to must outlive it.
struct Import {
  // Returns a new reader at the start of the file.
  absl::StatusOr<formats::Reader> Open() const;
  // Stages an empty table, and drops the one of an earlier attempt. A preview only notes its spec.
  absl::Status Stage(const TableSpec& fitted);
  // Reports progress. `total` is unset if the file does not state it.
  void Report(int64_t done, std::optional<int64_t> total) const;

  Cluster* cluster;  // It is null in a preview, which sends nothing.
  const TableSpec& spec;
  const std::string& path;
  const ImportOptions& options;
  const net::CallContext& context;
  size_t rows_kept = 3;  // How many of the first rows `found` gets.
  formats::ReadOptions reading = {};
  std::shared_ptr<formats::InputFile> file = {};  // It is null for a directory.
  std::shared_ptr<formats::InputFile> keys_file = {};
  std::optional<StagedTables> staging = {};
  std::shared_ptr<RemoteTable> staged = {};
  ImportPreview found = {};
};

// Reads a file as PreviewImport does, and returns all of its rows as the "first" ones.
absl::StatusOr<ImportPreview> ReadVectors(const std::string& path, int dim, ImportOptions options,
                                          const net::CallContext& context);

absl::Status ImportRows(Import& import, std::unique_ptr<formats::RowReader> reader);
absl::Status ImportEntries(Import& import, formats::EntryReader& reader);

}  // namespace rowbank::client
