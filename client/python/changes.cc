#include "rowbank/changes.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <memory>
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

template <typename T>
nb::ndarray<nb::numpy, T> ToArray(std::vector<T> values) {
  values.reserve(1);  // So that an empty array has an address.
  const auto held = std::make_shared<std::vector<T>>(std::move(values));
  return ArrayIn(*held, OwnerOf(held));
}

}  // namespace

void BindChanges(nb::module_& module) {
  nb::class_<ChangeReader>(module, "ChangeReader")
      .def("__init__",
           [](ChangeReader* reader, const Table& table, const nb::bytes& since) {
             new (reader)
                 ChangeReader(Check(ChangeReader::Open(table, {since.c_str(), since.size()})));
           })
      .def("next", [](ChangeReader& reader) {
        ChangeBatch batch =
            Call(Kind::kRead, [&](const CallOptions& call) { return reader.Next(call); });
        return nb::make_tuple(ToArray(std::move(batch.ids)), ToArray(std::move(batch.values)),
                              ToArray(std::move(batch.deleted)), KeyTexts(batch.keys),
                              KeyTexts(batch.deleted_keys), batch.cursor, batch.caught_up);
      });
}

}  // namespace rowbank::python
