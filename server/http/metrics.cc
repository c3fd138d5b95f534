#include "server/http/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/namespaces.h"
#include "core/trouble.h"
#include "rowbank/v1/server.pb.h"

namespace rowbank::server {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;
using Server = v1::ServerStatus;
using Shard = v1::ShardStatus;
using Table = v1::TableStatus;

ClientMetric Sample(Labels labels, double value) {
  ClientMetric metric;
  metric.label = std::move(labels);
  metric.counter.value = metric.gauge.value = value;
  return metric;
}

ClientMetric Sample(Labels labels, const v1::Histogram& histogram) {
  ClientMetric metric;
  metric.label = std::move(labels);
  metric.histogram.sample_sum = histogram.sum();
  for (int i = 0; i < histogram.counts_size(); ++i) {
    metric.histogram.sample_count += histogram.counts(i);
    metric.histogram.bucket.push_back({metric.histogram.sample_count, i < histogram.bounds_size()
                                                                          ? histogram.bounds(i)
                                                                          : HUGE_VAL});
  }
  return metric;
}

Labels LabelsOf(const Server& /*server*/) { return {}; }
Labels LabelsOf(const v1::ReplicationStatus& /*cluster*/) { return {}; }
Labels LabelsOf(const Shard& shard) { return {{"shard", std::to_string(shard.index())}}; }
Labels LabelsOf(const Table& table) {
  if (table.namespace_() == kDefaultNamespace) return {{"table", table.name()}};
  return {{"namespace", table.namespace_()}, {"table", table.name()}};
}
Labels LabelsOf(const v1::MethodStatus& method) { return {{"method", method.name()}}; }

// One family at a time, so that thousands of tables take little memory.
class Writer {
 public:
  explicit Writer(std::ostream& out) : out_(out) {}

  // A counter's name ends in _total.
  void Family(std::string name, const char* help, std::vector<ClientMetric> metrics) {
    if (metrics.empty()) return;
    const MetricType type = !metrics[0].histogram.bucket.empty() ? MetricType::Histogram
                            : name.ends_with("_total")           ? MetricType::Counter
                                                                 : MetricType::Gauge;
    std::vector<prometheus::MetricFamily> family(1);
    family[0] = {std::move(name), help, type, std::move(metrics)};
    prometheus::TextSerializer().Serialize(out_, family);
  }

  // Returns a function that writes the family of one field of `items`.
  template <typename Items>
  auto For(const Items& items) {
    return [this, &items](const char* name, auto field, const char* help) {
      std::vector<ClientMetric> metrics;
      metrics.reserve(items.size());
      for (const auto& item : items) {
        metrics.push_back(Sample(LabelsOf(item), std::invoke(field, item)));
      }
      Family(name, help, std::move(metrics));
    };
  }

