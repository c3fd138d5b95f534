#include "client/python/sparse.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <memory>
#include <utility>
#include <vector>

#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/spec_dict.h"
#include "rowbank/bank.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

std::pair<Table, bool> Create(const Bank& bank, const nb::dict& fields,
                              const UpdateArgument& entries, bool reset, bool resume) {
  const TableSpec spec = SpecFromDict(fields);
  const Coo coo = std::get<Coo>(ToUpdate(entries).value());
  bool existed = false;
  const SparseVariable variable = Call(Kind::kRead, [&](const CallOptions& call) {
    return bank.CreateSparse(spec, coo, {.reset = reset, .existed = &existed, .resume = resume},
                             call);
  });
  return {Table(variable), existed};
}

Table Prune(const Bank& bank, const Table& table, const Keep& keep) {
  // As a write, since it waits for the connection's writes.
  return Table(
      Call(Kind::kWrite, [&](const CallOptions& call) { return bank.Prune(table, keep, call); }));
}

nb::object Pattern(const Table& table) {
  const SparseVariable variable = Check(SparseVariable::From(table));
  const std::shared_ptr<const SparsePattern> pattern =
      Call(Kind::kRead, [&](const CallOptions& call) { return variable.Pattern(call); });
  const nb::capsule owner = OwnerOf(pattern);
  return nb::make_tuple(ArrayIn(pattern->rows, owner), ArrayIn(pattern->starts, owner),
                        ArrayIn(pattern->columns, owner));
}

void Values(const Table& table, const Array<float>& out) {
  const SparseVariable variable = Check(SparseVariable::From(table));
  Call(Kind::kRead, [&](const CallOptions& call) { return variable.Values(SpanOf(out), call); });
}

nb::object Rows(const Table& table, const Array<const int64_t>& ids) {
  const SparseVariable variable = Check(SparseVariable::From(table));
  const auto rows = std::make_shared<CsrRows>(
      Call(Kind::kRead, [&](const CallOptions& call) { return variable.Rows(SpanOf(ids), call); }));
  const nb::capsule owner = OwnerOf(rows);
  return nb::make_tuple(ArrayIn(rows->starts, owner), ArrayIn(rows->columns, owner),
                        ArrayIn(rows->values, owner));
}

using WriteMethod = absl::StatusOr<WriteResult> (SparseVariable::*)(const SparseUpdate&,
                                                                    const CallOptions&) const;

template <WriteMethod kWrite>
nb::object Write(const Table& table, const UpdateArgument& argument) {
  const SparseVariable variable = Check(SparseVariable::From(table), Kind::kWrite);
  const SparseUpdate update = ToUpdate(argument).value();
  return Rejected(Call(Kind::kWrite,
                       [&](const CallOptions& call) { return (variable.*kWrite)(update, call); }));
}

}  // namespace

std::optional<SparseUpdate> ToUpdate(const std::optional<UpdateArgument>& argument) {
  if (!argument) return std::nullopt;
  const auto& [rows, columns, values, shape] = *argument;
  if (!rows) return PatternValues{SpanOf(values)};
  if (!columns) return PatternValues{SpanOf(values), SpanOf(*rows)};
  return Coo{SpanOf(*rows), SpanOf(*columns), SpanOf(values), shape};
}

void BindSparse(nb::module_& module) {
  module.def("create_sparse", Create);
  module.def("prune_to_share", [](const Bank& bank, const Table& table, double share) {
    return Prune(bank, table, KeepShare{share});
  });
  module.def("prune_to_count", [](const Bank& bank, const Table& table, int64_t count) {
    return Prune(bank, table, KeepCount{count});
  });
  module.def("sparse_pattern", Pattern);
  module.def("sparse_values", Values);
  module.def("sparse_rows", Rows);
  module.def("sparse_assign", Write<&SparseVariable::Assign>);
  module.def("sparse_scatter_add", Write<&SparseVariable::ScatterAdd>);
  module.def("sparse_scatter_sub", Write<&SparseVariable::ScatterSub>);
}

}  // namespace rowbank::python
