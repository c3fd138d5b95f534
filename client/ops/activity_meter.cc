#include "client/ops/activity_meter.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/namespaces.h"
#include "core/text.h"
#include "proto/rpcs.h"
#include "rowbank/v1/rowbank.pb.h"

namespace rowbank::client {
namespace {

using Load = v1::Activity::Load;

// What histograms with the same bounds have gained.
class HistogramDelta {
 public:
  // Returns how many values this one has gained. `before` may be empty.
  double Add(const v1::Histogram& before, const v1::Histogram& now) {
    if (now.counts_size() != now.bounds_size() + 1) return 0;
    bounds_.assign(now.bounds().begin(), now.bounds().end());
    counts_.resize(now.counts_size());
    const double had = count();
    for (int i = 0; i < now.counts_size(); ++i) {
      counts_[i] += now.counts(i) - (i < before.counts_size() ? before.counts(i) : 0);
    }
    sum_ += now.sum() - before.sum();
    return count() - had;
  }

  double count() const { return std::accumulate(counts_.begin(), counts_.end(), 0.0); }
  double mean() const { return sum_ / count(); }

  // As Prometheus estimates it: as if values were spread evenly within each bucket.
  double Quantile(double share) const {
    double rank = share * count();
    double low = 0;
    for (size_t i = 0; i < bounds_.size(); low = bounds_[i++]) {
      const auto here = static_cast<double>(counts_[i]);
      if (rank <= here) return low + (bounds_[i] - low) * rank / here;
      rank -= here;
    }
    return low;
  }

  v1::Activity::Latency AsLatency() const {
    v1::Activity::Latency latency;
    latency.set_mean_ms(1000 * mean());
    latency.set_p50_ms(1000 * Quantile(0.5));
    latency.set_p99_ms(1000 * Quantile(0.99));
    return latency;
  }

 private:
  std::vector<double> bounds_;
  std::vector<uint64_t> counts_;
  double sum_ = 0;
};

// Two answers of one process. `before` is empty for its start.
class Interval {
 public:
  Interval(const v1::ServerStatus& before, const v1::ServerStatus& now) : before(before), now(now) {
    for (const v1::TableStatus& table : before.tables()) tables_[table.generation()] = &table;
  }

  template <typename Count>
  double Rate(Count earlier, Count later) const {
    return (static_cast<double>(later) - static_cast<double>(earlier)) /
           std::max(now.uptime_seconds() - before.uptime_seconds(), 1e-6);
  }

  const v1::TableStatus& Before(const v1::TableStatus& table) const {
    const auto found = tables_.find(table.generation());
    return found != tables_.end() ? *found->second : v1::TableStatus::default_instance();
  }
  const v1::MethodStatus& Before(const v1::MethodStatus& method) const {
    const auto found = std::ranges::find(before.methods(), method.name(), &v1::MethodStatus::name);
    return found != before.methods().end() ? *found : v1::MethodStatus::default_instance();
  }

  const v1::ServerStatus& before;
  const v1::ServerStatus& now;

