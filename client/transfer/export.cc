#include <memory>
#include <utility>

#include "client/api/access.h"
#include "client/api/session.h"
#include "client/engine/sparse_read.h"
#include "client/ops/ordered_scan.h"
#include "client/ops/progress_counter.h"
#include "client/ops/temporary_snapshot.h"
#include "client/transfer/background.h"
#include "client/transfer/export_file.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/transfer.h"

namespace rowbank {
namespace client {
namespace {

// Each batch is written while the next is fetched.
absl::Status ExportRows(const TableState& state, bool every_row, ExportFile& file,
                        BackgroundTask& background, ProgressCounter& done,
                        const net::CallContext& context) {
  OwnedRows written;
  const auto write = [&](OwnedRows& rows) {
    RB_RETURN_IF_ERROR(background.Wait());
    std::swap(rows, written);
    done.Add(std::ssize(written.ids));
    return background.Start([&] { return file.Write(written.view()); });
  };
  absl::Status status =
      ScanInOrder(state.session->cluster(), *state.table, every_row, write, context);
  if (status.ok()) return background.Wait();
  background.Abandon();
  return status;
}

absl::Status ExportEntries(const TableState& state, ExportFile& file, ProgressCounter& done,
                           const net::CallContext& context) {
  formats::Sorter<formats::Entry> entries(file.scratch());
  const auto add = [&](const RowSet& rows, std::span<const int32_t> columns,
                       std::span<const float> values) {
    for (size_t i = 0; i < rows.size(); ++i) {
      for (int64_t k = rows.offsets[i]; k < rows.offsets[i + 1]; ++k) {
        RB_RETURN_IF_ERROR(entries.Add({rows.ids[i], columns[k], values[k]}));
      }
    }
    done.Add(std::ssize(values));
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(ScanEntries(state.session->cluster(), *state.table, add, context));
  return file.Write(entries);
}

// A table as it is at one moment, which is normally that of a snapshot.
struct Moment {
  std::unique_ptr<TemporarySnapshot> snapshot;
  TableState state;
  TableInfo info;
  // Why the live table has to do, and the write mark from before it was described.
  absl::Status no_snapshot = absl::OkStatus();
  uint64_t mark = 0;
};

absl::StatusOr<Moment> MomentOf(const Table& table, const CallOptions& call) {
  const TableState& state = Access::StateOf(table);
  RB_ASSIGN_OR_RETURN(const net::CallContext context, state.session->BeginAfterWrites(call));
  RB_ASSIGN_OR_RETURN(const TableInfo info, table.Describe(call));
  if (state.table->snapshot().id != 0) return Moment{nullptr, state, info};
  auto snapshot =
      TemporarySnapshot::Take(state.session->cluster(), "export", {info.spec.name}, context);
  // A full disk takes no snapshot, and its tables must still come out.
  if (absl::IsResourceExhausted(snapshot.status())) {
    RB_ASSIGN_OR_RETURN(const uint64_t mark, GetWriteMark(state.session->cluster(), context));
    RB_ASSIGN_OR_RETURN(const TableInfo marked, table.Describe(call));
    return Moment{nullptr, state, marked, snapshot.status(), mark};
  }
  RB_RETURN_IF_ERROR(state.table->Named(snapshot.status()));
  RB_ASSIGN_OR_RETURN(const FoundTable found, (*snapshot)->Open(*state.table, context));
  return Moment{*std::move(snapshot), {state.session, found.table}, found.info};
}

absl::Status CheckUnmoved(const Table& table, const Moment& moment, const CallOptions& call) {
  if (moment.no_snapshot.ok()) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(const TableInfo now, table.Describe(call));
  RB_ASSIGN_OR_RETURN(const net::CallContext context, moment.state.session->Begin(call));
  RB_ASSIGN_OR_RETURN(const uint64_t mark, GetWriteMark(moment.state.session->cluster(), context));
  // Rows expire without a write, so the mark alone would not do.
  const bool counts_match =
      now.step == moment.info.step && now.rows_stored == moment.info.rows_stored;
  if (counts_match && mark != 0 && mark == moment.mark) return absl::OkStatus();
  return Prefixed("its namespace was written to meanwhile, and no snapshot could be taken",
                  moment.no_snapshot);
}

absl::StatusOr<ExportResult> Export(const Table& table, const std::string& path,
                                    const ExportOptions& options, const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const Moment moment, MomentOf(table, call));
  const TableState& state = moment.state;
  const TableInfo& info = moment.info;
  RB_ASSIGN_OR_RETURN(net::CallContext context, state.session->Begin(call));
  const TableSpec& spec = info.spec;
  const bool every_row = spec.rows && !options.only_stored;
  BackgroundTask background(call.interrupted);
  context.interrupted = background.Interrupted();
  RB_ASSIGN_OR_RETURN(const std::unique_ptr<ExportFile> file,
                      ExportFile::Create(path, options, spec, every_row, context.interrupted));
  const int64_t rows = every_row ? *spec.rows : info.rows_stored;
  ProgressCounter done(options.progress, spec.pattern ? spec.pattern->nnz : rows);
  RB_RETURN_IF_ERROR(spec.pattern ? ExportEntries(state, *file, done, context)
                                  : ExportRows(state, every_row, *file, background, done, context));
  RB_RETURN_IF_ERROR(CheckUnmoved(table, moment, call));
  return file->Commit();
}

}  // namespace
}  // namespace client

absl::StatusOr<ExportResult> ExportTable(const Table& table, const std::string& path,
                                         const ExportOptions& options, const CallOptions& call) {
  absl::StatusOr<ExportResult> result = client::Export(table, path, options, call);
  if (result.ok()) return result;
  return Prefixed(path == "-" ? "the export failed" : Printable(path) + " was not written",
                  result.status());
}

}  // namespace rowbank
