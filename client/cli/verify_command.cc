#include <algorithm>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <system_error>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/admin.h"
#include "client/cli/commands.h"
#include "client/cli/support/output.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"
#include "net/channels.h"
#include "proto/rpcs.h"
#include "rowbank/snapshot.h"
#include "rowbank/v1/verify.pb.h"
#include "server/node/verify.h"

namespace rowbank::cli {
namespace {

using storage::Findings;

// The servers work side by side, and one that does not answer is a problem like any other.
absl::StatusOr<Findings> VerifyCluster(const Context& context) {
  RB_ASSIGN_OR_RETURN(const auto cluster, ConnectToCluster(context));
  const ShardMap& map = cluster->map();
  const net::Channels channels(map.servers, cluster->channels().dialer());
  v1::VerifyRequest request;
  request.set_cluster_id(map.cluster_id);
  request.set_id(RandomId());
  std::vector<v1::VerifyResponse> replies(map.servers.size());
  Findings findings;
  Progress progress("Verifying shards", static_cast<int64_t>(map.owners.size()));
  for (absl::Duration pause; !std::ranges::all_of(replies, &v1::VerifyResponse::done);
       pause = std::min(pause + absl::Milliseconds(10), absl::Milliseconds(500))) {
    absl::SleepFor(pause);
    int64_t checked = 0;
    for (int server = 0; server < channels.size(); ++server) {
      v1::VerifyResponse& reply = replies[server];
      checked += reply.shards_checked();
      if (reply.done()) continue;
      absl::Status asked = channels.Call(server, wire::kVerify, request, reply,
                                         {context.timeout().value_or(absl::Seconds(10))});
      if (absl::IsPermissionDenied(asked)) return asked;
      if (!asked.ok()) {
        reply.set_done(true);
        findings.problems.push_back(absl::StrFormat(
            "%s. If it does not start, run `rowbank verify DIR` on its data", asked.message()));
      }
      for (const std::string& problem : reply.problems()) {
        findings.problems.push_back("server " + map.servers[server] + ": " + problem);
      }
      findings.files += reply.files();
      findings.bytes += reply.bytes();
    }
    progress.set_total(std::max<int64_t>(checked, std::ssize(map.owners)));  // Copies count too.
    progress.Update(checked);
  }
  return findings;
}

absl::StatusOr<Findings> VerifyDirectory(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) {
    return absl::NotFoundError(Quoted(path) + " is not a directory");
  }
  if (server::IsDataDirectory(path)) {
    std::optional<Progress> progress;
    return server::VerifyStoppedDirectory(path, [&](int done, int total) {
      if (!progress) progress.emplace("Verifying shards", total);
      progress->Update(done);
      return true;
    });
  }
  if (std::filesystem::is_empty(path, error)) {
    return absl::NotFoundError(Quoted(path) + " is empty: neither a data directory nor a backup");
  }
  Findings findings;
  for (const absl::Status& problem : VerifyBackup(path, ShowProgress("Rows verified"))) {
    findings.problems.emplace_back(problem.message());
  }
  for (const auto& file : std::filesystem::recursive_directory_iterator(
           path, std::filesystem::directory_options::skip_permission_denied, error)) {
    const uintmax_t bytes = file.file_size(error);
    if (error) continue;
    ++findings.files;
    findings.bytes += static_cast<int64_t>(bytes);
  }
  return findings;
}

absl::Status Verify(const Context& context, const std::optional<std::string>& directory) {
  RB_ASSIGN_OR_RETURN(Findings findings,
                      directory ? VerifyDirectory(*directory) : VerifyCluster(context));
  const size_t count = findings.problems.size();
  for (std::string& problem : findings.problems) problem = Printable(problem);
  if (context.json()) {
    PrintJson(
        {{"problems", findings.problems}, {"files", findings.files}, {"bytes", findings.bytes}});
  } else {
    for (const std::string& problem : findings.problems) absl::PrintF("%s\n", problem);
    if (count == 0) {
      absl::PrintF("No damage in %s files (%s).\n", WithCommas(findings.files),
                   FormatBytes(findings.bytes));
    }
  }
  if (count == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("found %d problem%s", count, count == 1 ? "" : "s"));
}

}  // namespace

void AddVerifyCommand(Command& program, Context& context) {
  const auto directory = std::make_shared<std::optional<std::string>>();
  Command& command = context.AddCommand(
      program, "verify", "Look for damage in a cluster, a stopped server's data or a backup",
      "  rowbank verify\n"
      "  rowbank verify /var/lib/rowbank\n"
      "  rowbank verify backups/epoch-3 --json");
  command.Add("DIR", "A data directory or a backup (default: the running cluster)",
              Text(*directory));
  command.SetAction([&context, directory] { return Verify(context, *directory); });
}

}  // namespace rowbank::cli
