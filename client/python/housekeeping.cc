#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/spec_dict.h"
#include "rowbank/bank.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

nb::tuple ToTuple(const NamespaceInfo& info) {
  return nb::make_tuple(info.name, info.bytes, info.tables, info.snapshots,
                        nb::make_tuple(info.quota.bytes, info.quota.tables, info.quota.snapshots));
}

}  // namespace

void BindHousekeeping(nb::module_& module) {
  module.def("find_tables", [](const Bank& bank, std::string_view pattern) {
    nb::list tables;
    for (const TableInfo& info : Call(Kind::kRead, [&](const CallOptions& call) {
           return bank.FindTables(pattern, call);
         })) {
      tables.append(ToDict(info));
    }
    return tables;
  });
  module.def("drop_tables",
             [](const Bank& bank, std::string_view pattern, bool snapshots, bool dry_run) {
               const Dropped dropped = Call(Kind::kRead, [&](const CallOptions& call) {
                 return bank.DropTables(pattern, {snapshots, dry_run}, call);
               });
               return nb::make_tuple(dropped.tables, dropped.snapshots);
             });
  module.def("rename_table",
             [](const Bank& bank, std::string_view name, std::string_view new_name) {
               return Call(Kind::kRead, [&](const CallOptions& call) {
                 return bank.RenameTable(name, new_name, call);
               });
             });
  module.def("list_namespaces", [](const Bank& bank) {
    nb::list infos;
    for (const NamespaceInfo& info :
         Call(Kind::kRead, [&](const CallOptions& call) { return bank.ListNamespaces(call); })) {
      infos.append(ToTuple(info));
    }
    return infos;
  });
  module.def("describe_namespace", [](const Bank& bank) {
    return ToTuple(
        Call(Kind::kRead, [&](const CallOptions& call) { return bank.DescribeNamespace(call); }));
  });
  using Limit = std::optional<int64_t>;
  module.def(
      "set_quota",
      [](const Bank& bank, Limit bytes, Limit tables, Limit snapshots) {
        return ToTuple(Call(Kind::kRead, [&](const CallOptions& call) {
          return bank.SetQuota({bytes, tables, snapshots}, call);
        }));
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace rowbank::python
