// The two kinds of import. Each fills a draft, which ImportTable then publishes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/engine/cluster.h"
#include "client/engine/staged_tables.h"
#include "client/formats/reader.h"
#include "client/io/files.h"
#include "rowbank/transfer.h"

namespace rowbank::client {

// For one thread. What it refers to must outlive it.
struct Import {
  // From the start of the file.
  absl::StatusOr<formats::Reader> Open() const;
  // In place of any earlier one.
  absl::Status MakeDraft(const TableSpec& fitted);
  // `total` is unset if the file does not state it.
  void Report(int64_t done, std::optional<int64_t> total) const;

  Cluster& cluster;
  const TableSpec& spec;
  const ImportOptions& options;
  const net::CallContext& context;
  formats::ReadOptions reading = {};
  std::shared_ptr<formats::InputFile> file = {};
  std::shared_ptr<formats::InputFile> keys_file = {};
  std::optional<StagedTables> drafts = {};
  std::shared_ptr<RemoteTable> draft = {};
  std::vector<std::string> notes = {};
};

absl::Status ImportRows(Import& import, std::unique_ptr<formats::RowReader> reader);
absl::Status ImportEntries(Import& import, formats::EntryReader& reader);

}  // namespace rowbank::client
