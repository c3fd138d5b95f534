#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "client/api/access.h"
#include "client/ops/temporary_snapshot.h"
#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/keys.h"
#include "client/python/progress.h"
#include "client/python/session_call.h"
#include "client/python/spec_dict.h"
#include "rowbank/bank.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

using python::ToDict;
using TableNames = std::vector<std::string>;
using OptionalName = std::optional<std::string>;

nb::dict ToDict(const SnapshotInfo& info) {
  nb::dict fields;
  fields["name"] = info.name;
  fields["id"] = info.id;
  fields["created"] = absl::ToDoubleSeconds(info.created - absl::UnixEpoch());
  fields["table_count"] = info.table_count;
  fields["rows_stored"] = info.rows_stored;
  fields["pause"] = absl::ToDoubleSeconds(info.pause);
  fields["unfinished_writes"] = info.unfinished_writes;
  fields["unfinished_tables"] = info.unfinished_tables;
  fields["temporary"] = info.temporary;
  fields["partial"] = info.partial;
  fields["purpose"] = ToString(info.purpose);
  fields["user"] = KeyText(info.user);
  fields["host"] = KeyText(info.host);
  fields["path"] = KeyText(info.path);
  fields["expires"] = info.expires
                          ? std::optional(absl::ToDoubleSeconds(*info.expires - absl::UnixEpoch()))
                          : std::nullopt;
  return fields;
}

nb::dict ToDict(const TableDiff& diff) {
  nb::list moved;
  for (const auto& [id, distance, key] : diff.moved_most)
    moved.append(nb::make_tuple(KeyOrId(key, id), distance));
  nb::dict fields;
  fields["table"] = diff.table;
  fields["change"] = ToString(diff.change);
  fields["rows_added"] = diff.rows_added;
  fields["rows_removed"] = diff.rows_removed;
  fields["rows_changed"] = diff.rows_changed;
  fields["moved_most"] = moved;
  return fields;
}

template <typename T>
nb::list ToList(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(ToDict(item));
  return list;
}

nb::object ToTuple(const BackupInfo& info) {
  nb::list namespaces;
  for (const NamespaceBackup& one : info.namespaces) {
    namespaces.append(
        nb::make_tuple(one.name, nb::bytes(one.directory.data(), one.directory.size())));
  }
  return nb::make_tuple(ToDict(info.snapshot), ToList(info.tables), info.bytes, namespaces);
}

std::vector<Table> Restore(const Bank& bank, const nb::bytes& source, bool is_backup,
                           const std::vector<std::tuple<std::string, std::string, bool>>& tables,
                           bool undoable, const nb::callable& report) {
  const std::string name = PathOf(source);
  RestoreOptions options = {.undoable = undoable};
  options.tables.reserve(tables.size());
  for (const auto& [from, to, temporary] : tables) options.tables.push_back({from, to, temporary});
  return CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
    options.progress = progress;
    return is_backup ? bank.RestoreBackup(name, options, call)
                     : bank.RestoreSnapshot(name, options, call);
  });
}

nb::list Diff(const Bank& bank, const std::string& name, const OptionalName& to,
              const TableNames& tables, int top, const nb::callable& report) {
  return ToList(
      CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
        return bank.DiffSnapshot(name, {to, tables, top, progress}, call);
      }));
}

nb::object Backup(const Bank& bank, const nb::bytes& directory, const OptionalName& snapshot,
                  const TableNames& tables, const nb::callable& report) {
  const std::string path = PathOf(directory);
  return ToTuple(
      CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
        return bank.Backup(path, {snapshot, tables, progress}, call);
      }));
}

// Keeps the connection open for a client::TemporarySnapshot of one table. Call Close before
// dropping it, since that waits for the servers.
class HeldSnapshot {
 public:
  HeldSnapshot(const Bank& bank, const std::string& table)
      : session_(client::Access::SessionOf(bank)),
        snapshot_(CallInSession(*session_,
                                [&](const auto& context) {
                                  return client::TemporarySnapshot::Take(session_->cluster(),
                                                                         "read", {table}, context);
                                })),
        name_(snapshot_->name()) {}

  const std::string& name() const { return name_; }
  void Close() { snapshot_ = nullptr; }

 private:
  const std::shared_ptr<client::Session> session_;
  std::unique_ptr<client::TemporarySnapshot> snapshot_;
  const std::string name_;
};

}  // namespace

void BindSnapshots(nb::module_& module) {
  nb::class_<HeldSnapshot>(module, "TemporarySnapshot")
      .def(nb::init<const Bank&, const std::string&>())
      .def("name", &HeldSnapshot::name)
      .def("close", &HeldSnapshot::Close, nb::call_guard<nb::gil_scoped_release>());
  module.def("write_mark", [](const Bank& bank) {
    client::Session& session = *client::Access::SessionOf(bank);
    return CallInSession(session, [&](const auto& context) {
      return client::GetWriteMark(session.cluster(), context);
    });
  });
  module.def("create_snapshot", [](const Bank& bank, const std::string& name, bool replace,
                                   const TableNames& tables, int purpose, const nb::bytes& path) {
    const SnapshotOptions options = {replace, tables, static_cast<SnapshotPurpose>(purpose),
                                     PathOf(path)};
    return ToDict(Call(Kind::kRead, [&](const CallOptions& call) {
      return bank.CreateSnapshot(name, options, call);
    }));
  });
  module.def("find_unneeded_snapshots",
             [](const Bank& bank, const std::vector<nb::bytes>& checkpoints, double older_than,
                const std::vector<nb::bytes>& exclude) {
               UnneededOptions options = {.older_than = absl::Seconds(older_than)};
               for (const nb::bytes& path : checkpoints)
                 options.checkpoints.push_back(PathOf(path));
               for (const nb::bytes& pattern : exclude) options.exclude.push_back(PathOf(pattern));
               return ToList(Call(Kind::kRead, [&](const CallOptions& call) {
                 return bank.FindUnneededSnapshots(options, call);
               }));
             });
  module.def("list_snapshots", [](const Bank& bank) {
    return ToList(
        Call(Kind::kRead, [&](const CallOptions& call) { return bank.ListSnapshots(call); }));
  });
  module.def("list_snapshot_tables", [](const Bank& bank, const std::string& name) {
    return ToList(Call(
        Kind::kRead, [&](const CallOptions& call) { return bank.ListSnapshotTables(name, call); }));
  });
  module.def("delete_snapshot", [](const Bank& bank, const std::string& name) {
    Call(Kind::kRead, [&](const CallOptions& call) { return bank.DeleteSnapshot(name, call); });
  });
  module.def("restore", Restore);
  module.def("diff_snapshot", Diff, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("backup", Backup, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("describe_backup", [](const nb::bytes& directory) {
    return ToTuple(Check(DescribeBackup(PathOf(directory))));
  });
}

}  // namespace rowbank::python