 private:
  absl::flat_hash_map<uint32_t, const v1::TableStatus*> tables_;
};

bool IsAnyOf(const v1::MethodStatus& method, std::initializer_list<const char*> paths) {
  return std::ranges::any_of(
      paths, [&](std::string_view path) { return path.ends_with("." + method.name()); });
}

uint64_t ErrorsOf(const v1::ServerStatus& status) {
  uint64_t errors = status.refused_parts();
  for (const v1::MethodStatus& method : status.methods()) {
    for (const auto& [code, count] : method.calls()) errors += code == "OK" ? 0 : count;
  }
  return errors;
}

template <typename Field>
double OverShards(const v1::ServerStatus& status, Field field) {
  double sum = 0;
  for (const v1::ShardStatus& shard : status.shards()) sum += static_cast<double>((shard.*field)());
  return sum;
}

// Adds up the loads of servers.
class LoadSum {
 public:
  void Add(const Interval& span) {
    using Shard = v1::ShardStatus;
    const v1::ServerStatus& before = span.before;
    const v1::ServerStatus& now = span.now;
#define RB_ADD(field, amount) load_.set_##field(load_.field() + (amount))
    for (const v1::MethodStatus& method : now.methods()) {
      const v1::Histogram& earlier = span.Before(method).seconds();
      if (IsAnyOf(method, {wire::kReadParts, wire::kReadSparseRows, wire::kReadLongRow})) {
        RB_ADD(lookups_per_second, span.Rate(0.0, lookups_.Add(earlier, method.seconds())));
      }
      if (IsAnyOf(method, {wire::kWriteParts, wire::kWriteSparseRows, wire::kWriteLongRow})) {
        RB_ADD(writes_per_second, span.Rate(0.0, writes_.Add(earlier, method.seconds())));
      }
    }
    for (const v1::TableStatus& table : now.tables()) {
      const v1::TableStatus& earlier = span.Before(table);
      RB_ADD(rows_read_per_second, span.Rate(earlier.rows_read(), table.rows_read()));
      RB_ADD(rows_written_per_second, span.Rate(earlier.rows_written(), table.rows_written()));
    }
    RB_ADD(errors_per_second, span.Rate(ErrorsOf(before), ErrorsOf(now)));
    RB_ADD(bytes_received_per_second, span.Rate(before.bytes_received(), now.bytes_received()));
    RB_ADD(bytes_sent_per_second, span.Rate(before.bytes_sent(), now.bytes_sent()));
    RB_ADD(cpu_cores, span.Rate(before.cpu_seconds(), now.cpu_seconds()));
    RB_ADD(resident_bytes, static_cast<double>(now.resident_bytes()));
    RB_ADD(memory_budget, static_cast<double>(now.memory_budget()));
    RB_ADD(cache_bytes, OverShards(now, &Shard::cache_bytes));
    RB_ADD(cache_capacity, OverShards(now, &Shard::cache_capacity));
    RB_ADD(log_bytes, OverShards(now, &Shard::log_bytes));
    RB_ADD(log_capacity, OverShards(now, &Shard::log_capacity));
    RB_ADD(database_bytes, OverShards(now, &Shard::database_bytes));
    RB_ADD(shards, now.shards_size());
    RB_ADD(checkpointing, std::ranges::count_if(now.shards(), &Shard::checkpointing));
    RB_ADD(compacting, std::ranges::count_if(now.shards(), &Shard::compacting));
#undef RB_ADD
    hits_ += OverShards(now, &Shard::cache_hits) - OverShards(before, &Shard::cache_hits);
    misses_ += OverShards(now, &Shard::cache_misses) - OverShards(before, &Shard::cache_misses);
  }

  Load Finish() const {
    Load load = load_;
    if (lookups_.count() > 0) *load.mutable_lookup_latency() = lookups_.AsLatency();
    if (writes_.count() > 0) *load.mutable_write_latency() = writes_.AsLatency();
    // The counts of a shard leave with it.
    if (hits_ >= 0 && misses_ >= 0 && hits_ + misses_ > 0)
      load.set_cache_hit_ratio(hits_ / (hits_ + misses_));
    return load;
  }

 private:
  Load load_;
  HistogramDelta lookups_;
  HistogramDelta writes_;
  double hits_ = 0;
  double misses_ = 0;
};

// Adds up the servers' parts of one table.
class TableSum {
 public:
  void Add(const Interval& span, const v1::TableStatus& now) {
    const v1::TableStatus& before = span.Before(now);
    table_.set_name(now.name());
    table_.set_namespace_(NamespaceName(now.namespace_()));
    table_.mutable_writers()->MergeFrom(now.writers());
    table_.set_dim(now.dim());
    table_.set_rows_stored(table_.rows_stored() + static_cast<double>(now.rows_stored()));
    table_.set_step(std::max(table_.step(), static_cast<double>(now.step())));
    table_.set_pushes_per_second(
        std::max(table_.pushes_per_second(), span.Rate(before.pushes(), now.pushes())));
    table_.set_rows_read_per_second(table_.rows_read_per_second() +
                                    span.Rate(before.rows_read(), now.rows_read()));
    table_.set_rows_written_per_second(table_.rows_written_per_second() +
                                       span.Rate(before.rows_written(), now.rows_written()));
    norms_.Add(before.gradient_norms(), now.gradient_norms());
    staleness_.Add(before.staleness(), now.staleness());
  }