 private:
  std::ostream& out_;
};

void WriteServer(const Server& status, Writer& writer) {
  writer.Family("rowbank_cluster_info", "Always 1.",
                {Sample({{"cluster_id", status.cluster_id()}}, 1)});
  std::vector<ClientMetric> calls;
  for (const v1::MethodStatus& method : status.methods()) {
    std::map<std::string, double> by_code = {{"OK", 0}};
    for (const auto& [code, count] : method.calls()) by_code[code] = static_cast<double>(count);
    for (const auto& [code, count] : by_code) {
      calls.push_back(Sample({{"method", method.name()}, {"code", code}}, count));
    }
  }
  writer.Family("rowbank_requests_total", "gRPC calls that have ended.", std::move(calls));
  writer.For(status.methods())("rowbank_request_duration_seconds", &v1::MethodStatus::seconds,
                               "From a call's arrival until its reply is ready.");
  std::vector<ClientMetric> troubles;
  for (const std::string_view kind : kTroubleNames) {
    const auto count = std::ranges::count(status.troubles(), kind, &v1::TroubleStatus::kind);
    troubles.push_back(Sample({{"kind", std::string(kind)}}, static_cast<double>(count)));
  }
  writer.Family("rowbank_troubles", "Conditions that keep the server from working.",
                std::move(troubles));

  const std::span one(&status, 1);
  const auto write = writer.For(one);
  write("rowbank_refused_parts_total", &Server::refused_parts,
        "Parts of writes that a shard has refused.");
  write("rowbank_shared_memory_bytes", &Server::shared_memory_bytes, "With clients on its host.");
  write("rowbank_received_bytes_total", &Server::bytes_received, "Of gRPC requests.");
  write("rowbank_sent_bytes_total", &Server::bytes_sent, "Of gRPC replies.");
  write("rowbank_memory_budget_bytes", &Server::memory_budget, "The flag --memory.");
  write("rowbank_block_cache_bytes", &Server::block_cache_bytes,
        "RocksDB's indexes, filters and blocks in memory.");
  write("rowbank_disk_free_bytes", &Server::disk_free_bytes, "On the data directory's disk.");
  write("process_resident_memory_bytes", &Server::resident_bytes, "Resident memory.");
  write("process_cpu_seconds_total", &Server::cpu_seconds, "User and system CPU time.");
  write("process_start_time_seconds", &Server::start_time, "When the server started, since 1970.");
}

void WriteShards(const Server& status, Writer& writer) {
  const auto write = writer.For(status.shards());
  write("rowbank_cache_hits_total", &Shard::cache_hits, "Values that the row cache had.");
  write("rowbank_cache_misses_total", &Shard::cache_misses, "Values sought in the database.");
  write("rowbank_cache_evictions_total", &Shard::cache_evictions, "Values that made way.");
  write("rowbank_cache_bytes", &Shard::cache_bytes, "What the row cache holds.");
  write("rowbank_cache_capacity_bytes", &Shard::cache_capacity, "What the row cache can hold.");
  write("rowbank_log_bytes", &Shard::log_bytes, "What a restart would replay.");
  write("rowbank_log_capacity_bytes", &Shard::log_capacity, "Where writes wait for a checkpoint.");
  write("rowbank_log_written_bytes_total", &Shard::log_bytes_written, "Logged, or replayed.");
  write("rowbank_log_failed", &Shard::log_failed, "1 if the shard can take no more writes.");
  write("rowbank_checkpoints_total", &Shard::checkpoints, "Checkpoints completed.");
  write("rowbank_checkpoint_seconds_total", &Shard::checkpoint_seconds, "Time in checkpoints.");
  write("rowbank_checkpointing", &Shard::checkpointing, "1 during a checkpoint.");
  write("rowbank_compactions_total", &Shard::compactions, "Compactions completed.");
  write("rowbank_compaction_seconds_total", &Shard::compaction_seconds, "Time in compactions.");
  write("rowbank_compaction_written_bytes_total", &Shard::compaction_bytes_written,
        "Of the files that compactions wrote.");
  write("rowbank_compacting", &Shard::compacting, "1 while a compaction runs or waits.");
  write("rowbank_database_bytes", &Shard::database_bytes, "Of live files, with old rows.");
}

void WriteReplication(const Server& status, Writer& writer) {
  using Cluster = v1::ReplicationStatus;
  writer.For(status.shards())("rowbank_shard_primary", &Shard::primary, "0 for another's copy.");
  const std::span one(&status.replication(), 1);
  const auto write = writer.For(one);
  write("rowbank_etcd_up", &Cluster::etcd_answers, "1 while this server can read from etcd.");
  write("rowbank_cluster_servers_down", &Cluster::servers_down, "Members without a lease.");
  write("rowbank_cluster_shards_down", &Cluster::shards_down, "With no live copy in sync.");
  write("rowbank_cluster_shards_short_of_copies", &Cluster::shards_short_of_copies,
        "With fewer live copies in sync than there should be.");
}

void WriteTables(const Server& status, Writer& writer) {
  const auto write = writer.For(status.tables());
  write("rowbank_table_rows", &Table::rows_stored, "Rows stored on this server.");
  write("rowbank_table_bytes", &Table::bytes, "Of those rows, as a quota counts them.");
  write("rowbank_table_step", &Table::step, "The highest step that this server has seen.");
  write("rowbank_table_rows_read_total", &Table::rows_read, "Distinct rows of each lookup.");
  write("rowbank_table_rows_written_total", &Table::rows_written, "Distinct rows of each write.");
  write("rowbank_table_pushes_total", &Table::pushes, "Pushes that have reached this server.");
  write("rowbank_table_gradient_norm", &Table::gradient_norms,
        "The norm of a row's gradient, for a sample of the rows pushed.");
  write("rowbank_table_gradient_staleness_steps", &Table::staleness,
        "Pushes applied between a trainer's lookup and its push.");
}

void WriteQuotas(const Server& status, Writer& writer) {
  const std::map<std::string, v1::Quota> quotas(status.quotas().begin(), status.quotas().end());
  const auto write = [&](const char* name, auto has, auto limit, const char* help) {
    std::vector<ClientMetric> metrics;
    for (const auto& [ns, quota] : quotas) {
      if (!(quota.*has)()) continue;
      metrics.push_back(Sample({{"namespace", ns}}, static_cast<double>((quota.*limit)())));
    }
    writer.Family(name, help, std::move(metrics));
  };
  using v1::Quota;
  write("rowbank_quota_bytes", &Quota::has_bytes, &Quota::bytes, "Over the whole cluster.");
  write("rowbank_quota_tables", &Quota::has_tables, &Quota::tables, "A namespace's most tables.");
  write("rowbank_quota_snapshots", &Quota::has_snapshots, &Quota::snapshots,
        "A namespace's most snapshots.");
}

}  // namespace

void WriteMetrics(const v1::ServerStatus& status, std::ostream& out) {
  Writer writer(out);
  writer.Family("rowbank_build_info", "Always 1.", {Sample({{"version", status.version()}}, 1)});
  if (status.confined_to().empty()) WriteServer(status, writer);
  WriteShards(status, writer);
  if (status.has_replication()) WriteReplication(status, writer);
  WriteTables(status, writer);
  WriteQuotas(status, writer);
}

}  // namespace rowbank::server
