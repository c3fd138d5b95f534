// The C++ client of Rowbank.
//
//   absl::StatusOr<rowbank::Bank> bank = rowbank::Bank::Connect("127.0.0.1:7420");
//   absl::StatusOr<rowbank::Table> users = bank->CreateTable({.name = "users", .dim = 64});
//   absl::Status looked_up = users->Lookup(ids, rows);
//   absl::StatusOr<rowbank::WriteResult> pushed = users->Push({ids, gradients});
#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/call.h"
#include "rowbank/credentials.h"
#include "rowbank/namespaces.h"
#include "rowbank/pooled_lookup.h"
#include "rowbank/shard_map.h"
#include "rowbank/slices.h"
#include "rowbank/snapshot.h"
#include "rowbank/sparse.h"
#include "rowbank/spec.h"
#include "rowbank/table.h"

namespace rowbank {

namespace client {
class Session;
struct Access;
}  // namespace client

struct ConnectOptions {
  // How long a call keeps trying while nothing is answered. It covers a server's restart.
  absl::Duration timeout = absl::Seconds(60);
  // The type in which the rows of lookups and the gradients of pushes are sent, rounded to nearest.
  // A call with a value that does not fit is refused. The rows of a 16-bit table are always sent as
  // they are stored, and every other call is exact.
  Dtype wire_dtype = Dtype::kFloat32;
  // The settings for TLS and tokens. If unset, they come from Credentials::FromEnvironment().
  std::optional<Credentials> credentials = {};
  // The namespace of the tables and snapshots. If it is empty, that is $ROWBANK_NAMESPACE, or else
  // the one that the token is confined to, or else "default".
  std::string namespace_name = {};
};

struct CreateOptions {
  // Replaces a table of that name, whatever its spec, with an empty one, unless it is frozen.
  bool reset = false;
  // If not null, receives whether the table was there already and has only been opened.
  bool* existed = nullptr;
  // Lets CreateSparse open a variable that was created from other values.
  bool resume = false;
};

struct Dropped {
  std::vector<std::string> tables;
  std::vector<std::string> snapshots;
};

struct DropOptions {
  // Also deletes the snapshots whose names match the pattern, or whose tables all do.
  bool snapshots = false;
  // Only finds out what would go.
  bool dry_run = false;
  // The result of a dry run that a user has agreed to. What has come to match since then is spared.
  std::optional<Dropped> only = {};
};

// One table's share of a lookup.
struct TableLookup {
  Table table;
  std::span<const int64_t> ids = {};
  // Receives one row for each id or, with `bags`, for each bag.
  std::span<float> out = {};
  std::optional<Bags> bags = {};
  // With `bags`: if not null, receives what the backward pass needs.
  PooledLookup* saved = nullptr;
  // For a table of string keys, in place of `ids`.
  const Keys* keys = nullptr;
};

// One table's share of a coming batch.
struct TableIds {
  Table table;
  std::span<const int64_t> ids;
  const Keys* keys = nullptr;  // In place of `ids`, for a table of string keys.
};

// One table's share of a prefetch.
struct TablePrefetch {
  Table table;
  std::span<const int64_t> ids = {};  // For a table of string keys, Keys::ids().
};

// One table's share of a push.
struct TablePush {
  Table table;
  // Its values have one row for each index or, with `bags`, for each bag.
  IndexedSlices gradient = {};
  std::optional<Bags> bags = {};
  PushOptions options = {};
  // For a sparse variable, in place of `gradient`.
  std::optional<SparseUpdate> sparse = {};
};

// A connection to a cluster. It is cheap to copy and safe across threads; the connection closes
// with the last Bank or Table that uses it. It first does what Flush does, unless a Flush has just
// failed, but can only log an error.
//
// Calls retry through a server's restart, and a write applies exactly once. The writes of one
// connection apply one after another, in the order of the calls; threads that should not wait for
// one another's writes take a connection each. A lookup sees every write acknowledged before it.
//
// A forked child can use neither its parent's connections nor new ones: gRPC does not survive a
// fork. Its calls fail at once.
class Bank {
 public:
  // `address` is the HOST:PORT of any one server. Waits, up to the timeout, until it serves.
  static absl::StatusOr<Bank> Connect(std::string_view address, const ConnectOptions& options = {},
                                      const CallOptions& call = {});