  v1::Activity::Table Finish() const {
    v1::Activity::Table table = table_;
    if (norms_.count() > 0) table.set_gradient_norm(norms_.mean());
    if (staleness_.count() > 0) table.set_staleness(staleness_.mean());
    return table;
  }

 private:
  v1::Activity::Table table_;
  HistogramDelta norms_;
  HistogramDelta staleness_;
};

}  // namespace

void ActivityMeter::FollowMembers(int asked, const net::CallContext& context) {
  v1::ShardMap map;
  if (!channels_.Call(asked, wire::kGetShardMap, v1::GetShardMapRequest(), map, context).ok() ||
      map.cluster_id() != cluster_id_) {
    return;
  }
  version_ = map.version();
  const std::vector<std::string> before = channels_.map()->servers;
  if (std::ranges::equal(before, map.servers())) return;
  std::vector<v1::ServerStatus> last(map.servers_size());
  for (int i = 0; i < map.servers_size(); ++i) {
    const auto known = std::ranges::find(before, map.servers(i));
    if (known != before.end()) last[i].Swap(&last_[known - before.begin()]);
  }
  last_ = std::move(last);
  channels_ = net::Channels({map.servers().begin(), map.servers().end()}, channels_.dialer())
                  .InNamespace(channels_.namespace_name());
}

v1::Activity ActivityMeter::Sample(const net::CallContext& context) {
  std::vector<v1::ServerStatus> statuses(last_.size());
  std::vector<absl::Status> answers(last_.size());
  pool_.ParallelFor(last_.size(), [&](size_t i) {
    answers[i] = channels_.Call(static_cast<int>(i), wire::kGetStatus, v1::GetStatusRequest(),
                                statuses[i], context);
  });

  v1::Activity activity;
  activity.set_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  activity.set_cluster_id(absl::StrFormat("%016x", cluster_id_));
  LoadSum total;
  std::map<std::pair<std::string, std::string>, TableSum> tables;
  for (size_t i = 0; i < last_.size(); ++i) {
    v1::Activity::Server& server = *activity.add_servers();
    server.set_address(channels_.address(static_cast<int>(i)));
    if (!answers[i].ok()) {
      server.set_error(Printable(std::string(answers[i].message())));
      continue;
    }
    const v1::ServerStatus& now = statuses[i];
    if (now.start_time() != last_[i].start_time()) last_[i].Clear();
    const Interval span(last_[i], now);
    LoadSum own;
    own.Add(span);
    total.Add(span);
    for (const v1::TableStatus& table : now.tables()) {
      tables[{NamespaceName(table.namespace_()), table.name()}].Add(span, table);
    }
    activity.set_confined_to(now.confined_to());
    server.set_version(now.version());
    server.set_uptime_seconds(now.uptime_seconds());
    *server.mutable_load() = own.Finish();
    last_[i].Swap(&statuses[i]);
  }
  *activity.mutable_total() = total.Finish();
  for (const auto& [name, sum] : tables) *activity.add_tables() = sum.Finish();
  const auto version = [](const v1::ServerStatus& one) { return one.replication().version(); };
  if (const auto latest = std::ranges::max_element(last_, {}, version);
      latest != last_.end() && version(*latest) > version_) {
    FollowMembers(static_cast<int>(latest - last_.begin()), context);
  }
  return activity.confined_to().empty() ? activity : ConfinedTo(activity.confined_to(), activity);
}

v1::Activity ConfinedTo(const std::string& namespace_name, const v1::Activity& activity) {
  v1::Activity seen;
  seen.set_time(activity.time());
  seen.set_cluster_id(activity.cluster_id());
  seen.set_confined_to(namespace_name);
  *seen.mutable_servers() = activity.servers();
  for (v1::Activity::Server& server : *seen.mutable_servers()) server.clear_load();
  Load& total = *seen.mutable_total();
  for (const v1::Activity::Table& table : activity.tables()) {
    if (table.namespace_() != namespace_name) continue;
    *seen.add_tables() = table;
    total.set_rows_read_per_second(total.rows_read_per_second() + table.rows_read_per_second());
    total.set_rows_written_per_second(total.rows_written_per_second() +
                                      table.rows_written_per_second());
  }
  return seen;
}

}  // namespace rowbank::client
