#include "storage/linked.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::storage {
namespace {

bool IsTableFile(std::string_view name) {
  return name.ends_with(".sst") && name.find_first_not_of("0123456789") == name.rfind('.');
}

}  // namespace

// RocksDB takes a manifest that is cut short, or has a wrong length in a record, for one with a
// torn tail, and opens an earlier state. A live database's log gives that away. Here the later
// files do, since only those of the manifest were linked.
absl::StatusOr<std::unique_ptr<Database>> OpenLinked(Environment& environment,
                                                     const std::string& path, uint64_t identity) {
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Database> database,
                      Database::OpenReadOnly(environment, path, identity));
  std::vector<std::string> names;
  RB_RETURN_IF_ERROR(ToStatus(environment.fs().GetChildren(path, {}, &names, nullptr)));
  const auto present = std::ranges::count_if(names, IsTableFile);
  const auto listed = std::ssize(database->Files());
  if (present <= listed) return database;
  return absl::DataLossError(absl::StrFormat(
      "the database %s is damaged: its manifest lists only %d of its %d table files", path, listed,
      present));
}

}  // namespace rowbank::storage
