// Steady traffic that shows an update that is lost or doubled, and a read that is stale.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/tables.h"

namespace rowbank::test {

// One writer adds 1 to every row of the table "counter", again and again. Readers, each with a
// connection and a map of its own, must find at least the pushes that were acknowledged before they
// asked, and at most those that were begun. They all end at the test's first failure.
class Counter {
 public:
  static constexpr int kRows = 64;

  explicit Counter(const Cluster& cluster, int server = 0);
  ~Counter() { Finish(); }

  // Adds a reader for each server that asks only there, and shrugs off errors. The others follow
  // the map, and so are mostly gone from a former primary before it could give an old value.
  void ProbeEachServer(const Cluster& cluster);

  // Whether the writer and every reader have come further within that time.
  bool AwaitProgress(absl::Duration timeout = absl::Seconds(60)) const;
  // Lets the calls under way end.
  void Finish();
  // After Finish: compares every row.
  void Check(const Bank& bank) const;

  int64_t pushes() const { return acknowledged_; }
  int64_t probes() const { return probes_; }
  int64_t reads() const { return reads_[0] + reads_[1] + probes_; }

 private:
  bool Going() const { return !stop_ && !testing::Test::HasFailure(); }
  void Write(const Bank& bank, const Table& table);
  void ReadAndCompare(const Table& table, int reader);
  void Probe(const std::string& address, v1::ReadPartsRequest request, int shards);

  std::atomic<int64_t> acknowledged_ = 0;
  std::atomic<int64_t> reads_[2] = {};
  std::atomic<int64_t> probes_ = 0;
  std::atomic<bool> stop_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rowbank::test
