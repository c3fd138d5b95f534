#include "server/replication/lease_renewer.h"

#include "absl/strings/str_format.h"
#include "proto/rpcs.h"

namespace rowbank::server {

void LeaseRenewer::Renew(const std::vector<std::shared_ptr<ReplicatedJournal>>& journals,
                         ThreadPool& pool) {
  std::map<uint64_t, Renewals> by_member;
  for (const std::shared_ptr<ReplicatedJournal>& journal : journals) {
    for (const auto& follower : journal->followers()) {
      by_member[follower->member()].emplace_back(journal, follower);
    }
  }
  // A member that follows nothing here shows as down, or as a copy that is missing.
  for (auto& [member, peer] : peers_) {
    if (!by_member.contains(member)) peer.unreachable.End();
  }
  for (auto& [member, list] : by_member) {
    Peer& peer = peers_[member];
    peer.call.Run(pool, [this, &peer, member = member, renewals = std::move(list)] {
      Call(member, renewals, peer.unreachable);
    });
  }
}

void LeaseRenewer::Call(uint64_t member, const Renewals& renewals, Trouble& unreachable) {
  const StatePtr state = context_.registry.state();
  v1::RenewRequest request;
  request.set_version(state->version());
  for (const auto& [journal, follower] : renewals) {
    const bool matched = follower->matched && follower->failure().ok();
    follower->AddRenewal(
        matched ? std::optional(LogPoint::Of(journal->store().committed())) : std::nullopt,
        request);
  }
  v1::RenewResponse reply;
  const absl::Duration sent = SinceBoot();
  const absl::Status called =
      context_.members.Call(member, wire::kRenew, request, reply, {kRenewTimeout});
  for (int i = 0; i < std::ssize(renewals); ++i) {
    const auto& [journal, follower] = renewals[i];
    const absl::Status status = called.ok() ? RenewalStatus(reply, i) : absl::UnavailableError("");
    status.ok() ? follower->NoteAnswer(sent) : follower->NoteSilence(sent);
    follower->has_room = status.ok() && !reply.disk_full();
    if (absl::IsAborted(status)) journal->Retire();
    if (absl::IsDataLoss(status)) follower->Fail(status);
  }
  if (called.ok() || !IsUp(*state, member)) {
    unreachable.End();
  } else if (renewals.front().second->HasBeenSilentFor(context_.failover_after)) {
    unreachable.Begin(absl::StrFormat("server %s holds its lease in etcd, but does not answer: %s",
                                      AddressOf(*state, member), called.message()));
  }
}

}  // namespace rowbank::server
