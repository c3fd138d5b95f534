// A whole server on a disk that fails, or loses power, at the Nth operation of a short run.
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "core/ids.h"
#include "rowbank/bank.h"
#include "server/node/verify.h"
#include "server/server.h"
#include "tests/support/fault_fs.h"
#include "tests/support/knobs.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"
#include "tests/support/temp_dir.h"

namespace rowbank::test {
namespace {

constexpr int kLossShards = 2;
constexpr int kRows = 32;
constexpr int kPushDim = 1024;  // A shard's log then takes three pushes.

enum class Fault { kOneFailure, kPowerLoss, kPowerLossWithoutSync };

// Every push adds one to every value of its table, so a value counts the pushes that it has had.
struct State {
  std::map<std::string, int> tables;
  std::optional<int> snapshot;  // Of "t".
  int durable = 0;              // Pushes to "t" that not even a loss of power may take.
};

class ShortRun {
 public:
  ShortRun(Fault fault, int n)
      : fault_(fault), cache_bytes_(n % 2 == 0 ? 128 << 10 : 8 << 20), random_(n) {
    fs_->FailAfter(n, /*persistently=*/fault != Fault::kOneFailure);
  }

  // Goes through the steps until one fails. Returns whether the fault has come.
  bool Go() {
    if (!Start().ok()) return true;
    const auto steps = [&]() -> absl::Status {
      RB_RETURN_IF_ERROR(Create("t"));
      for (int i = 0; i < 4; ++i) RB_RETURN_IF_ERROR(Push("t"));
      RB_RETURN_IF_ERROR(Create("u"));
      RB_RETURN_IF_ERROR(Push("u"));
      tried_.snapshot = tried_.tables["t"];
      RB_RETURN_IF_ERROR(Note(bank_->CreateSnapshot("s", {}, kCall).status()));
      done_.durable = tried_.durable = *done_.snapshot;
      RB_RETURN_IF_ERROR(Push("t"));
      tried_.tables["copy"] = *done_.snapshot;
      RB_RETURN_IF_ERROR(Note(bank_->RestoreSnapshot("s", {{{"t", "copy"}}}, kCall).status()));
      tried_.tables.erase("u");
      RB_RETURN_IF_ERROR(Note(bank_->DropTable("u", kCall)));
      tried_.snapshot.reset();
      RB_RETURN_IF_ERROR(Note(bank_->DeleteSnapshot("s", kCall)));
      RB_RETURN_IF_ERROR(Push("t"));
      RB_RETURN_IF_ERROR(server_->Stop());
      done_.durable = done_.tables["t"];
      return absl::OkStatus();
    };
    const absl::Status status = steps();
    EXPECT_TRUE(status.ok() || fs_->HasFailed()) << status;
    return fs_->HasFailed();
  }

  void RestartAndCheck() {
    fs_->CutPower();
    bank_.reset();
    server_ = nullptr;
    if (fault_ == Fault::kOneFailure) {
      fs_->Heal();
    } else {
      fs_->LoseUnsynced(random_, random_() % 2 == 0 ? 1 : 0.3);
    }
    if (server::IsDataDirectory(directory_.path())) {
      EXPECT_THAT(
          server::VerifyDataDirectory(directory_.path(), nullptr, [](int, int) { return true; })
              .problems,
          testing::IsEmpty());
    }
    ASSERT_OK(Start());
    for (const char* name : {"t", "u", "copy"}) ASSERT_NO_FATAL_FAILURE(CheckTable(name));
    CheckSnapshot();
  }

  int pushes_lost() const { return pushes_lost_; }

 private:
  inline static const CallOptions kCall = {.timeout = absl::Seconds(5)};

  absl::Status Start() {
    server::ServerOptions options = {.listen = "127.0.0.1:0",
                                     .data = directory_.path(),
                                     .memory = 128 << 20,
                                     .log_size = 0,
                                     .shards = kLossShards,
                                     .test_cache_per_shard = cache_bytes_,
                                     .file_system = fs_};
    if (fault_ == Fault::kPowerLossWithoutSync) options.sync = false;
    RB_ASSIGN_OR_RETURN(server_, server::Server::Start(options));
    RB_RETURN_IF_ERROR(server_->Join());
    RB_ASSIGN_OR_RETURN(bank_, Bank::Connect(server_->address()));
    return absl::OkStatus();
  }

