#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/support/output.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

absl::Status Ping(const Context& context) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  const ShardMap map = bank.shard_map();
  const std::string cluster = absl::StrFormat("%016x", map.cluster_id);
  if (context.json()) {
    PrintJson({{"server", context.server()},
               {"cluster_id", cluster},
               {"shards", map.owners.size()},
               {"servers", map.servers}});
  } else {
    absl::PrintF("%s is ready (cluster %s, servers: %d, shards: %d).\n",
                 Printable(context.server()), cluster, map.servers.size(), map.owners.size());
  }
  return absl::OkStatus();
}

}  // namespace

void AddServerCommands(Command& program, Context& context) {
  context
      .AddCommand(program, "ping", "Check that one server is ready",
                  "  rowbank ping --server 127.0.0.1:7420 --timeout 2s")
      .SetAction([&context] { return Ping(context); });
}

}  // namespace rowbank::cli
