#include "server/shard/client_ledger.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "server/catalog/stored.h"
#include "storage/walk.h"

namespace rowbank::server {
namespace {

constexpr uint32_t kMaxParts = 1 << 20;
// Allows for the time that a request spends on its way, which its age does not count.
constexpr int64_t kTransitMs = 5 * 60 * 1000;

absl::Status CheckStamp(const v1::WriteStamp& stamp, const v1::Part& part) {
  if (stamp.client() == 0 || stamp.sequence() == 0 ||
      stamp.lowest_unfinished() > stamp.sequence()) {
    return absl::InvalidArgumentError(
        "a write needs a client, and a sequence from 1 that is not below its lowest unfinished");
  }
  if (part.shard() >= stamp.part_counts_size() ||
      part.number() >= stamp.part_counts(part.shard()) ||
      stamp.part_counts(part.shard()) > kMaxParts) {
    return absl::InvalidArgumentError("a part's number does not fit the write's part counts");
  }
  return absl::OkStatus();
}

// Whether the part was certainly not applied at or before `time`.
bool IsNewerThan(const v1::WriteStamp& stamp, int64_t time, int64_t now) {
  if (time == 0) return true;
  if (!stamp.has_age_ms()) return false;
  return stamp.age_ms() == 0 || (now - kTransitMs > time &&
                                 stamp.age_ms() < static_cast<uint64_t>(now - kTransitMs - time));
}

// A client that cannot give ages shows by its sequence that it has only just begun.
bool IsFirstOfClient(const v1::WriteStamp& stamp) {
  return !stamp.has_age_ms() && (stamp.sequence() == 1 || stamp.lowest_unfinished() == 1);
}

void PutTotals(storage::Batch& batch, int64_t count, int64_t forgotten_until) {
  stored::Clients totals;
  totals.set_count(count);
  totals.set_forgotten_until(forgotten_until);
  Put(batch, kClientsKey, totals);
}

}  // namespace

bool ClientLedger::Entry::is_repeat() const {
  return (record_.writes(write_index_).applied_parts()[part_ / 8] >> (part_ % 8) & 1) != 0;
}

absl::Status ClientLedger::Load() {
  stored::Clients totals;
  RB_RETURN_IF_ERROR(server::Load(store_, kClientsKey, totals).status());
  count_ = totals.count();
  forgotten_until_ = totals.forgotten_until();
  return absl::OkStatus();
}

absl::StatusOr<ClientLedger::Entry> ClientLedger::Admit(const v1::WriteStamp& stamp,
                                                        const v1::Part& part, absl::Time now) {
  RB_RETURN_IF_ERROR(CheckStamp(stamp, part));
  Entry entry;
  entry.client_ = stamp.client();
  entry.part_ = part.number();
  stored::Client& record = entry.record_;
  RB_ASSIGN_OR_RETURN(const bool known, server::Load(store_, ClientKey(stamp.client()), record));
  entry.is_new_client_ = !known;
  if (!known && !IsFirstOfClient(stamp)) record.set_forgotten_until(forgotten_until_);
  if (stamp.sequence() < record.lowest_sequence()) {
    return absl::AbortedError(absl::StrFormat(
        "sequence %d is too old: this client's writes are remembered from %d on. A client that "
        "starts over needs a new id",
        stamp.sequence(), record.lowest_sequence()));
  }

  const uint64_t lowest = std::max({record.lowest_sequence(), stamp.lowest_unfinished(),
                                    std::max(stamp.sequence(), kWindow) - kWindow + 1});
  if (!stamp.namespace_().empty()) record.set_namespace_(stamp.namespace_());
  record.set_lowest_sequence(lowest);
  record.set_last_write_time(absl::ToUnixMillis(now));
  auto& writes = *record.mutable_writes();
  writes.erase(std::remove_if(writes.begin(), writes.end(),
                              [&](const auto& write) { return write.sequence() < lowest; }),
               writes.end());

  const uint32_t part_count = stamp.part_counts(static_cast<int>(part.shard()));
  entry.write_index_ = static_cast<int>(
      std::ranges::find(writes, stamp.sequence(), &stored::Client::Write::sequence) -
      writes.begin());
  if (entry.write_index_ == writes.size()) {
    stored::Client::Write& write = *writes.Add();
    write.set_sequence(stamp.sequence());
    write.set_fingerprint(stamp.fingerprint());
    write.set_part_count(part_count);
    write.mutable_applied_parts()->resize((part_count + 7) / 8);
  } else if (entry.write().fingerprint() != stamp.fingerprint() ||
             entry.write().part_count() != part_count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "this client has used sequence %d for another write. A client that starts over needs a new "
        "id",
        stamp.sequence()));
  }
  if (!entry.is_repeat() &&
      !IsNewerThan(stamp, record.forgotten_until(), absl::ToUnixMillis(now))) {
    return absl::AbortedError(
        "the record of this client may have expired, so this write may have applied already. To "
        "go on, start again from sequence 1 under a new id");
  }
  return entry;
}

