#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/thread_pool.h"
#include "core/trouble.h"
#include "server/replication/replicated_journal.h"
#include "server/replication/single_flight.h"

namespace rowbank::server {

// Renews the leases that followers grant to this server's primaries, with one call to each member.
// One thread calls Renew. The context must outlive it, and it must outlive the work in the pool.
class LeaseRenewer {
 public:
  explicit LeaseRenewer(const MemberContext& context) : context_(context) {}

  // Begins a call to each member whose last one has ended.
  void Renew(const std::vector<std::shared_ptr<ReplicatedJournal>>& journals, ThreadPool& pool);

 private:
  using Renewals =
      std::vector<std::pair<std::shared_ptr<ReplicatedJournal>, std::shared_ptr<RemoteFollower>>>;
  struct Peer {
    SingleFlight call;
    Trouble unreachable{TroubleKind::kPeerUnreachable};
  };

  void Call(uint64_t member, const Renewals& renewals, Trouble& unreachable);

  const MemberContext& context_;
  std::map<uint64_t, Peer> peers_;
};

}  // namespace rowbank::server