  absl::Status Note(const absl::Status& status) {
    if (status.ok()) done_ = tried_;
    return status;
  }
  absl::Status Create(const std::string& name) {
    tried_.tables[name] = 0;
    return Note(bank_->CreateTable(CountingSpec(name, kPushDim), {}, kCall).status());
  }
  absl::Status Push(const std::string& name) {
    RB_ASSIGN_OR_RETURN(const Table table, bank_->OpenTable(name, kCall));
    ++tried_.tables[name];
    const Ids ids = Range(0, kRows);
    const Floats values(size_t{kRows} * kPushDim, -1);
    if (tried_.tables[name] % 2 == 1) return Note(table.Push({ids, values}, {}, kCall).status());
    RB_RETURN_IF_ERROR(bank_->Step({{{table, {ids, values}}}}, kCall).status());
    return Note(bank_->Flush(kCall).status());
  }

  // How many pushes each shard has. All of a shard's values must agree.
  static std::vector<float> Counts(const Table& table) {
    std::vector<float> counts(kLossShards, -1);
    const Floats rows = Read(table, Range(0, kRows));
    int mixed = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      float& count = counts[ShardOf(static_cast<int64_t>(i / kPushDim), kLossShards)];
      mixed += count >= 0 && count != rows[i] ? 1 : 0;
      count = rows[i];
    }
    EXPECT_EQ(mixed, 0) << "a shard is not at a prefix of its pushes";
    return counts;
  }

  void CheckTable(const std::string& name) {
    SCOPED_TRACE(name);
    const absl::StatusOr<Table> table = bank_->OpenTable(name);
    const bool was_done = done_.tables.contains(name);
    const bool was_tried = tried_.tables.contains(name);
    if (absl::IsNotFound(table.status()) && !(was_done && was_tried)) return;
    ASSERT_OK(table);
    ASSERT_TRUE(was_done || was_tried);
    const int most = std::max(done_.tables[name], tried_.tables[name]);
    int least = name == "copy" ? most : done_.tables[name];
    if (fault_ == Fault::kPowerLossWithoutSync && name != "copy")
      least = name == "t" ? done_.durable : 0;

    const std::vector<float> counts = Counts(*table);
    ASSERT_OK(table->Push({Range(0, kRows), Floats(size_t{kRows} * kPushDim, -1)}));
    const std::vector<float> after = Counts(*table);
    for (int shard = 0; shard < kLossShards; ++shard) {
      EXPECT_THAT(counts[shard], testing::AllOf(testing::Ge(least), testing::Le(most)));
      EXPECT_EQ(after[shard], counts[shard] + 1);
      pushes_lost_ += std::max(0, done_.tables[name] - static_cast<int>(counts[shard]));
    }
  }

  void CheckSnapshot() {
    const auto restored = bank_->RestoreSnapshot("s", {{{"t", "again"}}});
    if (absl::IsNotFound(restored.status()) && !(done_.snapshot && tried_.snapshot)) return;
    ASSERT_OK(restored);
    ASSERT_TRUE(done_.snapshot || tried_.snapshot);
    EXPECT_THAT(Counts(restored->front()),
                testing::Each(*std::max(done_.snapshot, tried_.snapshot)));
  }

  const Fault fault_;
  const size_t cache_bytes_;  // Too small for a shard, or large enough.
  std::mt19937 random_;
  TempDir directory_;
  std::shared_ptr<FaultFs> fs_ = std::make_shared<FaultFs>(directory_.path());
  std::unique_ptr<server::Server> server_;
  std::optional<Bank> bank_;
  State done_;   // After the last step that was acknowledged.
  State tried_;  // After the step that was under way.
  int pushes_lost_ = 0;
};

// Returns how many acknowledged pushes were lost, over all shards and runs.
int TryEveryN(Fault fault) {
  const int stride = static_cast<int>(Knob("STRIDE", 31));
  int runs = 0;
  int lost = 0;
  int n = static_cast<int>(Knob("SEED", 0) % stride);
  for (bool came = true; came && !testing::Test::HasFailure(); n += stride, ++runs) {
    SCOPED_TRACE(n);
    ShortRun run(fault, n);
    came = run.Go();
    run.RestartAndCheck();
    lost += run.pushes_lost();
  }
  EXPECT_GT(n, 150) << "the run is shorter than it should be";
  std::cout << "runs: " << runs << ", acknowledged pushes lost: " << lost << '\n';
  return lost;
}

TEST(PowerLoss, ByDefaultTakesNothingThatWasAcknowledged) {
  EXPECT_EQ(TryEveryN(Fault::kPowerLoss), 0);
}

TEST(PowerLoss, WithoutSyncLeavesEachShardAtAPrefixOfItsPushes) {
  EXPECT_GT(TryEveryN(Fault::kPowerLossWithoutSync), 0)
      << "the simulation must be able to lose something";
}

TEST(DiskFailure, OfOneWriteOrSyncLosesAndCorruptsNothing) {
  EXPECT_EQ(TryEveryN(Fault::kOneFailure), 0);
}

}  // namespace
}  // namespace rowbank::test
