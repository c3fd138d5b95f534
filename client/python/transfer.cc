#include "rowbank/transfer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/progress.h"
#include "client/python/spec_dict.h"
#include "rowbank/bank.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

std::string PathIn(const nb::dict& given, const char* name) {
  return PathOf(nb::cast<nb::bytes>(given[name]));
}

std::optional<FileFormat> FormatIn(const nb::dict& given) {
  const auto name = nb::cast<std::optional<std::string>>(given["format"]);
  return name ? std::optional(Check(FileFormatNamed(*name))) : std::nullopt;
}

nb::object Import(const Bank& bank, const nb::dict& fields, const nb::dict& given,
                  const nb::callable& report) {
  const TableSpec spec = SpecFromDict(fields);
  const std::string path = PathIn(given, "path");
  std::vector<std::string> notes;
  ImportOptions options = {
      .replace = nb::cast<bool>(given["replace"]),
      .format = FormatIn(given),
      .tensor = nb::cast<std::string>(given["tensor"]),
      .keys_file = PathIn(given, "keys_file"),
      .key_column = nb::cast<std::string>(given["key_column"]),
      .header = nb::cast<std::optional<bool>>(given["header"]),
      .decimal = nb::cast<std::optional<char>>(given["decimal"]),
      .encoding = nb::cast<std::string>(given["encoding"]),
      .on_repeat = Check(OnRepeatNamed(nb::cast<std::string>(given["on_repeat"]))),
      .note = [&](const std::string& note) { notes.push_back(note); }};
  if (nb::cast<bool>(given["has_dtype"])) options.dtype = spec.dtype;
  if (nb::cast<bool>(given["has_keys"])) options.keys = spec.keys;
  Table table =
      CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
        options.progress = progress;
        return ImportTable(bank, spec, path, options, call);
      });
  return nb::make_tuple(std::move(table), notes);
}

nb::object Export(const Table& table, const nb::dict& given, const nb::callable& report) {
  const std::string path = PathIn(given, "path");
  ExportOptions options = {.format = FormatIn(given),
                           .tensor = nb::cast<std::string>(given["tensor"]),
                           .keys_file = PathIn(given, "keys_file"),
                           .only_stored = nb::cast<bool>(given["only_stored"]),
                           .raw_keys = nb::cast<bool>(given["raw_keys"])};
  const ExportResult result =
      CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
        options.progress = progress;
        return ExportTable(table, path, options, call);
      });
  return nb::make_tuple(std::string(NameOf(result.format)), result.rows, result.bytes);
}

}  // namespace

void BindTransfer(nb::module_& module) {
  module.def("import_table", Import);
  module.def("export_table", Export);
}

}  // namespace rowbank::python
