#include "rowbank/changes.h"

#include <utility>

#include "client/api/access.h"
#include "client/api/session.h"
#include "client/engine/pager.h"
#include "client/ops/change_stream.h"
#include "core/status.h"

namespace rowbank {
namespace {

constexpr size_t kIdsRemembered = size_t{1} << 23;

}  // namespace

struct ChangeReader::State {
  std::shared_ptr<client::Session> session;
  std::unique_ptr<client::ChangeStream> stream;
};

ChangeReader::ChangeReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
ChangeReader::ChangeReader(ChangeReader&& other) noexcept = default;
ChangeReader& ChangeReader::operator=(ChangeReader&& other) noexcept = default;
ChangeReader::~ChangeReader() = default;

absl::StatusOr<ChangeReader> ChangeReader::Open(const Table& table, std::string_view since) {
  const client::TableState& handle = client::Access::StateOf(table);
  const client::Cluster& cluster = handle.session->cluster();
  auto state = std::make_unique<State>();
  state->session = handle.session;
  RB_ASSIGN_OR_RETURN(state->stream,
                      client::ChangeStream::Open(cluster, handle.table, since,
                                                 {client::PagesAtOnce(cluster), kIdsRemembered}));
  return ChangeReader(std::move(state));
}

absl::StatusOr<ChangeBatch> ChangeReader::Next(const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, state_->session->Begin(call));
  return state_->stream->Next(context);
}

}  // namespace rowbank
