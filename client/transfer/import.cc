#include "client/transfer/import.h"

#include <algorithm>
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
absl::Status CheckRequest(Cluster& cluster, TableSpec spec, const ImportOptions& options,
                          const net::CallContext& context) {
  if (options.decimal.value_or('.') != '.' && options.decimal != ',') {
    return absl::InvalidArgumentError("the decimal mark must be '.' or ','");
  }
  if (spec.dim < 0) return Validate(spec);
  spec.dim = 1;
  spec.dtype = options.dtype.value_or(Dtype::kFloat32);
  spec.keys = options.keys.value_or(spec.padding_key ? KeyType::kString : KeyType::kInteger);
  RB_RETURN_IF_ERROR(Validate(spec));
  if (options.replace) return absl::OkStatus();
  const absl::Status found = cluster.FindTable(spec.name, context).status();
  if (!found.ok()) return absl::IsNotFound(found) ? absl::OkStatus() : found;
  return absl::AlreadyExistsError("table " + Quoted(spec.name) +
                                  " exists already: an import takes its place only with --replace");
}

// Returns the format.
absl::StatusOr<FileFormat> Fill(Import& import) {
  RB_ASSIGN_OR_RETURN(formats::Reader reader, import.Open());
  if (reader.entries != nullptr) {
    RB_RETURN_IF_ERROR(ImportEntries(import, *reader.entries));
    return reader.entries->contents().format;
  }
  const FileFormat format = reader.rows->contents().format;
  RB_RETURN_IF_ERROR(ImportRows(import, std::move(reader.rows)));
  return format;
}

}  // namespace

absl::StatusOr<formats::Reader> Import::Open() const {
  RB_ASSIGN_OR_RETURN(formats::Reader reader, formats::OpenReader(file, reading));
  if (keys_file == nullptr) return reader;
  if (reader.rows == nullptr) return formats::Fault("a sparse variable cannot have keys");
  auto keys = formats::OpenKeyList(keys_file, reading.encoding);
  RB_RETURN_IF_ERROR(Prefixed("its list of keys", keys.status()));
  RB_ASSIGN_OR_RETURN(reader.rows, formats::WithKeys(std::move(reader.rows), *std::move(keys)));
  return reader;
}

absl::Status Import::Stage(const TableSpec& fitted) {
  const Replaces replaces = options.replace ? Replaces::Anything() : Replaces::Nothing();
  RB_ASSIGN_OR_RETURN(staged, staging.emplace(cluster).Add(fitted, replaces, context));
  return absl::OkStatus();
}

void Import::Report(int64_t done, std::optional<int64_t> total) const {
  if (!options.progress) return;
  const double share =
      static_cast<double>(file->position() + 1) / static_cast<double>(file->max_size() + 1);
  const auto estimate = static_cast<int64_t>(static_cast<double>(done) / share);
  options.progress(done, std::max(done, total.value_or(estimate)));
}

}  // namespace client

absl::StatusOr<Table> ImportTable(const Bank& bank, const TableSpec& spec, const std::string& path,
                                  const ImportOptions& options, const CallOptions& call) {
  const std::shared_ptr<client::Session>& session = client::Access::SessionOf(bank);
  RB_ASSIGN_OR_RETURN(const net::CallContext context, session->Begin(call));
  RB_RETURN_IF_ERROR(client::CheckRequest(session->cluster(), spec, options, context));
  // This connection's writes so far still go to the table that is replaced.
  if (options.replace) RB_RETURN_IF_ERROR(bank.Flush(call).status());

  const formats::Scratch scratch = {.interrupted = context.interrupted};
  client::Import import = {session->cluster(),
                           spec,
                           options,
                           context,
                           {.format = options.format,
                            .format_of_path = formats::FormatOfPath(path),
                            .dim = spec.dim,
                            .string_keys = options.keys == KeyType::kString,
                            .listed_keys = !options.keys_file.empty(),
                            .tensor = options.tensor,
                            .key_column = options.key_column,
                            .header = options.header,
                            .decimal = options.decimal,
                            .encoding = options.encoding,
                            .scratch = scratch}};
  RB_ASSIGN_OR_RETURN(import.file, formats::InputFile::Open(path, scratch));
  if (!options.keys_file.empty()) {
    RB_ASSIGN_OR_RETURN(import.keys_file, formats::InputFile::Open(options.keys_file, scratch));
  }
  absl::StatusOr<FileFormat> format = client::Fill(import);
  if (format.ok() && context.IsInterrupted()) format = absl::CancelledError("interrupted");
  const std::string source = path == "-" ? "the standard input" : Printable(path);
  RB_RETURN_IF_ERROR(Prefixed("nothing was imported from " + source, format.status()));
  RB_RETURN_IF_ERROR(import.staging->Publish(context));

  if (options.format_found != nullptr) *options.format_found = *format;
  if (options.note) std::ranges::for_each(import.notes, options.note);
  return client::Access::MakeTable(session, import.staged);
}

}  // namespace rowbank
