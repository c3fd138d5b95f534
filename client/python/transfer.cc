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
#include "core/dtype.h"
#include "core/keys.h"
#include "rowbank/bank.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

std::string PathIn(const nb::dict& given, const char* name) {
  return PathOf(nb::cast<nb::bytes>(given[name]));
}

// Parses an option that is None or a name.
template <typename T>
std::optional<T> NamedIn(const nb::dict& given, const char* option,
                         absl::StatusOr<T> (*parse)(std::string_view)) {
  const auto name = nb::cast<std::optional<std::string>>(given[option]);
  return name ? std::optional(Check(parse(*name))) : std::nullopt;
}

ArrowCommand ArrowCommandIn(const nb::dict& given) {
  ArrowCommand command;
  for (const nb::handle word : given["arrow_command"])
    command.push_back(PathOf(nb::cast<nb::bytes>(word)));
  return command;
}

ImportOptions ImportOptionsIn(const nb::dict& given, const TableSpec& spec) {
  ImportOptions options = {
      .replace = nb::cast<bool>(given["replace"]),
      .format = NamedIn(given, "format", FileFormatNamed),
      .tensor = nb::cast<std::string>(given["tensor"]),
      .keys_file = PathIn(given, "keys_file"),
      .key_column = nb::cast<std::string>(given["key_column"]),
      .values = nb::cast<std::vector<std::string>>(given["values"]),
      .delimiter = NamedIn(given, "delimiter", DelimiterNamed),
      .header = nb::cast<std::optional<bool>>(given["header"]),
      .decimal = nb::cast<std::optional<char>>(given["decimal"]),
      .trim_keys = nb::cast<std::optional<bool>>(given["trim_keys"]),
      .encoding = nb::cast<std::string>(given["encoding"]),
      .on_repeat = Check(OnRepeatNamed(nb::cast<std::string>(given["on_repeat"]))),
      .arrow_command = ArrowCommandIn(given)};
  if (nb::cast<bool>(given["has_dtype"])) options.dtype = spec.dtype;
  if (nb::cast<bool>(given["has_keys"])) options.keys = spec.keys;
  return options;
}

nb::object Import(const Bank& bank, const nb::dict& fields, const nb::dict& given,
                  const nb::callable& report) {
  const TableSpec spec = SpecFromDict(fields);
  const std::string path = PathIn(given, "path");
  std::vector<std::string> notes;
  ImportOptions options = ImportOptionsIn(given, spec);
  options.note = [&](const std::string& note) { notes.push_back(note); };
  Table table =
      CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
        options.progress = progress;
        return ImportTable(bank, spec, path, options, call);
      });
  return nb::make_tuple(std::move(table), notes);
}

nb::dict Preview(const nb::dict& fields, const nb::dict& given, const nb::callable& report) {
  const TableSpec spec = SpecFromDict(fields);
  const std::string path = PathIn(given, "path");
  ImportOptions options = ImportOptionsIn(given, spec);
  const ImportPreview preview =
      CallWithProgress(report, [&](const ProgressCallback& progress, const CallOptions& call) {
        options.progress = progress;
        return PreviewImport(spec, path, options, call);
      });
  nb::list first_keys;
  for (const int64_t id : preview.first_ids) first_keys.append(id);
  for (const std::string& key : preview.first_keys)
    first_keys.append(nb::bytes(key.data(), key.size()));
  nb::dict found;
  found["format"] = std::string(NameOf(preview.format));
  found["rows"] = preview.rows;
  found["dim"] = preview.spec.dim;
  found["dtype"] = std::string(NameOf(preview.spec.dtype));
  found["keys"] = std::string(NameOf(preview.spec.keys));
  found["syntax"] = preview.syntax;
  found["key_source"] = preview.key_source;
  found["value_source"] = preview.value_source;
  found["first_keys"] = first_keys;
  found["first_values"] = preview.first_values;
  found["notes"] = preview.notes;
  return found;
}

nb::object Export(const Table& table, const nb::dict& given, const nb::callable& report) {
  const std::string path = PathIn(given, "path");
  ExportOptions options = {.format = NamedIn(given, "format", FileFormatNamed),
                           .tensor = nb::cast<std::string>(given["tensor"]),
                           .keys_file = PathIn(given, "keys_file"),
                           .only_stored = nb::cast<bool>(given["only_stored"]),
                           .raw_keys = nb::cast<bool>(given["raw_keys"]),
                           .vectors = NamedIn(given, "vectors", VectorColumnsNamed),
                           .part_rows = nb::cast<int64_t>(given["part_rows"]),
                           .arrow_command = ArrowCommandIn(given)};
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
  module.def("preview_import", Preview);
  module.def("export_table", Export);
}

}  // namespace rowbank::python