void ClientLedger::Record(const v1::WritePartsRequest& request, Entry& entry,
                          storage::Batch& batch) {
  stored::Client::Write& write = entry.write();
  if (write.total_parts() == 0) {
    // A snapshot uses these to tell whether all of the write has applied, and to which tables.
    const auto& counts = request.stamp().part_counts();
    write.set_total_parts(std::accumulate(counts.begin(), counts.end(), uint64_t{0}));
    for (const auto& table : request.tables()) write.add_generations(table.table().generation());
  }
  char& bits = (*write.mutable_applied_parts())[entry.part_ / 8];
  bits = static_cast<char>(bits | 1 << (entry.part_ % 8));
  Put(batch, ClientKey(entry.client_), entry.record_);
  if (entry.is_new_client_) PutTotals(batch, count_ + 1, forgotten_until_);
}

void ClientLedger::Committed(const Entry& entry) {
  if (entry.is_new_client_) ++count_;
}

absl::Status ClientLedger::Visit(uint64_t client, Visitor visit) const {
  stored::Client record;
  RB_ASSIGN_OR_RETURN(const bool known, server::Load(store_, ClientKey(client), record));
  if (known) visit(client, record);
  return absl::OkStatus();
}

absl::Status ClientLedger::VisitRecent(absl::Time since, Visitor visit) const {
  std::set<int64_t> newer;
  for (const auto& key : storage::UnwrittenKeys(store_, 0, storage::Kind::kClient))
    newer.insert(key.id);
  for (const int64_t client : newer) RB_RETURN_IF_ERROR(Visit(client, visit));
  stored::Client record;
  return store_.ScanCheckpoint(
      {0, storage::Kind::kClient, INT64_MIN}, [&](const storage::Key& key, std::string_view value) {
        if (!newer.contains(key.id) &&
            record.ParseFromArray(value.data(), static_cast<int>(value.size())) &&
            record.last_write_time() >= absl::ToUnixMillis(since)) {
          visit(key.id, record);
        }
        return true;
      });
}

absl::StatusOr<std::vector<uint64_t>> ClientLedger::FindIdle(absl::Time now,
                                                             int64_t& idle_since) const {
  std::vector<std::pair<int64_t, uint64_t>> by_time;
  stored::Client record;
  RB_RETURN_IF_ERROR(store_.ScanCheckpoint(
      {0, storage::Kind::kClient, INT64_MIN}, [&](const storage::Key& key, std::string_view value) {
        if (record.ParseFromArray(value.data(), static_cast<int>(value.size()))) {
          by_time.emplace_back(record.last_write_time(), key.id);
        }
        return true;
      }));
  std::ranges::sort(by_time);
  idle_since = absl::ToUnixMillis(now - limits_.max_idle);
  if (by_time.size() > limits_.max_clients) {
    const size_t kept = limits_.max_clients * 3 / 4;
    idle_since = std::max(idle_since, by_time[by_time.size() - kept - 1].first);
  }
  std::vector<uint64_t> idle;
  for (const auto& [time, client] : by_time) {
    if (time <= idle_since) idle.push_back(client);
  }
  return idle;
}

absl::Status ClientLedger::Expire(std::span<const uint64_t> clients, int64_t idle_since) {
  storage::Batch batch;
  int64_t forgotten_until = forgotten_until_;
  for (const uint64_t client : clients) {
    stored::Client record;
    RB_ASSIGN_OR_RETURN(const bool known, server::Load(store_, ClientKey(client), record));
    if (!known || record.last_write_time() > idle_since) continue;
    batch.Delete(ClientKey(client));
    forgotten_until = std::max(forgotten_until, record.last_write_time());
  }
  if (batch.count() == 0) return absl::OkStatus();
  const int64_t count = count_ - static_cast<int64_t>(batch.count());
  PutTotals(batch, count, forgotten_until);
  RB_RETURN_IF_ERROR(journal_.Write(batch));
  count_ = count;
  forgotten_until_ = forgotten_until;
  return absl::OkStatus();
}

}  // namespace rowbank::server
