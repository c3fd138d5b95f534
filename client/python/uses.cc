#include "client/api/access.h"
#include "client/python/bindings.h"
#include "client/python/keys.h"
#include "client/python/session_call.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

client::Session& SessionOf(const Bank& bank) { return *client::Access::SessionOf(bank); }
client::TableUses& UsesOf(const Bank& bank) { return SessionOf(bank).cluster().uses(); }

nb::list FindOtherUsers(const Bank& bank, uint32_t table, bool server_is_new) {
  const auto found = CallInSession(SessionOf(bank), [&](const auto& context) {
    return UsesOf(bank).FindOthers(table, server_is_new, context);
  });
  nb::list users;
  for (const auto& [description, same_job, training] : found) {
    users.append(nb::make_tuple(KeyText(description), same_job, training));
  }
  return users;
}

bool IsMarked(const Table& table) {
  const client::TableState& state = client::Access::StateOf(table);
  client::FoundTable found = {state.table, {.spec = {}, .generation = table.generation()}};
  CallInSession(*state.session, [&](const auto& context) {
    return state.session->cluster().Count({&found, 1}, context);
  });
  return found.marked;
}

}  // namespace

void BindUses(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  module.def("acquire", [](const Bank& bank, uint32_t table, bool training) {
    CallInSession(SessionOf(bank), [&](const auto& context) {
      return UsesOf(bank).Acquire(table, training, context);
    });
  });
  module.def("keep_temporary",
             [](const Bank& bank, uint32_t table) { UsesOf(bank).KeepTemporary(table); });
  module.def("release", [](const Bank& bank, uint32_t table) { UsesOf(bank).Release(table); });
  module.def(
      "set_job", [](const Bank& bank, uint64_t job) { UsesOf(bank).SetJob(job); }, Unlocked());
  module.def(
      "end_uses", [](const Bank& bank) { UsesOf(bank).End(); }, Unlocked());
  module.def("abandon_writes", [](const Bank& bank) { SessionOf(bank).AbandonWrites(); });
  module.def("find_other_users", FindOtherUsers);
  module.def("is_marked", IsMarked);
}

}  // namespace rowbank::python
