#include "rowbank/inspection.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "client/python/arrays.h"
#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/keys.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

// From Keys, or a list of ids.
std::vector<IdOrKey> RowsOf(nb::handle names) {
  std::vector<IdOrKey> rows;
  if (nb::isinstance<Keys>(names)) {
    const Keys& keys = nb::cast<const Keys&>(names);
    for (size_t i = 0; i < keys.size(); ++i) rows.emplace_back(std::string(keys[i]));
  } else {
    for (const nb::handle id : names) rows.emplace_back(nb::cast<int64_t>(id));
  }
  return rows;
}

template <typename T>
nb::bytearray BytesOf(const std::vector<T>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(T));
}

nb::dict FieldsOf(const RowSummary& row) {
  nb::dict fields;
  fields["key"] = KeyOrId(row.key, row.id);
  fields["norm"] = row.norm;
  fields["updates"] = row.updates;
  fields["last_step"] = row.last_step;
  fields["write_time"] = absl::ToUnixSeconds(row.write_time);
  return fields;
}

nb::list Inspect(const Table& table, nb::handle names) {
  const std::vector<IdOrKey> rows = RowsOf(names);
  nb::list list;
  for (const RowState& row :
       Call(Kind::kRead, [&](const CallOptions& call) { return InspectRows(table, rows, call); })) {
    const nb::dict state;
    for (const auto& [name, values] : row.state) state[name.c_str()] = BytesOf(values);
    list.append(nb::make_tuple(FieldsOf(row), row.stored, BytesOf(row.values), BytesOf(row.columns),
                               state));
  }
  return list;
}

nb::dict Stats(const Table& table, int top, int bins) {
  const TableStats stats = Call(Kind::kRead, [&](const CallOptions& call) {
    return GetTableStats(table, {top, bins}, call);
  });
  const TableStats::Norms& norms = stats.norms;
  nb::dict fields;
  fields["rows"] = stats.rows;
  fields["bytes"] = stats.bytes;
  fields["step"] = stats.step;
  fields["norms"] = nb::make_tuple(norms.min, norms.mean, norms.max, norms.zeros,
                                   BytesOf(norms.edges), BytesOf(norms.counts));
  nb::list shards;
  for (const auto& [server, rows, bytes] : stats.shards) {
    shards.append(nb::make_tuple(server, rows, bytes));
  }
  fields["shards"] = shards;
  const auto add = [&](const char* name, const std::vector<RowSummary>& rows) {
    nb::list list;
    for (const RowSummary& row : rows) list.append(FieldsOf(row));
    fields[name] = list;
  };
  add("largest", stats.largest);
  add("most_updated", stats.most_updated);
  add("stalest", stats.stalest);
  return fields;
}

// `row` names one row, or none if there is a vector.
nb::list Nearest(const Table& table, nb::handle row, const std::vector<float>& vector, int top,
                 bool cosine, nb::handle exclude) {
  const std::vector<IdOrKey> rows = RowsOf(row);
  const NearestOptions options = {top, cosine ? Metric::kCosine : Metric::kDot, RowsOf(exclude)};
  nb::list list;
  for (const auto& [id, key, score] : Call(Kind::kRead, [&](const CallOptions& call) {
         return rows.empty() ? FindNearest(table, vector, options, call)
                             : FindNearest(table, rows.front(), options, call);
       })) {
    list.append(nb::make_tuple(KeyOrId(key, id), score));
  }
  return list;
}

// `lengths` has, unless it is empty, how many of `excluded` each query leaves out.
nb::tuple SearchMany(const Table& table, const Array<const float>& queries, int top, bool cosine,
                     const Array<const int64_t>& excluded, const Array<const int64_t>& lengths) {
  SearchOptions options = {top, cosine ? Metric::kCosine : Metric::kDot};
  std::span<const int64_t> rest = SpanOf(excluded);
  for (const int64_t length : SpanOf(lengths)) {
    if (static_cast<size_t>(length) > rest.size()) throw nb::value_error("the lengths do not fit");
    options.exclude.emplace_back(rest.begin(), rest.begin() + length);
    rest = rest.subspan(length);
  }
  const auto result =
      std::make_shared<SearchResult>(Call(Kind::kRead, [&](const CallOptions& call) {
        return Search(table, SpanOf(queries), options, call);
      }));
  nb::list keys;
  for (size_t i = 0; i < result->keys.size(); ++i) {
    keys.append(std::cmp_less(i % top, result->counts[i / top]) ? KeyText(result->keys[i])
                                                                : nb::none());
  }
  const nb::capsule owner = OwnerOf(result);
  return nb::make_tuple(ArrayIn(result->ids, owner), ArrayIn(result->scores, owner), keys);
}

}  // namespace

void BindInspection(nb::module_& module) {
  module.def("inspect_rows", Inspect);
  module.def("table_stats", Stats);
  module.def("nearest", Nearest);
  module.def("search", SearchMany);
}

}  // namespace rowbank::python
