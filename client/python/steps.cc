#include "client/python/steps.h"

#include "client/access.h"
#include "client/remote_table.h"
#include "client/session.h"
#include "rowbank/table.h"

namespace rowbank::python {

void BindSteps(nanobind::module_& module) {
  module.def("known_step",
             [](const Table& table) { return client::Access::StateOf(table).table->step(); });
}

}  // namespace rowbank::python
