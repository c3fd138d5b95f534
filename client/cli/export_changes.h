// `rowbank export --since`: a table's changes as files. See docs/guides/changes.md.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/cli/support/command_line.h"
#include "client/cli/support/context.h"
#include "rowbank/transfer.h"

namespace rowbank::cli {

// The options that make an export one of changes. It must outlive the command.
class ChangeOptions {
 public:
  void AddTo(Command& command);
  bool given() const { return since_ || !cursor_file_.empty(); }

  // Writes the rows to `path` and the rest beside it, and prints the result.
  absl::Status Export(const Context& context, const Table& table, const std::string& path,
                      const ExportOptions& options) const;

 private:
  std::optional<std::string> since_;  // Empty for the start.
  std::string cursor_file_;
};

}  // namespace rowbank::cli
