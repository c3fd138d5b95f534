#include "client/python/steps.h"

#include "client/engine/access.h"
#include "client/engine/remote_table.h"
#include "client/engine/session.h"
#include "rowbank/table.h"

namespace rowbank::python {

void BindSteps(nanobind::module_& module) {
  module.def("known_step",
             [](const Table& table) { return client::Access::StateOf(table).table->step(); });
}

}  // namespace rowbank::python
