// Records how far the clocks of tables with a term have run. Every write to a table does so too.
// Any thread may call these.
#pragma once

#include <memory>
#include <span>

#include "absl/status/status.h"
#include "server/shard/locked_writer.h"

namespace rowbank::server {

// Whether a crash would set the table's clock back by more than it should.
bool IsClockDue(const ShardTable& table, const Moment& now);

// Logs the states of those of `tables` that have rows and a term. It does not sync the log.
absl::Status SaveClocks(LockedWriter& writer, std::span<const std::shared_ptr<ShardTable>> tables);

}  // namespace rowbank::server