  // Returns the newest map that this connection has seen. In a cluster on etcd, shards can move.
  ShardMap shard_map() const;

  // Every call concerns this namespace, except for ListNamespaces.
  std::string namespace_name() const;
  absl::StatusOr<NamespaceInfo> DescribeNamespace(const CallOptions& call = {}) const;
  // Replaces all three limits. It takes the admin role.
  absl::StatusOr<NamespaceInfo> SetQuota(const Quota& quota, const CallOptions& call = {}) const;
  // Returns those that have a table, a snapshot or a quota, by name. A confined token gets its own.
  absl::StatusOr<std::vector<NamespaceInfo>> ListNamespaces(const CallOptions& call = {}) const;

  // Creates a table, or opens it if it exists with the same spec. With another spec it fails with
  // AlreadyExists, and shows the difference.
  absl::StatusOr<Table> CreateTable(const TableSpec& spec, const CreateOptions& options = {},
                                    const CallOptions& call = {}) const;
  // Creates a sparse variable of spec.rows by spec.dim, all or nothing. A zero among the entries
  // stays in the pattern. If they have no values, spec.init gives what a dense table would have
  // there. If a variable was created from the same spec and entries, it is opened with the values
  // that it has now. With another spec, pattern or initial values it fails with AlreadyExists.
  // If the entries have values, spec.seed is not used, and their hash is stored in its place.
  absl::StatusOr<SparseVariable> CreateSparse(const TableSpec& spec, const Coo& entries,
                                              const CreateOptions& options = {},
                                              const CallOptions& call = {}) const;
  // Flushes, and then replaces a bounded table or a sparse variable, all or nothing, with a sparse
  // variable of its entries of largest magnitude. They keep their optimizer state, and the step
  // goes on. Of equal ones, the first in CSR order stay. Writes to the table wait meanwhile, and
  // then fail with NotFound, as all calls on its old handles do.
  absl::StatusOr<SparseVariable> Prune(const Table& table, const Keep& keep,
                                       const CallOptions& call = {}) const;
  // Opens an existing table. For a sparse variable, pass the result to SparseVariable::From.
  absl::StatusOr<Table> OpenTable(std::string_view name, const CallOptions& call = {}) const;
  // Opens a table as it is in a snapshot, and copies nothing. It can be looked up, scanned and
  // exported for as long as the snapshot exists.
  absl::StatusOr<Table> OpenSnapshotTable(std::string_view snapshot, std::string_view name,
                                          const CallOptions& call = {}) const;
  // Returns all tables, in the order of their names.
  absl::StatusOr<std::vector<TableInfo>> ListTables(const CallOptions& call = {}) const;
  // Returns those whose names match a pattern, in which * is any characters and ? is any one.
  absl::StatusOr<std::vector<TableInfo>> FindTables(std::string_view pattern,
                                                    const CallOptions& call = {}) const;
  absl::Status DropTable(std::string_view name, const CallOptions& call = {}) const;
  // Drops the tables whose names match a pattern, one by one. If one is frozen, it drops none.
  absl::StatusOr<Dropped> DropTables(std::string_view pattern, const DropOptions& options = {},
                                     const CallOptions& call = {}) const;
  // Flushes, gives a table a name that is free, and returns a new handle. The table keeps its rows,
  // their state and its step. Its old handles get NotFound, once the writes they began are whole.
  absl::StatusOr<Table> RenameTable(std::string_view name, std::string_view new_name,
                                    const CallOptions& call = {}) const;

  // Serves many tables in one round trip. A table may appear more than once.
  absl::Status Lookup(std::span<const TableLookup> lookups, const CallOptions& call = {}) const;
  // Does what Table::Prefetch does, for many tables.
  absl::Status Prefetch(std::span<const TablePrefetch> prefetches) const;
  // Takes one optimizer step in each of the tables, each of which may appear once. The whole call
  // is validated before any of it is sent.
  absl::StatusOr<WriteResult> Push(std::span<const TablePush> pushes,
                                   const CallOptions& call = {}) const;

