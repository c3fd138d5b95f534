#include <nanobind/stl/optional.h>

#include <memory>
#include <optional>
#include <utility>

#include "client/api/access.h"
#include "client/ops/table_builder.h"
#include "client/python/arrays.h"
#include "client/python/bindings.h"
#include "client/python/session_call.h"
#include "client/python/spec_dict.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

// Keeps the connection open for a client::TableBuilder. Call Close before dropping it, since that
// may wait for the servers.
class Builder {
 public:
  explicit Builder(const Bank& bank)
      : session_(client::Access::SessionOf(bank)),
        builder_(std::make_unique<client::TableBuilder>(session_->cluster())) {}

  // A sparse variable takes its pattern from `like`.
  Table Begin(const nb::dict& fields, const std::optional<Table>& replaced, bool temporary,
              const std::optional<Table>& like) {
    TableSpec spec = SpecFromDict(fields);
    if (like) spec.pattern = like->spec().pattern;
    const client::RemoteTable* const old = replaced ? &Remote(*replaced) : nullptr;
    CallInSession(*session_, [&](const auto& context) {
      return builder_->Begin(spec, old, temporary, context);
    });
    return client::Access::MakeTable(session_, builder_->staged());
  }

  int64_t Copy(const Table& source, int portion) {
    return CallInSession(*session_, [&](const auto& context) {
      return builder_->Copy(Remote(source), static_cast<v1::RowPortion>(portion), context);
    });
  }

  void LoadState(const Array<const int64_t>& ids, std::optional<const Keys*> keys,
                 const Array<const uint8_t>& rows) {
    const std::string_view bytes(reinterpret_cast<const char*>(rows.data()), rows.size());
    CallInSession(*session_, [&](const auto& context) {
      return builder_->LoadState(SpanOf(ids), keys.value_or(nullptr), bytes, context);
    });
  }

  void Publish(int64_t step) {
    CallInSession(*session_,
                  [&](const auto& context) { return builder_->Publish(step, context).status(); });
  }

  void Close() { builder_ = nullptr; }

 private:
  static const client::RemoteTable& Remote(const Table& table) {
    return *client::Access::StateOf(table).table;
  }

  const std::shared_ptr<client::Session> session_;
  std::unique_ptr<client::TableBuilder> builder_;
};

}  // namespace

void BindBuilder(nb::module_& module) {
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<const Bank&>())
      .def("begin", &Builder::Begin, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def("copy", &Builder::Copy)
      .def("load_state", &Builder::LoadState, nb::arg(), nb::arg().none(), nb::arg())
      .def("publish", &Builder::Publish)
      .def("close", &Builder::Close, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace rowbank::python
