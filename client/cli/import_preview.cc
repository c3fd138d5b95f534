#include "client/cli/import_preview.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "absl/strings/str_format.h"
#include "client/cli/support/interrupt.h"
#include "client/cli/support/keys.h"
#include "client/cli/support/output.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr size_t kValuesShown = 6;

// Calls `visit` with the key, the id and the values of each of the first rows.
template <typename Visit>
void ForFirstRows(const ImportPreview& preview, Visit visit) {
  const size_t dim = preview.spec.dim;
  for (size_t i = 0; i < preview.first_values.size() / dim; ++i) {
    const auto key =
        preview.first_keys.empty() ? std::nullopt : std::optional(preview.first_keys[i]);
    visit(key, key ? KeyId(*key) : preview.first_ids[i],
          std::span(preview.first_values).subspan(i * dim, dim));
  }
}

Json PreviewJson(const ImportPreview& preview) {
  const TableSpec& spec = preview.spec;
  Json json = {{"name", spec.name},
               {"format", NameOf(preview.format)},
               {spec.pattern ? "nnz" : "rows_stored", preview.rows},
               {"rows", spec.rows ? Json(*spec.rows) : Json()},
               {"dim", spec.dim},
               {"dtype", NameOf(spec.dtype)},
               {"keys", NameOf(spec.keys)},
               {"syntax", preview.syntax},
               {"key_source", preview.key_source},
               {"value_source", preview.value_source},
               {"first_rows", Json::array()},
               {"notes", preview.notes}};
  ForFirstRows(preview, [&](const auto& key, int64_t id, std::span<const float> values) {
    Json& row = json["first_rows"].emplace_back(RowJson(key, id));
    for (const float value : values) row["values"].push_back(JsonNumber(value));
  });
  return json;
}

void PrintPreview(const ImportPreview& preview) {
  absl::PrintF("Would import %s\n", DescribeImported(preview.spec, preview.rows, preview.format));
  const bool by_position =
      preview.key_source.empty() && preview.format != FileFormat::kWord2vecBinary;
  Lines facts = {{"Text", preview.syntax},
                 {"Keys", by_position ? "none, so a row's id is its position" : preview.key_source},
                 {"Values", preview.value_source}};
  for (const std::string& note : preview.notes) facts.push_back({"Note", note});
  std::erase_if(facts, [](const auto& fact) { return fact[1].empty(); });
  PrintColumns(facts, "l");
  Lines rows;
  ForFirstRows(preview, [&](const auto& key, int64_t id, std::span<const float> values) {
    std::vector<std::string>& cells = rows.emplace_back(1, RowLabel(key, id));
    for (const float value : values.first(std::min(values.size(), kValuesShown))) {
      cells.push_back(ShortestText(value));
    }
    if (values.size() > kValuesShown) cells.emplace_back("...");
  });
  if (!rows.empty()) absl::PrintF("\n%s", FormatColumns(rows, "lr"));
}

}  // namespace

std::string DescribeImported(const TableSpec& spec, int64_t rows, FileFormat format) {
  if (spec.pattern) {
    return absl::StrFormat("sparse variable %s (%s): %s x %s, %s nnz, %s.", Quoted(spec.name),
                           NameOf(format), WithCommas(*spec.rows), WithCommas(spec.dim),
                           WithCommas(spec.pattern->nnz), ToString(spec.optimizer));
  }
  std::string names = spec.keys == KeyType::kString ? "string keys" : "integer ids";
  if (spec.rows) names = absl::StrFormat("ids in [0, %d)", *spec.rows);
  return absl::StrFormat("table %s (%s): %s of dim %d, %s, %s, %s.", Quoted(spec.name),
                         NameOf(format), Counted(rows, "row"), spec.dim, NameOf(spec.dtype), names,
                         ToString(spec.optimizer));
}

absl::Status DryRun(const Context& context, const TableSpec& spec, const std::string& path,
                    ImportOptions options) {
  options.progress = ShowProgress("Reading");
  CatchInterrupts();
  RB_ASSIGN_OR_RETURN(const ImportPreview preview,
                      PreviewImport(spec, path, options, Interruptible()));
  options.progress = nullptr;
  context.json() ? PrintJson(PreviewJson(preview)) : PrintPreview(preview);
  return absl::OkStatus();
}

}  // namespace rowbank::cli
