#include "client/engine/table_uses.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/identity.h"
#include "core/random.h"
#include "core/status.h"
#include "proto/protocol.h"
#include "proto/rpcs.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

constexpr absl::Duration kReportInterval = absl::Milliseconds(500);
constexpr absl::Duration kReportTimeout = absl::Seconds(5);
// If the last report is lost, the cluster soon forgets the connection anyway.
constexpr absl::Duration kLastReportTimeout = absl::Milliseconds(300);
constexpr absl::Duration kAskInterval = absl::Milliseconds(50);
constexpr std::chrono::seconds kWriteCountsFor(60);
// So that a model of many tables waits for another job's report only once.
constexpr std::chrono::seconds kAliveFor(1);

}  // namespace

TableUses::TableUses(const net::Channels& channels, uint64_t cluster_id)
    : channels_(channels),
      cluster_id_(cluster_id),
      client_(RandomId()),
      description_(absl::StrFormat("%s@%s, process %d", UserName(), HostName(), getpid())) {}

void TableUses::Describe(std::string description) {
  const absl::MutexLock lock(&mutex_);
  description_ = std::move(description);
}

void TableUses::SetJob(uint64_t job) {
  {
    const absl::MutexLock lock(&mutex_);
    if (std::exchange(job_, job) == job) return;
  }
  Report({kReportTimeout}).IgnoreError();
}

void TableUses::StartReporting() {
  if (std::exchange(started_, true)) return;
  reporter_.StartPaced(absl::ZeroDuration(), [this] {
    Report({kReportTimeout, [this] { return reporter_.stopping(); }}).IgnoreError();
    return kReportInterval;
  });
}

TableUses::Use& TableUses::Add(uint32_t table) {
  StartReporting();
  return uses_[table];
}

void TableUses::NoteWrite(uint32_t table, bool is_push) {
  const Clock::time_point until = Clock::now() + kWriteCountsFor;
  const absl::MutexLock lock(&mutex_);
  StartReporting();
  written_[table] = until;
  if (is_push) uses_[table].until = std::max(uses_[table].until, until);
}

absl::Status TableUses::Acquire(uint32_t table, bool training, const net::CallContext& context) {
  {
    const absl::MutexLock lock(&mutex_);
    Use& use = Add(table);
    use.until = Clock::time_point::max();
    use.training |= training;
  }
  return Report(context);
}

void TableUses::KeepTemporary(uint32_t table) {
  const absl::MutexLock lock(&mutex_);
  Add(table) = {.until = Clock::time_point::max(), .temporary = true};
}

void TableUses::Release(uint32_t table) {
  const absl::MutexLock lock(&mutex_);
  uses_.erase(table);
}

void TableUses::End() {
  {
    const absl::MutexLock lock(&mutex_);
    started_ = true;
    uses_.clear();
    written_.clear();
  }
  reporter_.Stop();
  Report({kLastReportTimeout}).IgnoreError();
}

absl::Status TableUses::Report(const net::CallContext& context) {
  const absl::MutexLock one_at_a_time(&report_mutex_);
  v1::ReportUseRequest request;
  v1::KeepDraftsRequest keep;
  {
    const absl::MutexLock lock(&mutex_);
    absl::erase_if(uses_, [now = Clock::now()](const auto& one) { return one.second.until < now; });
    for (const auto& [table, use] : uses_) {
      v1::ReportUseRequest::Use& reported = *request.add_uses();
      reported.set_generation(table);
      reported.set_training(use.training);
      if (use.temporary) keep.add_generations(table);
    }
    absl::erase_if(written_, [now = Clock::now()](const auto& one) { return one.second < now; });
    for (const auto& [table, until] : written_) {
      // Dropped tables may be among them, so there can be more than a cluster has.
      if (request.written_size() < wire::kMaxTables) request.add_written(table);
    }
    request.mutable_user()->set_job(job_);
    request.mutable_user()->set_description(description_);
  }
  const bool any = !request.uses().empty() || !request.written().empty();
  if (!std::exchange(reported_any_, any) && !any) return absl::OkStatus();
  request.mutable_user()->set_client(client_);
  request.set_cluster_id(cluster_id_);
  keep.set_cluster_id(cluster_id_);
  v1::KeepDraftsResponse kept;
  if (!keep.generations().empty()) {
    RB_RETURN_IF_ERROR(channels_.Call(0, wire::kKeepDrafts, keep, kept, context));
  }
  v1::ReportUseResponse reply;
  RB_RETURN_IF_ERROR(channels_.Call(0, wire::kReportUse, request, reply, context));
  for (const uint32_t table : reply.dropped()) Release(table);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TableUses::User>> TableUses::FindOthers(
    uint32_t table, bool server_is_new, const net::CallContext& context) {
  v1::FindUsersRequest request;
  request.set_cluster_id(cluster_id_);
  request.set_generation(table);
  absl::flat_hash_map<uint64_t, uint64_t> first_counts;
  for (;; absl::SleepFor(kAskInterval)) {
    if (context.IsInterrupted()) return absl::CancelledError("interrupted");
    v1::FindUsersResponse reply;
    RB_RETURN_IF_ERROR(channels_.Call(0, wire::kFindUsers, request, reply, context));
    bool settled = server_is_new || !reply.incomplete();
    std::vector<User> users;
    const absl::MutexLock lock(&mutex_);
    const Clock::time_point now = Clock::now();
    absl::erase_if(seen_, [now](const auto& one) { return one.second + kAliveFor < now; });
    for (const v1::FindUsersResponse::Found& found : reply.users()) {
      const uint64_t client = found.user().client();
      if (client == client_) continue;
      const bool same_job = found.user().job() == job_;
      uint64_t& first = first_counts.try_emplace(client, found.reports()).first->second;
      if (first != found.reports()) seen_[client] = now;
      settled &= same_job || seen_.contains(client);
      users.push_back({found.user().description(), same_job, found.training()});
    }
    if (settled) return users;
  }
}

}  // namespace rowbank::client
