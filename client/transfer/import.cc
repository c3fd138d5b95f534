#include "client/transfer/import.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "client/api/access.h"
#include "client/api/session.h"
#include "client/formats/key_list.h"
#include "client/formats/names.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank {
namespace client {
namespace {

// So that a mistake shows before the file is read.
absl::Status CheckRequest(TableSpec spec, const ImportOptions& options) {
  if (options.decimal.value_or('.') != '.' && options.decimal != ',') {
    return absl::InvalidArgumentError("the decimal mark must be '.' or ','");
  }
  if (options.delimiter) RB_RETURN_IF_ERROR(DelimiterNamed({&*options.delimiter, 1}).status());
  if (spec.dim < 0) return Validate(spec);
  spec.dim = 1;
  spec.dtype = options.dtype.value_or(Dtype::kFloat32);
  spec.keys = options.keys.value_or(spec.padding_key ? KeyType::kString : KeyType::kInteger);
  return Validate(spec);
}

absl::Status CheckNameIsFree(Cluster& cluster, const std::string& name,
                             const net::CallContext& context) {
  const absl::Status found = cluster.FindTable(name, context).status();
  if (!found.ok()) return absl::IsNotFound(found) ? absl::OkStatus() : found;
  return absl::AlreadyExistsError("table " + Quoted(name) +
                                  " exists already: an import takes its place only with --replace");
}

absl::Status OpenFiles(Import& import) {
  const ImportOptions& options = import.options;
  const std::string& path = import.path;
  const formats::Scratch scratch = {.interrupted = import.context.interrupted};
  std::error_code ignored;
  import.reading = {.format = options.format,
                    .format_of_path = formats::FormatOfPath(path),
                    .dim = import.spec.dim,
                    .string_keys = options.keys == KeyType::kString,
                    .listed_keys = !options.keys_file.empty(),
                    .tensor = options.tensor,
                    .key_column = options.key_column,
                    .values = options.values,
                    .delimiter = options.delimiter,
                    .header = options.header,
                    .decimal = options.decimal,
                    .trim_keys = options.trim_keys,
                    .encoding = options.encoding,
                    .arrow_command = options.arrow_command,
                    .scratch = scratch};
  if (path != "-")
    import.reading.directory = std::filesystem::absolute(path, ignored).parent_path();
  if (path == "-" || !std::filesystem::is_directory(path, ignored)) {
    RB_ASSIGN_OR_RETURN(import.file, formats::InputFile::Open(path, scratch));
  }
  if (!options.keys_file.empty()) {
    RB_ASSIGN_OR_RETURN(import.keys_file, formats::InputFile::Open(options.keys_file, scratch));
  }
  return absl::OkStatus();
}

absl::Status ReadAll(Import& import) {
  RB_ASSIGN_OR_RETURN(formats::Reader reader, import.Open());
  const formats::Contents contents =
      reader.rows != nullptr ? reader.rows->contents() : reader.entries->contents();
  import.found = {.format = contents.format,
                  .syntax = contents.syntax,
                  .key_source = contents.key_source,
                  .value_source = contents.value_source};
  RB_RETURN_IF_ERROR(reader.rows != nullptr ? ImportRows(import, std::move(reader.rows))
                                            : ImportEntries(import, *reader.entries));
  return import.context.IsInterrupted() ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::Status Fill(Import& import) {
  RB_RETURN_IF_ERROR(OpenFiles(import));
  const std::string source = import.path == "-" ? "the standard input" : Printable(import.path);
  const char* const verb = import.cluster != nullptr ? "was" : "would be";
  return Prefixed(absl::StrFormat("nothing %s imported from %s", verb, source), ReadAll(import));
}

}  // namespace

absl::StatusOr<formats::Reader> Import::Open() const {
  RB_ASSIGN_OR_RETURN(formats::Reader reader, file != nullptr
                                                  ? formats::OpenReader(file, reading)
                                                  : formats::OpenDirectory(path, reading));
  if (keys_file == nullptr) return reader;
  if (reader.rows == nullptr) return formats::Fault("a sparse variable cannot have keys");
  if (reader.rows->contents().names != formats::RowNames::kPositions) {
    return formats::Fault("the rows have keys of their own, so --keys-file does not apply");
  }
  auto keys = formats::OpenKeyList(keys_file, reader.rows->contents().rows.value_or(0), reading);
  RB_RETURN_IF_ERROR(Prefixed("its list of keys", keys.status()));
  RB_ASSIGN_OR_RETURN(reader.rows, formats::WithKeys(std::move(reader.rows), *std::move(keys)));
  return reader;
}

absl::Status Import::Stage(const TableSpec& fitted) {
  found.spec = fitted;
  if (cluster == nullptr) return Validate(fitted);
  const Replaces replaces = options.replace ? Replaces::Anything() : Replaces::Nothing();
  RB_ASSIGN_OR_RETURN(staged, staging.emplace(*cluster).Add(fitted, replaces, context));
  return absl::OkStatus();
}

void Import::Report(int64_t done, std::optional<int64_t> total) const {
  if (!options.progress) return;
  if (!total && file != nullptr) {
    total =
        static_cast<int64_t>(static_cast<double>(done) * static_cast<double>(file->max_size() + 1) /
                             static_cast<double>(file->position() + 1));
  }
  options.progress(done, std::max(done, total.value_or(0)));
}

absl::StatusOr<ImportPreview> ReadVectors(const std::string& path, int dim, ImportOptions options,
                                          const net::CallContext& context) {
  const TableSpec spec = {.name = "vectors", .dim = dim};
  options.dtype = Dtype::kFloat32;
  RB_RETURN_IF_ERROR(CheckRequest(spec, options));
  Import import = {nullptr, spec, path, options, context, SIZE_MAX};
  RB_RETURN_IF_ERROR(OpenFiles(import));
  absl::Status status = ReadAll(import);
  if (status.ok() && import.found.spec.pattern) status = formats::Fault("it is a sparse matrix");
  RB_RETURN_IF_ERROR(Prefixed(path == "-" ? "the standard input" : Printable(path), status));
  return std::move(import.found);
}

}  // namespace client

absl::StatusOr<Table> ImportTable(const Bank& bank, const TableSpec& spec, const std::string& path,
                                  const ImportOptions& options, const CallOptions& call) {
  const std::shared_ptr<client::Session>& session = client::Access::SessionOf(bank);
  RB_ASSIGN_OR_RETURN(const net::CallContext context, session->Begin(call));
  RB_RETURN_IF_ERROR(client::CheckRequest(spec, options));
  // This connection's writes so far still go to the table that is replaced.
  RB_RETURN_IF_ERROR(options.replace
                         ? bank.Flush(call).status()
                         : client::CheckNameIsFree(session->cluster(), spec.name, context));
  client::Import import = {&session->cluster(), spec, path, options, context};
  RB_RETURN_IF_ERROR(client::Fill(import));
  RB_RETURN_IF_ERROR(import.staging->Publish(context));

  if (options.format_found != nullptr) *options.format_found = import.found.format;
  if (options.note) std::ranges::for_each(import.found.notes, options.note);
  return client::Access::MakeTable(session, import.staged);
}

absl::StatusOr<ImportPreview> PreviewImport(const TableSpec& spec, const std::string& path,
                                            const ImportOptions& options, const CallOptions& call) {
  RB_RETURN_IF_ERROR(client::CheckRequest(spec, options));
  const net::CallContext context = {.interrupted = call.interrupted};
  client::Import import = {nullptr, spec, path, options, context};
  RB_RETURN_IF_ERROR(client::Fill(import));
  return std::move(import.found);
}

}  // namespace rowbank
