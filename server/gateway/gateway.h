// The services for clients that have only generated stubs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/cluster.h"
#include "client/engine/write.h"
#include "rowbank/v1/inspection.pb.h"
#include "rowbank/v1/rowbank.pb.h"
#include "rowbank/v1/snapshots.pb.h"
#include "server/config/memory_plan.h"
#include "server/rpc/budget.h"
#include "server/rpc/method.h"

namespace rowbank::client {
struct Inspector;
}  // namespace rowbank::client

namespace rowbank::v1 {
class ReadChangesRequest;
}  // namespace rowbank::v1

namespace rowbank::server {

// Does for such a client what the C++ client does, by being one: it connects to its own server
// like any other, but with the server role, since its caller's role has been checked. Thread-safe.
// Its methods wait for other calls, so they run on a pool.
class Gateway {
 public:
  Gateway(std::string own_address, net::Dialer dialer, const MemoryPlan& memory)
      : own_address_(std::move(own_address)),
        dialer_(std::move(dialer)),
        max_call_bytes_(memory.max_plain_call),
        work_(memory.plain_work) {}

  absl::StatusOr<v1::CreateTableResponse> CreateTable(v1::CreateTableRequest& request, Call& call);
  absl::StatusOr<v1::DescribeTableResponse> DescribeTable(v1::DescribeTableRequest& request,
                                                          Call& call);
  absl::StatusOr<v1::ListTablesResponse> ListTables(v1::ListTablesRequest& request, Call& call);
  absl::StatusOr<v1::DropTableResponse> DropTable(v1::DropTableRequest& request, Call& call);
  absl::StatusOr<v1::AlterTableResponse> AlterTable(v1::AlterTableRequest& request, Call& call);
  absl::StatusOr<v1::SweepTableResponse> SweepTable(v1::SweepTableRequest& request, Call& call);
  absl::StatusOr<v1::LookupResponse> Lookup(v1::LookupRequest& request, Call& call);
  absl::StatusOr<v1::PrefetchResponse> Prefetch(v1::PrefetchRequest& request, Call& call);
  absl::Status ScanRows(const v1::ScanRowsRequest& request, Call& call);
  absl::Status ReadChanges(const v1::ReadChangesRequest& request, Call& call);

  absl::StatusOr<v1::CreateTableResponse> CreateSparse(v1::CreateSparseRequest& request,
                                                       Call& call);
  absl::Status ReadEntries(v1::ReadEntriesRequest& request, Call& call);
  absl::StatusOr<v1::PruneResponse> Prune(v1::PruneRequest& request, Call& call);

  absl::StatusOr<v1::WriteResponse> Push(v1::PushRequest& request, Call& call);
  template <client::WriteKind kKind>
  absl::StatusOr<v1::WriteResponse> WriteRows(v1::WriteRowsRequest& request, Call& call) {
    return Write(kKind, *request.mutable_tables(), request.write_id(), call);
  }
  absl::StatusOr<v1::WriteResponse> DeleteRows(v1::DeleteRowsRequest& request, Call& call);

  absl::StatusOr<v1::CreateSnapshotResponse> CreateSnapshot(v1::CreateSnapshotRequest& request,
                                                            Call& call);
  absl::StatusOr<v1::DescribeSnapshotResponse> DescribeSnapshot(
      v1::DescribeSnapshotRequest& request, Call& call);
  absl::StatusOr<v1::ListSnapshotsResponse> ListSnapshots(v1::ListSnapshotsRequest& request,
                                                          Call& call);
  absl::StatusOr<v1::DeleteSnapshotResponse> DeleteSnapshot(v1::DeleteSnapshotRequest& request,
                                                            Call& call);
  absl::StatusOr<v1::RestoreSnapshotResponse> RestoreSnapshot(v1::RestoreSnapshotRequest& request,
                                                              Call& call);
  absl::StatusOr<v1::DiffSnapshotResponse> DiffSnapshot(v1::DiffSnapshotRequest& request,
                                                        Call& call);

  absl::StatusOr<v1::InspectRowsResponse> InspectRows(v1::InspectRowsRequest& request, Call& call);
  absl::StatusOr<v1::TableStats> GetTableStats(v1::GetTableStatsRequest& request, Call& call);
  absl::StatusOr<v1::FindNearestResponse> FindNearest(v1::FindNearestRequest& request, Call& call);

 private:
  using Tables = std::vector<std::shared_ptr<client::RemoteTable>>;
  using Slices = google::protobuf::RepeatedPtrField<v1::IndexedSlices>;

  absl::StatusOr<client::Cluster*> Connect(const net::CallContext& context);
  absl::StatusOr<client::Inspector> Inspect(const std::string& table, size_t max_bytes, Call& call);

  // The tables of these names as they are now, with their steps.
  absl::StatusOr<Tables> Open(std::span<const std::string> names, const net::CallContext& context);
  // As they were when last opened, or nothing if one has not been.
  Tables Remembered(std::span<const std::string> names);
  static absl::Status CheckGeneration(const client::RemoteTable& table, uint32_t generation);
  // If the ids are those of string keys, they lie in `keys`.
  static absl::StatusOr<std::span<const int64_t>> IdsOf(const client::RemoteTable& table,
                                                        v1::TableIds& asked, Keys& keys);
  // Refuses a call whose rows are past the limit, and otherwise waits for the memory to serve it.
  absl::Status Admit(size_t weight, Call& call);

  absl::StatusOr<v1::LookupResponse> LookupIn(const Tables& tables, v1::LookupRequest& request,
                                              Call& call);
  absl::Status PrefetchIn(const Tables& tables, v1::PrefetchRequest& request, Call& call);
  absl::StatusOr<v1::WriteResponse> Write(client::WriteKind kind, Slices& tables,
                                          const v1::WriteId& id, Call& call);
  // The result points into `tables`, and into `keys`, which has a list for each of them.
  absl::StatusOr<std::vector<client::WriteInput>> InputsOf(client::WriteKind kind, Slices& tables,
                                                           std::span<Keys> keys, Call& call);
  // A few coordinates of a sparse variable can stand for long rows.
  absl::StatusOr<size_t> WeightOfEntries(const client::WriteInput& input, Call& call);
  // A write without an id is made exactly-once between here and the shards by a borrowed one.
  client::WriteId BorrowId();
  void ReturnId(const client::WriteId& id);

  const std::string own_address_;
  const net::Dialer dialer_;
  const size_t max_call_bytes_;
  Budget work_;

  absl::Mutex connect_mutex_;
  std::unique_ptr<client::Cluster> cluster_ ABSL_GUARDED_BY(connect_mutex_);
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<client::RemoteTable>> opened_
      ABSL_GUARDED_BY(mutex_);
  std::vector<client::WriteId> spare_ids_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
