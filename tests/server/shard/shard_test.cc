// One shard and its ledger of clients, on a real store and with no socket.
#include "server/shard/shard.h"

#include <cmath>
#include <limits>
#include <memory>
#include <thread>
#include <vector>

#include "core/ids.h"
#include "proto/convert.h"
#include "server/shard/read.h"
#include "server/shard/staged_writes.h"
#include "server/shard/write.h"
#include "tests/support/fault_fs.h"
#include "tests/support/tables.h"
#include "tests/support/temp_dir.h"

namespace rowbank::server {
namespace {

using test::Floats;
using test::Ids;
using testing::ElementsAre;

constexpr int64_t kPaddingId = 99;

// One part of a push to the table of the fixture.
struct Push {
  uint64_t client = 1;
  uint64_t sequence = 1;
  uint64_t lowest_unfinished = 0;
  std::optional<uint64_t> age_ms = 0;
  uint64_t fingerprint = 0;
  uint32_t part = 0;
  uint32_t parts = 1;
  int64_t step = 1;
  Ids ids = {1};
  Floats values = {1};
  std::function<void(v1::WritePartsRequest&)> edit = {};
};

class ShardTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(storage::Store::Create(environment_, store_options_));
    Reopen();
    TableSpec spec = test::CountingSpec("t");
    spec.rows = 100'000;
    spec.padding_id = kPaddingId;
    v1::CatalogChange change;
    change.set_version(1);
    v1::CatalogEntry& entry = *change.add_added();
    entry.set_id(77);
    entry.set_generation(1);
    *entry.mutable_spec() = wire::ToProto(spec);
    ASSERT_OK(shard_->ChangeCatalog(change));
    table_.set_id(77);
    table_.set_generation(1);
    table_.set_dim(1);
    table_.set_name("t");
  }

  // As after a crash.
  void Reopen() {
    shard_ = nullptr;
    ASSERT_OK_AND_ASSIGN(auto store, storage::Store::Open(environment_, store_options_));
    ASSERT_OK_AND_ASSIGN(shard_, Shard::Open(std::move(store), options_));
  }

  absl::Status Send(const Push& push) {
    v1::WritePartsRequest request;
    request.set_kind(v1::WRITE_KIND_PUSH);
    v1::WriteStamp& stamp = *request.mutable_stamp();
    stamp.set_client(push.client);
    stamp.set_sequence(push.sequence);
    stamp.set_lowest_unfinished(push.lowest_unfinished);
    if (push.age_ms) stamp.set_age_ms(*push.age_ms);
    stamp.set_fingerprint(push.fingerprint);
    stamp.add_part_counts(push.parts);
    *request.add_tables()->mutable_table() = table_;
    request.mutable_tables(0)->set_step(push.step);
    request.add_parts()->set_number(push.part);
    request.mutable_parts(0)->add_segments()->set_count(push.ids.size());
    if (push.edit) push.edit(request);
    result_ = WritePart(*shard_, request, request.parts(0), {push.ids, push.values});
    return {static_cast<absl::StatusCode>(result_.code()), result_.message()};
  }

  float Row(int64_t id = 1) {
    float value = NAN;
    EXPECT_OK(LookupRows(*shard_, table_, {&id, 1}, &value));
    return value;
  }

  void ExpireAfter(absl::Duration idle) {
    now_ += idle;
    ASSERT_OK(shard_->ExpireClients());
  }

