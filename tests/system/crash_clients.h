// The clients of the crash test. They know what every value must be, and check it as they go.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "rowbank/bank.h"
#include "tests/support/cluster.h"
#include "tests/support/relay.h"
#include "tests/support/tables.h"

namespace rowbank::test {

// Trainers push small whole numbers through SGD to a table of each kind. They share the rows, and
// each has a column of its own, so an update that is lost or doubled shows at its next lookup.
// An administrator meanwhile creates, drops, snapshots and restores.
//
// Each runs on a thread of its own until Finish, and ends at the test's first failure.
class CrashClients {
 public:
  CrashClients(const Cluster& cluster, uint64_t seed);

  // Of a trainer that is drawn by `random`.
  Relay& SomeRelay(std::mt19937_64& random) { return relays_[random() % relays_.size()]; }
  // Whether every client has come a step further within a generous time.
  bool AwaitProgress() const;
  // Lets the calls under way end.
  void Finish();
  // After Finish: compares every value.
  void CheckEverything() const;

  std::string Summary() const;
  int snapshots_checked() const { return snapshots_checked_; }

 private:
  // The last one is a plain gRPC client, which sends every request twice.
  static constexpr int kTrainers = 4;
  // These two take steps, which do not wait for the disk. The first also looks ahead.
  static constexpr int kPipelined = 0;
  static constexpr int kStepping = 1;
  static constexpr int kTables = 4;
  static constexpr int kRows = 2000;

  // One trainer's column. Row 0 of the first table counts its pushes.
  using Columns = std::array<std::array<float, kRows>, kTables>;
  struct Push {
    std::array<Ids, kTables> ids;
    std::array<Floats, kTables> gradients;  // One number for each id.

    void ApplyTo(Columns& columns) const;
  };
  struct Trainer {
    Columns expected = {};
    std::atomic<int64_t> acknowledged = 0;
    std::atomic<int64_t> on_disk = 0;
    // What the last snapshot had of it, and the pushes begun since then.
    Columns in_snapshot = {};
    std::mutex mutex;
    std::deque<Push> later;
  };

  static std::vector<Table> OpenAll(const Bank& bank, const std::string& prefix = "");
  static Push NextPush(const Columns& columns, std::mt19937_64& random);
  static void CheckColumn(const Table& table, int trainer, const Ids& ids,
                          const std::array<float, kRows>& expected);
  bool Going() const { return !stop_ && !testing::Test::HasFailure(); }

  void Train(int trainer, uint64_t seed);
  void PushPlainly(const Push& push, const std::vector<Table>& tables, int64_t sequence) const;

  void Administer();
  static void CreateSparse(const Bank& bank);
  void ResetSide(const Bank& bank, float value);
  void CheckSide(const Bank& bank, std::optional<float> expected) const;
  void SnapshotAndRestore(const Bank& bank, float side);
  bool Restore(const Bank& bank, float side_before);
  void CheckCopies(const Bank& bank, const std::array<int64_t, kTrainers>& at_least);

  const Cluster& cluster_;
  std::deque<Relay> relays_;
  std::array<Trainer, kTrainers> trainers_;
  std::atomic<int64_t> chores_ = 0;
  int snapshots_checked_ = 0;
  int snapshots_unfinished_ = 0;
  int restores_cut_short_ = 0;
  std::atomic<bool> stop_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rowbank::test
