// rowbank cluster status, drain, rebalance and promote, and rowbank ping.
#include <algorithm>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/admin.h"
#include "client/cli/commands.h"
#include "core/clock.h"
#include "core/status.h"
#include "core/text.h"
#include "net/channels.h"
#include "proto/replication_protocol.h"
#include "proto/rpcs.h"
#include "rowbank/v1/cluster.pb.h"
#include "rowbank/v1/server.pb.h"

namespace rowbank::cli {
namespace {

using v1::ClusterStatus;

constexpr absl::Duration kAnswerTimeout = absl::Seconds(10);

struct ClusterArguments {
  std::string address;
  bool cancel = false;
  bool no_wait = false;
  bool yes = false;
  int64_t replicas = 0;
};

// Calls the server that the command line names, which need have no shard.
class Caller {
 public:
  static absl::StatusOr<Caller> Connect(const Context& context) {
    RB_ASSIGN_OR_RETURN(const auto cluster, ConnectToCluster(context));
    return Caller({{context.server()}, cluster->channels().dialer()},
                  context.timeout().value_or(kAnswerTimeout));
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(wire::Rpc<Request, Reply> method, const Request& request) const {
    Reply reply;
    RB_RETURN_IF_ERROR(channels_.Call(0, method, request, reply, {timeout_}));
    return reply;
  }
  absl::StatusOr<ClusterStatus> GetStatus() const {
    return Call(wire::kGetClusterStatus, v1::GetClusterStatusRequest());
  }

 private:
  Caller(net::Channels channels, absl::Duration timeout)
      : channels_(std::move(channels)), timeout_(timeout) {}

  net::Channels channels_;
  absl::Duration timeout_;
};

Json JsonOf(const ClusterStatus& status) {
  Json servers = Json::array();
  for (const ClusterStatus::Server& server : status.servers()) {
    servers.push_back({{"address", server.address()},
                       {"up", server.up()},
                       {"draining", server.draining()},
                       {"primaries", server.primaries()},
                       {"copies", server.copies()},
                       {"error", server.error()}});
  }
  Json shards = Json::array();
  for (const ClusterStatus::Shard& shard : status.shards()) {
    Json copies = Json::array();
    for (const ClusterStatus::Copy& copy : shard.copies()) {
      copies.push_back({{"server", copy.server()},
                        {"in_sync", copy.in_sync()},
                        {"leaving", copy.leaving()},
                        {"lag", copy.has_lag() ? Json(copy.lag()) : Json()},
                        {"bytes_sent", copy.bytes_sent()},
                        {"bytes_left", copy.bytes_left()}});
    }
    shards.push_back({{"index", shard.index()},
                      {"primary", shard.primary()},
                      {"epoch", shard.epoch()},
                      {"serving", shard.serving()},
                      {"problem", shard.problem()},
                      {"copies", copies},
                      {"next_primary", shard.next_primary()}});
  }
  return {{"cluster_id", status.cluster_id()},
          {"version", status.version()},
          {"replicas", status.replicas()},
          {"moves", status.moves()},
          {"etcd_error", status.etcd_error()},
          {"servers", servers},
          {"shards", shards}};
}

std::string StateOf(const ClusterStatus::Server& server) {
  std::string state = server.up() ? "up" : "down";
  if (server.up() && !server.error().empty()) state = "silent";
  if (server.draining()) state += server.copies() == 0 ? ", drained" : ", draining";
  return state;
}

std::vector<std::string> LineOf(const ClusterStatus::Shard& shard) {
  std::vector<std::string> others;
  std::vector<std::string> notes;
  std::optional<uint64_t> lag;
  if (!shard.serving()) notes.emplace_back("not serving");
  for (const ClusterStatus::Copy& copy : shard.copies()) {
    if (copy.in_sync() && &copy != &shard.copies(0)) others.push_back(copy.server());
    if (copy.has_lag()) lag = std::max(lag.value_or(0), copy.lag());
    if (copy.leaving()) notes.push_back("leaving " + copy.server());
    if (copy.in_sync()) continue;
    notes.push_back(copy.bytes_sent() + copy.bytes_left() == 0
                        ? "to copy to " + copy.server()
                        : absl::StrFormat("copying to %s, %s left", copy.server(),
                                          FormatBytes(copy.bytes_left())));
  }
  if (!shard.next_primary().empty()) notes.push_back("next primary " + shard.next_primary());
  return {std::to_string(shard.index()),
          shard.primary(),
          others.empty() ? "-" : absl::StrJoin(others, " "),
          std::to_string(shard.epoch()),
          lag ? std::to_string(*lag) : "?",
          absl::StrJoin(notes, "; ")};
}

// Returns one line for each problem, which names the shards that have it.
std::vector<std::string> ProblemsOf(const ClusterStatus& status) {
  std::map<std::string, std::vector<uint32_t>> shards;
  for (const ClusterStatus::Shard& shard : status.shards()) {
    if (!shard.problem().empty()) shards[shard.problem()].push_back(shard.index());
  }
  std::vector<std::string> lines;
  lines.reserve(shards.size());
  for (const auto& [problem, indexes] : shards) {
    lines.push_back(absl::StrFormat("Shard%s %s: %s.", indexes.size() == 1 ? "" : "s",
                                    absl::StrJoin(indexes, ", "), Printable(problem)));
  }
  return lines;
}

void PrintClusterStatus(const ClusterStatus& status) {
  const auto is_short = [&](const ClusterStatus::Shard& shard) {
    return std::ranges::count_if(shard.copies(), &ClusterStatus::Copy::in_sync) < status.replicas();
  };
  absl::PrintF("Cluster %s: %s, %d %s of each, %s to make.\n", Printable(status.cluster_id()),
               Counted(status.shards_size(), "shard"), status.replicas(),
               status.replicas() == 1 ? "copy" : "copies", Counted(status.moves(), "move"));
  if (const auto count = std::ranges::count_if(status.shards(), is_short); count > 0) {
    absl::PrintF("Short of copies: %s.\n", Counted(count, "shard"));
  }
  if (!status.etcd_error().empty()) {
    absl::PrintF("Nothing can move or fail over: %s\n", Printable(status.etcd_error()));
  }
  Lines servers = {{"SERVER", "STATE", "PRIMARIES", "COPIES"}};
  for (const ClusterStatus::Server& server : status.servers()) {
    servers.push_back({server.address(), StateOf(server), std::to_string(server.primaries()),
                       std::to_string(server.copies())});
  }
  Lines shards = {{"SHARD", "PRIMARY", "ALSO IN SYNC", "EPOCH", "LAG", "MOVES"}};
  for (const ClusterStatus::Shard& shard : status.shards()) shards.push_back(LineOf(shard));
  absl::PrintF("\n%s\n%s", FormatColumns(servers, "llr"), FormatColumns(shards, "rllrrl"));
  const std::vector<std::string> problems = ProblemsOf(status);
  if (!problems.empty()) absl::PrintF("\n%s\n", absl::StrJoin(problems, "\n"));
}

absl::Status ShowStatus(const Context& context, const ClusterArguments& /*given*/) {
  RB_ASSIGN_OR_RETURN(const Caller caller, Caller::Connect(context));
  RB_ASSIGN_OR_RETURN(const ClusterStatus status, caller.GetStatus());
  context.json() ? PrintJson(JsonOf(status)) : PrintClusterStatus(status);
  return absl::OkStatus();
}

// A shard whose only copy is on a server that is down cannot move, and would be waited for forever.
absl::Status CheckCanMove(const ClusterStatus& status) {
  for (const ClusterStatus::Shard& shard : status.shards()) {
    const auto is_source = [&](const ClusterStatus::Copy& copy) {
      return copy.in_sync() && std::ranges::any_of(status.servers(), [&](const auto& server) {
               return server.address() == copy.server() && server.up();
             });
    };
    if (std::ranges::any_of(shard.copies(), is_source)) continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "the plan is recorded, but shard %d cannot move until %s is up again: no other copy is in "
        "sync",
        shard.index(), shard.primary()));
  }
  return absl::OkStatus();
}

// Waits until `left` finds nothing to do in a status that knows of the plan, and says `outcome`.
absl::Status AwaitMoves(const Context& context, const Caller& caller, uint64_t version, bool wait,
                        const std::function<int64_t(const ClusterStatus&)>& left,
                        const std::string& outcome) {
  ClusterStatus status;
  {
    Progress progress("Moving shards", 0);
    std::set<std::string> told;
    for (int64_t most = 0;; absl::SleepFor(absl::Milliseconds(100))) {
      RB_ASSIGN_OR_RETURN(status, caller.GetStatus());
      if (status.version() < version) continue;
      if (!wait || left(status) == 0) break;
      RB_RETURN_IF_ERROR(CheckCanMove(status));
      std::vector<std::string> problems = ProblemsOf(status);
      if (!status.etcd_error().empty()) problems.push_back(Printable(status.etcd_error()));
      for (const std::string& problem : problems) {
        if (told.insert(problem).second) absl::FPrintF(stderr, "Still waiting. %s\n", problem);
      }
      progress.set_total(most = std::max(most, left(status)));
      progress.Update(most - left(status));
    }
  }
  if (context.json()) {
    PrintJson(JsonOf(status));
  } else {
    absl::PrintF("%s\n", left(status) == 0 ? Printable(outcome)
                                           : "Shards are moving: see `rowbank cluster status`.");
  }
  return absl::OkStatus();
}

absl::Status Drain(const Context& context, const ClusterArguments& given) {
  if (const absl::Status valid = ParseHostPort(given.address).status(); !valid.ok()) {
    return UsageError(std::string(valid.message()));
  }
  RB_ASSIGN_OR_RETURN(const Caller caller, Caller::Connect(context));
  v1::DrainServerRequest request;
  request.set_address(given.address);
  request.set_cancel(given.cancel);
  RB_ASSIGN_OR_RETURN(const auto reply, caller.Call(wire::kDrainServer, request));
  const auto left = [&](const ClusterStatus& status) {
    int64_t copies = 0;
    for (const ClusterStatus::Server& server : status.servers()) {
      if (server.address() == given.address && !given.cancel) copies += server.copies();
    }
    return copies;
  };
  return AwaitMoves(context, caller, reply.version(), !given.no_wait, left,
                    given.address + (given.cancel ? " takes its share again."
                                                  : " has no shards left, and can be stopped."));
}

absl::Status Rebalance(const Context& context, const ClusterArguments& given) {
  RB_ASSIGN_OR_RETURN(const Caller caller, Caller::Connect(context));
  v1::RebalanceRequest request;
  request.set_replicas(given.replicas);
  RB_ASSIGN_OR_RETURN(const auto reply, caller.Call(wire::kRebalance, request));
  return AwaitMoves(context, caller, reply.version(), !given.no_wait, &ClusterStatus::moves,
                    "The shards are spread evenly.");
}

absl::Status Promote(const Context& context, const ClusterArguments& given) {
  RB_ASSIGN_OR_RETURN(const Caller caller, Caller::Connect(context));
  if (!given.yes) {
    RB_RETURN_IF_ERROR(Confirm("promote copies that may lack acknowledged writes",
                               "Promote copies that are out of sync? The writes that they lack "
                               "are lost for good.",
                               "nothing was promoted"));
  }
  v1::PromoteCopiesRequest request;
  request.set_server(given.address);
  RB_ASSIGN_OR_RETURN(const auto reply, caller.Call(wire::kPromoteCopies, request));
  return AwaitMoves(
      context, caller, reply.version(), /*wait=*/false, [](const ClusterStatus&) { return 0; },
      reply.shards().empty()
          ? "No shard is waiting for a copy to be promoted."
          : "Promoted a copy of these shards: " + absl::StrJoin(reply.shards(), ", ") + ".");
}

absl::Status AwaitReady(const Context& context, absl::Time deadline) {
  RB_ASSIGN_OR_RETURN(const Caller caller, Caller::Connect(context));
  for (;; absl::SleepFor(absl::Milliseconds(100))) {
    RB_ASSIGN_OR_RETURN(const auto status, caller.Call(wire::kGetStatus, v1::GetStatusRequest()));
    if (status.not_ready().empty()) return absl::OkStatus();
    if (SteadyNow() < deadline) continue;
    return absl::UnavailableError(absl::StrFormat(
        "%s is not ready: %s", Printable(context.server()), Printable(status.not_ready())));
  }
}

absl::Status Ping(const Context& context) {
  const absl::Time deadline = SteadyNow() + context.timeout().value_or(kAnswerTimeout);
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  RB_RETURN_IF_ERROR(AwaitReady(context, deadline));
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

void AddClusterCommands(Command& program, Context& context) {
  const auto given = std::make_shared<ClusterArguments>();
  Command& cluster =
      context.AddCommand(program, "cluster", "See where the shards are, and move them",
                         "  rowbank cluster status\n"
                         "  rowbank cluster drain 10.0.0.3:7420");
  const auto add = [&](const char* name, const char* summary, const char* examples,
                       auto action) -> Command& {
    Command& command = context.AddCommand(cluster, name, summary, examples);
    command.SetAction([&context, given, action] { return action(context, *given); });
    return command;
  };
  add("status", "Show each shard's primary, copies, lag and moves", "  rowbank cluster status",
      ShowStatus);

  Command& drain = add("drain", "Move every shard off a server, while training goes on",
                       "  rowbank cluster drain 10.0.0.3:7420\n"
                       "  rowbank cluster drain 10.0.0.3:7420 --cancel",
                       Drain);
  drain.Add("ADDRESS", "The server, as `cluster status` names it", Text(given->address)).Required();
  drain.AddFlag("--cancel", "Let the server take its share again", given->cancel);

  Command& rebalance = add("rebalance", "Even out the shards over the servers that are up",
                           "  rowbank cluster rebalance\n"
                           "  rowbank cluster rebalance --replicas 3",
                           Rebalance);
  rebalance.Add("--replicas N", "Keep so many copies of each shard from now on",
                Integer(given->replicas, 1, wire::kMaxReplicas));
  for (Command* const command : {&drain, &rebalance}) {
    command->AddFlag("--no-wait", "Return once the plan is recorded", given->no_wait);
  }
  Command& promote =
      add("promote", "Serve shards that wait for a lost copy from the latest one left",
          "  rowbank cluster promote\n"
          "  rowbank cluster promote --from 10.0.0.3:7420",
          Promote);
  promote.Add("--from ADDRESS", "Where two copies have forked, keep the one on this server",
              Text(given->address));
  promote.AddFlag("-y,--yes", "Do not ask first", given->yes);

  context
      .AddCommand(program, "ping", "Wait until one server is ready, with its copies in sync",
                  "  rowbank ping --server 127.0.0.1:7420 --timeout 2s")
      .SetAction([&context] { return Ping(context); });
}

}  // namespace rowbank::cli