  test::TempDir directory_;
  std::shared_ptr<test::FaultFs> fs_ = std::make_shared<test::FaultFs>(directory_.path());
  storage::Environment environment_{directory_.path(), 1 << 20, fs_};
  const storage::StoreOptions store_options_ = {directory_ / "shard", 5, 4 << 20, 4 << 20};
  absl::Time now_ = absl::FromUnixSeconds(1'700'000'000);
  ShardOptions options_ = {.ledger = {.max_idle = absl::Hours(1), .max_clients = 8},
                           .clock = [this] { return now_; },
                           .steady_clock = [this] { return now_; }};
  std::unique_ptr<Shard> shard_;
  v1::TableRef table_;
  v1::PartResult result_;  // Of the last Send.
};

TEST_F(ShardTest, AcknowledgesARepeatWithoutApplyingItAfterACrashOrACheckpointToo) {
  ASSERT_OK(Send({}));
  ASSERT_OK(Send({.age_ms = 5}));
  Reopen();
  ASSERT_OK(Send({.age_ms = 50}));
  ASSERT_OK(shard_->store().checkpointer().Checkpoint());
  Reopen();
  ASSERT_OK(Send({.age_ms = 500}));
  EXPECT_EQ(Row(), -1);
  ASSERT_OK(Send({.client = 2}));
  EXPECT_EQ(Row(), -2);
}

// On etcd, a server with --sync keeps its staged tables through a loss of power.
TEST_F(ShardTest, WithSyncLeavesNoRowOfADraftAtRisk) {
  options_.sync = true;
  Reopen();
  TableSpec spec = test::CountingSpec("draft");
  spec.rows = 10;
  spec.pattern = PatternSummary{.nnz = 1};
  v1::CatalogChange change;
  change.set_version(2);
  v1::CatalogEntry& entry = *change.add_added();
  entry.set_id(78);
  entry.set_generation(2);
  entry.set_draft(true);
  *entry.mutable_spec() = wire::ToProto(spec);
  ASSERT_OK(shard_->ChangeCatalog(change));
  v1::TableRef draft = table_;
  draft.set_name(spec.name);
  draft.set_id(78);
  draft.set_generation(2);
  ASSERT_OK(StageSparseRows(
      *shard_, draft, {Ids{1}, std::vector<uint32_t>{1}, std::vector<int32_t>{0}, Floats{1}}));
  EXPECT_EQ(shard_->store().at_risk_since(), absl::InfiniteFuture());
}

TEST_F(ShardTest, TellsThePartsOfOnePushFromRepeats) {
  for (int round = 0; round < 2; ++round) {
    for (const uint32_t part : {8, 0, 1})
      ASSERT_OK(Send({.part = part, .parts = 9, .ids = {part}}));
    Reopen();
  }
  EXPECT_THAT((Floats{Row(0), Row(1), Row(8)}), ElementsAre(-1, -1, -1));
}

TEST_F(ShardTest, AppliesAnOvertakenSequenceOnlyWhileItsClientAwaitsIt) {
  ASSERT_OK(Send({.sequence = 3, .lowest_unfinished = 2}));
  ASSERT_OK(Send({.sequence = 2, .lowest_unfinished = 2}));
  EXPECT_ERROR(Send({.sequence = 1}), kAborted, "sequence 1 is too old");
  EXPECT_TRUE(result_.outcome_unknown());
  EXPECT_EQ(Row(), -2);
}

TEST_F(ShardTest, RemembersAClientsLast64Sequences) {
  for (uint64_t sequence = 1; sequence <= 65; ++sequence) ASSERT_OK(Send({.sequence = sequence}));
  ASSERT_OK(Send({.sequence = 2}));
  EXPECT_ERROR(Send({.sequence = 1}), kAborted, "too old");
  EXPECT_EQ(Row(), -65);
}

TEST_F(ShardTest, RefusesASequenceThatIsUsedForAnotherWrite) {
  ASSERT_OK(Send({}));
  EXPECT_ERROR(Send({.fingerprint = 9}), kInvalidArgument, "another write");
  EXPECT_ERROR(Send({.part = 1, .parts = 2}), kInvalidArgument, "another write");
  EXPECT_EQ(Row(), -1);
}

TEST_F(ShardTest, TellsAnExpiredClientThatTheOutcomeOfItsRetryIsUnknown) {
  constexpr uint64_t kTwoHours = 7'200'000;
  ASSERT_OK(Send({.sequence = 5}));
  ExpireAfter(absl::Minutes(30));
  ASSERT_OK(Send({.sequence = 5, .age_ms = kTwoHours / 4}));
  ExpireAfter(absl::Minutes(90));
  Reopen();
  EXPECT_ERROR(Send({.sequence = 5, .age_ms = kTwoHours}), kAborted, "may have expired");
  EXPECT_TRUE(result_.outcome_unknown());
  EXPECT_ERROR(Send({.sequence = 5, .age_ms = std::nullopt}), kAborted, "may have expired");
  EXPECT_EQ(Row(), -1);

  // Its new record does not make the old write look new.
  ASSERT_OK(Send({.sequence = 6}));
  EXPECT_ERROR(Send({.sequence = 5, .age_ms = kTwoHours}), kAborted, "may have expired");
  EXPECT_EQ(Row(), -2);
}

TEST_F(ShardTest, AdmitsAnUnknownClientWhoseWriteCannotBeARepeat) {
  ASSERT_OK(Send({.client = 1, .sequence = 5, .age_ms = std::nullopt}));  // None has expired.
  ExpireAfter(absl::Hours(2));
  ASSERT_OK(Send({.client = 2, .sequence = 5, .age_ms = 0}));
  ASSERT_OK(Send({.client = 3, .sequence = 5, .age_ms = 60'000}));
  ASSERT_OK(Send({.client = 4, .sequence = 1, .age_ms = std::nullopt}));
  ASSERT_OK(Send({.client = 4, .sequence = 2, .age_ms = std::nullopt}));
  EXPECT_EQ(Row(), -5);
}

TEST_F(ShardTest, ForgetsTheLongestIdleOfTooManyClients) {
  for (uint64_t client = 1; client <= 9; ++client) {
    EXPECT_FALSE(shard_->ledger().IsCrowded());
    now_ += absl::Seconds(1);
    ASSERT_OK(Send({.client = client}));
  }
  Reopen();
  EXPECT_TRUE(shard_->ledger().IsCrowded());
  ExpireAfter(absl::Seconds(1));
  EXPECT_FALSE(shard_->ledger().IsCrowded());
  EXPECT_ERROR(Send({.client = 3, .age_ms = 7000}), kAborted, "may have expired");
  EXPECT_OK(Send({.client = 4, .age_ms = 6000}));
  EXPECT_EQ(Row(), -9);
}

TEST_F(ShardTest, ReportsTheSameRejectedRowsToARepeat) {
  constexpr float kHuge = std::numeric_limits<float>::max();
  ASSERT_OK(Send({.values = {kHuge}}));
  for (int attempt = 0; attempt < 2; ++attempt) {
    ASSERT_OK(Send({.sequence = 2, .ids = {1, 2}, .values = {kHuge, 1}}));
    ASSERT_EQ(result_.rejections().count(), 1);
    EXPECT_EQ(result_.rejections().rows(0).id(), 1);
    Reopen();
  }
  EXPECT_THAT((Floats{Row(1), Row(2)}), ElementsAre(-kHuge, -1));
}

TEST_F(ShardTest, KeepsTheHighestStep) {
  ASSERT_OK(Send({.step = 9}));
  Reopen();
  ASSERT_OK(Send({.client = 2, .step = 3}));
  EXPECT_THAT(result_.steps(), ElementsAre(9));
}

TEST_F(ShardTest, ChecksAPartForItselfAndRecordsNothingOfABadOne) {
  const auto edited = [&](void (*edit)(v1::WritePartsRequest&)) { return Send({.edit = edit}); };
  EXPECT_ERROR(Send({.ids = {1, 100'000}, .values = {1, 1}}), kOutOfRange, "'t'", "id 100000");
  EXPECT_ERROR(Send({.ids = {1, 1}, .values = {1, 1}}), kInvalidArgument, "twice");
  EXPECT_ERROR(Send({.ids = {1, kPaddingId}, .values = {1, 1}}), kInvalidArgument, "padding");
  EXPECT_ERROR(Send({.ids = {1, 2}, .values = {1, NAN}}), kInvalidArgument, "'t'", "NaN");
  EXPECT_ERROR(Send({.ids = Ids(40'000), .values = Floats(40'000)}), kResourceExhausted, "large");
  EXPECT_ERROR(Send({.step = 0}), kInvalidArgument, "step");
  EXPECT_ERROR(Send({.client = 0}), kInvalidArgument, "needs a client");
  EXPECT_ERROR(Send({.lowest_unfinished = 2}), kInvalidArgument, "lowest unfinished");
  EXPECT_ERROR(Send({.part = 1}), kInvalidArgument, "part counts");
  EXPECT_ERROR(edited([](auto& r) { r.clear_kind(); }), kInvalidArgument, "kind of write");
  EXPECT_ERROR(edited([](auto& r) { r.mutable_tables(0)->set_lr(NAN); }), kInvalidArgument, "lr");
  EXPECT_ERROR(edited([](auto& r) { r.mutable_tables(0)->mutable_table()->set_id(1); }), kNotFound,
               "dropped or reset");
  EXPECT_ERROR(edited([](auto& r) { r.mutable_tables(0)->mutable_table()->set_dim(2); }),
               kInvalidArgument, "wrong shape");
  EXPECT_ERROR(edited([](auto& r) { r.mutable_parts(0)->add_segments(); }), kInvalidArgument,
               "two segments");
  EXPECT_ERROR(edited([](auto& r) { r.add_tables()->mutable_table()->set_generation(2); }),
               kNotFound, "has been dropped");
  EXPECT_FALSE(result_.outcome_unknown());
  EXPECT_EQ(Row(), 0);
  ASSERT_OK(Send({}));
  EXPECT_EQ(Row(), -1);
}

TEST_F(ShardTest, RefusesAnIdOfAnotherShard) {
  options_.count = 2;
  Reopen();
  int64_t id = 0;
  while (ShardOf(id, 2) == 0) ++id;
  float out = 0;
  EXPECT_ERROR(Send({.ids = {id}}), kInvalidArgument, "does not belong to shard 0");
  EXPECT_ERROR(LookupRows(*shard_, table_, {&id, 1}, &out), kInvalidArgument, "does not belong");
}

TEST_F(ShardTest, TakesEachCatalogChangeOnceAndInOrder) {
  v1::CatalogChange drop;
  drop.add_dropped(1);
  drop.set_version(3);
  EXPECT_ERROR(shard_->ChangeCatalog(drop), kDataLoss, "older copy");
  drop.set_version(2);
  ASSERT_OK(shard_->ChangeCatalog(drop));
  Reopen();
  ASSERT_OK(shard_->ChangeCatalog(drop));
  EXPECT_ERROR(Send({}), kNotFound, "'t'", "dropped");
}

TEST_F(ShardTest, WithSyncKeepsAnAcknowledgedPushAndItsRecordThroughALossOfPower) {
  options_.sync = true;
  Reopen();
  ASSERT_OK(Send({}));
  fs_->CutPower();
  shard_ = nullptr;
  std::mt19937 random(1);
  fs_->LoseUnsynced(random, 1);
  Reopen();
  EXPECT_EQ(Row(), -1);
  ASSERT_OK(Send({.age_ms = 5}));
  EXPECT_EQ(Row(), -1);
}

TEST_F(ShardTest, SaysThatAPushIsUnknownIfItsSyncFailsAndAppliesItOnceAfterARestart) {
  options_.sync = true;
  Reopen();
  ASSERT_OK(Send({}));
  fs_->FailAfter(1, /*persistently=*/false);
  EXPECT_FALSE(Send({.sequence = 2}).ok());
  EXPECT_TRUE(result_.outcome_unknown());
  EXPECT_FALSE(Send({.sequence = 2, .age_ms = 5}).ok());
  fs_->Heal();
  Reopen();
  ASSERT_OK(Send({.sequence = 2, .age_ms = 50}));
  EXPECT_EQ(Row(), -2);
}

TEST_F(ShardTest, TakesWritesWhileASnapshotsRecordIsSynced) {
  v1::CatalogChange change;
  change.set_version(2);
  change.mutable_added_snapshot()->mutable_info()->set_id(5);
  int syncs = 0;
  fs_->OnSync([&](const std::string&) {
    ++syncs;
    // This would hang if the sync held up writers.
    std::thread([&] { EXPECT_OK(Send({})); }).join();
  });
  ASSERT_OK(shard_->ChangeCatalog(change));
  fs_->OnSync({});
  EXPECT_EQ(syncs, 1);
  Reopen();
  EXPECT_TRUE(shard_->catalog().HasSnapshot(5));
}

}  // namespace
}  // namespace rowbank::server
