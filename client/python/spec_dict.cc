#include "client/python/spec_dict.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <type_traits>
#include <variant>

#include "client/python/interpreter.h"
#include "client/python/keys.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/policies.h"
#include "core/settings.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

// An optimizer or an initializer from (name, {setting: value}).
template <typename T>
T FromPair(const nb::object& pair, absl::StatusOr<T> (*named)(std::string_view)) {
  T result = Check(named(nb::cast<std::string>(pair[0])));
  const nb::object values = pair[1];
  for (const Setting& setting : SettingsOf(result)) {
    const nb::object value = values[nb::cast(setting.name)];
    std::visit([&]<typename Field>(Field* field) { *field = nb::cast<Field>(value); },
               setting.value);
  }
  return result;
}

template <typename T>
nb::object ToPair(T settings) {
  nb::dict values;
  for (const Setting& setting : SettingsOf(settings)) {
    std::visit([&](auto* field) { values[nb::cast(setting.name)] = *field; }, setting.value);
  }
  return nb::make_tuple(NameOf(settings), values);
}

// From a list of one key, or None.
std::optional<std::string> OnlyKey(const nb::object& keys) {
  if (keys.is_none()) return std::nullopt;
  return std::string(nb::cast<const Keys&>(keys)[0]);
}

nb::dict SpecToDict(const TableSpec& spec, uint64_t id, uint32_t generation) {
  nb::dict fields;
  fields["name"] = spec.name;
  fields["dim"] = spec.dim;
  fields["rows"] = spec.rows;
  fields["padding_id"] = spec.padding_id;
  fields["optimizer"] = ToPair(spec.optimizer);
  fields["init"] = ToPair(spec.init);
  fields["seed"] = spec.seed;
  fields["dtype"] = NameOf(spec.dtype);
  fields["keys"] = NameOf(spec.keys);
  fields["padding_key"] = spec.padding_key ? KeyText(*spec.padding_key) : nb::none();
  fields["nnz"] = spec.pattern ? std::optional(spec.pattern->nnz) : std::nullopt;
  for (const Policy& policy : kPolicies) fields[policy.name] = spec.*policy.value;
  fields["frozen"] = spec.frozen;
  fields["altered"] = spec.altered;
  fields["id"] = id;
  fields["generation"] = generation;
  return fields;
}

}  // namespace

Optimizer OptimizerFromPair(const nb::object& pair) { return FromPair(pair, OptimizerNamed); }

TableSpec SpecFromDict(const nb::dict& fields) {
  TableSpec spec = {.name = nb::cast<std::string>(fields["name"]),
                    .dim = nb::cast<int>(fields["dim"]),
                    .rows = nb::cast<std::optional<int64_t>>(fields["rows"]),
                    .padding_id = nb::cast<std::optional<int64_t>>(fields["padding_id"]),
                    .optimizer = FromPair(fields["optimizer"], OptimizerNamed),
                    .init = FromPair(fields["init"], InitializerNamed),
                    .seed = nb::cast<std::optional<uint64_t>>(fields["seed"]),
                    .dtype = Check(DtypeNamed(nb::cast<std::string>(fields["dtype"]))),
                    .keys = Check(KeyTypeNamed(nb::cast<std::string>(fields["keys"]))),
                    .padding_key = OnlyKey(fields["padding_key"])};
  for (const Policy& policy : kPolicies) {
    if (fields.contains(policy.name)) spec.*policy.value = nb::cast<int64_t>(fields[policy.name]);
  }
  spec.frozen = fields.contains("frozen") && nb::cast<bool>(fields["frozen"]);
  return spec;
}

nb::dict ToDict(const Table& table) {
  return SpecToDict(table.spec(), table.id(), table.generation());
}

nb::dict ToDict(const TableInfo& info) {
  nb::dict fields = SpecToDict(info.spec, info.id, info.generation);
  fields["rows_stored"] = info.rows_stored;
  fields["step"] = info.step;
  fields["temporary"] = info.temporary;
  nb::list writers;
  for (const std::string& writer : info.writers) writers.append(writer);
  fields["writers"] = writers;
  return fields;
}

nb::object Rejected(const WriteResult& result) {
  nb::list some;
  for (const RejectedRow& row : result.rejected)
    some.append(nb::make_tuple(row.table, KeyOrId(row.key, row.id)));
  return nb::make_tuple(result.rejected_count, some);
}

}  // namespace rowbank::python
