#include "server/shard/write_gate.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kOpenLease = absl::Seconds(60);

absl::Status LostError() {
  return absl::UnavailableError("a shard has restarted, or has stopped waiting for the snapshot");
}

}  // namespace

bool WriteGate::IsHeldFor(uint64_t snapshot, absl::Time now) {
  if (now > lease_end_) *this = {};
  return snapshot != 0 && snapshot == snapshot_;
}

absl::Status WriteGate::AdmitDuringSurvey(const v1::WriteStamp& stamp, absl::Time now) {
  if (!IsHeldFor(snapshot_, now) || stamp.namespace_() != ns_) return absl::OkStatus();
  if (closed_ && !let_in_.contains({stamp.client(), stamp.sequence()})) {
    return absl::UnavailableError("it is taking a snapshot");
  }
  noted_.insert(stamp.client());
  return absl::OkStatus();
}

absl::Status WriteGate::Set(const v1::SurveyRequest& request, absl::Time now) {
  using Survey = v1::SurveyRequest;
  if (request.snapshot_id() == 0 || request.clients_size() != request.sequences_size() ||
      request.gate() == Survey::GATE_UNSPECIFIED || !Survey::Gate_IsValid(request.gate())) {
    return absl::InvalidArgumentError("malformed survey");
  }
  const bool held = IsHeldFor(request.snapshot_id(), now);
  if (request.gate() == Survey::GATE_END) {
    if (held) *this = {};
    return absl::OkStatus();
  }
  if (!held) {
    if (request.gate() != Survey::GATE_BEGIN) return LostError();
    *this = {};
    snapshot_ = request.snapshot_id();
    ns_ = request.namespace_();
  }
  closed_ = request.gate() == Survey::GATE_CLOSED;
  lease_end_ = now + (closed_ ? kClosedLease : kOpenLease);
  let_in_.clear();
  for (int i = 0; i < request.clients_size(); ++i) {
    noted_.insert(request.clients(i));
    let_in_.emplace(request.clients(i), request.sequences(i));
  }
  return absl::OkStatus();
}

absl::Status WriteGate::EndForCut(uint64_t snapshot, absl::Time now) {
  if (!IsHeldFor(snapshot, now) || !closed_) return LostError();
  *this = {};
  return absl::OkStatus();
}

}  // namespace rowbank::server