  // Does a Push for a training loop, and returns before it is on disk. This connection keeps it
  // until then, and sends it again if a server loses it. Every later call of this connection sees
  // it, and an error in the background is returned by the next write or Flush.
  absl::StatusOr<WriteResult> Step(std::span<const TablePush> pushes,
                                   const CallOptions& call = {}) const;
  // Announces a coming batch, whose rows are then fetched in the background. A lookup of equal ids
  // fetches only those that anyone has changed since, so no result differs. Until then, a Step
  // waits only for the rows that the batch has, and other connections may see the rest a moment
  // later. It copies the ids and returns at once. See docs/guides/pipelining.md.
  absl::Status LookAhead(std::span<const TableIds> batch) const;

  // Runs Lookup in the background. What the arguments point to must last until the future is ready.
  std::future<absl::Status> LookupAsync(std::vector<TableLookup> lookups,
                                        const CallOptions& call = {}) const;
  // Runs Push in the background, and returns once the gradients are checked and copied. It blocks
  // while eight writes are already waiting.
  std::future<absl::StatusOr<WriteResult>> PushAsync(std::span<const TablePush> pushes,
                                                     const CallOptions& call = {}) const;

  // Waits until the writes begun so far are on disk. A write that failed as kIncomplete or kUnknown
  // for want of an answer, of disk space or of time stays with the connection: Flush, or else the
  // next write, first sends what is missing of it, so that it still applies exactly once. The rows
  // that it then rejects are in that call's result.
  absl::StatusOr<WriteResult> Flush(const CallOptions& call = {}) const;

  // Keeps tables as they are at one moment, with their optimizers' state and steps, while other
  // connections go on writing. It flushes this one first.
  absl::StatusOr<SnapshotInfo> CreateSnapshot(std::string_view name,
                                              const SnapshotOptions& options = {},
                                              const CallOptions& call = {}) const;
  // Returns all snapshots, oldest first.
  absl::StatusOr<std::vector<SnapshotInfo>> ListSnapshots(const CallOptions& call = {}) const;
  absl::StatusOr<std::vector<TableInfo>> ListSnapshotTables(std::string_view name,
                                                            const CallOptions& call = {}) const;
  absl::Status DeleteSnapshot(std::string_view name, const CallOptions& call = {}) const;
  // Returns the snapshots that this user made on this machine for saves and state dicts, and that
  // no checkpoint names any more. If a file that cannot be read might name one of them, it returns
  // FailedPrecondition. See docs/guides/snapshots.md.
  absl::StatusOr<std::vector<SnapshotInfo>> FindUnneededSnapshots(
      const UnneededOptions& options = {}, const CallOptions& call = {}) const;
  // Replaces tables with the snapshot's, all at once or not at all, and returns them. Handles to
  // the tables that had their names get NotFound from then on. Other tables are left alone.
  absl::StatusOr<std::vector<Table>> RestoreSnapshot(std::string_view name,
                                                     const RestoreOptions& options = {},
                                                     const CallOptions& call = {}) const;
  // Reports what has changed since the snapshot, in the order of the tables' names.
  absl::StatusOr<std::vector<TableDiff>> DiffSnapshot(std::string_view name,
                                                      const DiffOptions& options = {},
                                                      const CallOptions& call = {}) const;

  // Streams a snapshot into a new or empty directory on this machine.
  absl::StatusOr<BackupInfo> Backup(const std::string& directory, const BackupOptions& options = {},
                                    const CallOptions& call = {}) const;
  // Does what RestoreSnapshot does, from the backup of any cluster. If a file is damaged or
  // missing, it returns DataLoss with the name of the file, and nothing has changed. Of a backup of
  // several namespaces, it restores this Bank's.
  absl::StatusOr<std::vector<Table>> RestoreBackup(const std::string& directory,
                                                   const RestoreOptions& options = {},
                                                   const CallOptions& call = {}) const;

 private:
  friend struct client::Access;
  explicit Bank(std::shared_ptr<client::Session> session) : session_(std::move(session)) {}

  std::shared_ptr<client::Session> session_;
};

}  // namespace rowbank
