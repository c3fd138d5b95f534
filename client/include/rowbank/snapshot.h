// The options and results of a Bank's calls for snapshots and backups. See
// docs/guides/snapshots.md.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/call.h"
#include "rowbank/namespaces.h"

namespace rowbank {

enum class SnapshotPurpose {
  kManual,
  kSave,       // For the saved model in a directory.
  kStateDict,  // A framework's checkpoint names it.
  kUndo,       // It has what a load or a restore replaced, and expires after a day.
};

// Returns "manual", "save", "state_dict" or "undo".
const char* ToString(SnapshotPurpose purpose);

struct SnapshotInfo {
  std::string name;
  uint64_t id = 0;  // Random.
  absl::Time created;
  int table_count = 0;
  int64_t rows_stored = 0;  // In all of its tables.
  absl::Duration pause;     // For how long new writes were held back.
  // The number of writes that had stopped after reaching only some shards, such as those of a dead
  // trainer. Every other write is in the snapshot whole or not at all.
  int64_t unfinished_writes = 0;
  std::vector<std::string> unfinished_tables;  // The tables of those writes, up to 16 by name.
  bool temporary = false;                      // It serves a backup or a copy in progress.
  bool partial = false;                        // It was asked for only some of the tables.
  SnapshotPurpose purpose = SnapshotPurpose::kManual;
  // Who made it, as that client has said. They are empty for a plain gRPC client.
  std::string user;
  std::string host;
  std::string path;  // The directory of a save, or else that client's working directory.
  std::optional<absl::Time> expires;
};

struct SnapshotOptions {
  // Takes the place of a snapshot of that name, which stays until the new one exists.
  bool replace = false;
  std::vector<std::string> tables = {};  // If empty, all tables but the temporary ones.
  SnapshotPurpose purpose = SnapshotPurpose::kManual;
  std::string path = {};  // For kSave: the absolute path of the directory.
};

struct UnneededOptions {
  // Directories that, between them, hold every checkpoint that is still needed. The search
  // follows links, and sees into gzip, zlib, zip and tar. A save is also looked for around its old
  // path and in the working directory. With no directories, only saves are considered, since a
  // state dict could have been saved anywhere.
  std::vector<std::string> checkpoints = {};
  // A younger snapshot of a state dict counts as needed, since its file may not be written yet.
  absl::Duration older_than = absl::Minutes(10);
  // Shell patterns, such as "*.log.xz", for the names or the paths of files and folders that hold
  // no needed checkpoint. Those are not read.
  std::vector<std::string> exclude = {};
};

// Called on the calling thread with the number of rows that are done, and the total.
using ProgressCallback = std::function<void(int64_t done, int64_t total)>;

struct RestoredTable {
  std::string name;           // In the snapshot or the backup.
  std::string new_name = {};  // If empty, the table keeps its name.
  // The name must then be free, and the table is dropped a minute after this connection has ended.
  bool temporary = false;
};

struct RestoreOptions {
  std::vector<RestoredTable> tables = {};  // If empty, all tables.
  ProgressCallback progress = {};
  bool undoable = true;  // The tables that it replaces are kept in a snapshot for a day.
};

struct DiffOptions {
  std::optional<std::string> to = {};    // Another snapshot. If unset, the live tables.
  std::vector<std::string> tables = {};  // If empty, all tables that either side has.
  int top = 10;                          // How many of the rows that moved most to name.
  ProgressCallback progress = {};
};

struct TableDiff {
  enum class Change {
    kKept = 1,  // Both sides have the table, and its rows have been compared.
    kCreated,   // All of its rows count as added.
    kDropped,   // All count as removed.
    kReshaped,  // The dim, pattern or key type differs. All rows count as removed or added.
  };
  struct MovedRow {
    int64_t id = 0;
    double distance = 0;                  // Euclidean, between what lookups give on the two sides.
    std::optional<std::string> key = {};  // In a table of string keys.
  };

  std::string table;
  Change change = Change::kKept;
  int64_t rows_added = 0;
  int64_t rows_removed = 0;
  int64_t rows_changed = 0;          // Stored on both sides, with other values.
  std::vector<MovedRow> moved_most;  // The farthest first.
};

// Returns "kept", "created", "dropped" or "reshaped".
const char* ToString(TableDiff::Change change);

struct BackupOptions {
  // If unset, a snapshot is taken for the backup and deleted after it.
  std::optional<std::string> snapshot = {};
  std::vector<std::string> tables = {};  // If empty, all tables.
  ProgressCallback progress = {};
  // If the token sees other namespaces than the Bank's, backs up each into a folder of its own. It
  // goes with neither `snapshot` nor `tables`.
  bool all_namespaces = false;
};

struct NamespaceBackup {
  std::string name;
  Quota quota;
  std::string directory;  // A backup of its own.
};

struct BackupInfo {
  SnapshotInfo snapshot;
  std::vector<TableInfo> tables;    // In the order of their names.
  uint64_t bytes = 0;               // The size of the tables' files.
  std::string namespace_name = {};  // Where the tables were.
  // A backup of several namespaces has these, and nothing else.
  std::vector<NamespaceBackup> namespaces = {};
};

// These two need no server. The first reads only the backup's list of tables.
absl::StatusOr<BackupInfo> DescribeBackup(const std::string& directory);
// Reads all of a backup, and returns an error for each file that is damaged or missing.
std::vector<absl::Status> VerifyBackup(const std::string& directory,
                                       const ProgressCallback& progress = {});

}  // namespace rowbank
