#include "core/policies.h"

#include <nanobind/stl/optional.h>

#include <optional>

#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/spec_dict.h"
#include "rowbank/table.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

template <typename T>
void ReadSetting(const nb::dict& settings, const char* name, std::optional<T>& value) {
  if (settings.contains(name)) value = nb::cast<T>(settings[name]);
}

nb::dict Alter(const Table& table, const nb::dict& settings) {
  Alteration alteration;
  ReadSetting(settings, "lr", alteration.lr);
  ReadSetting(settings, "weight_decay", alteration.weight_decay);
  for (const Policy& policy : kPolicies)
    ReadSetting(settings, policy.name, alteration.*policy.change);
  ReadSetting(settings, "frozen", alteration.frozen);
  ReadSetting(settings, "rows", alteration.rows);
  if (settings.contains("optimizer"))
    alteration.optimizer = OptimizerFromPair(settings["optimizer"]);
  return ToDict(
      Call(Kind::kRead, [&](const CallOptions& call) { return table.Alter(alteration, call); }));
}

}  // namespace

void BindPolicies(nb::module_& module) {
  module.def("alter", Alter);
  module.def("sweep", [](const Table& table) {
    return Call(Kind::kRead, [&](const CallOptions& call) { return table.Sweep(call); });
  });
}

}  // namespace rowbank::python
