// A shard whose log holds gradients, on a real store and with no socket.
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/catalog/stored.h"
#include "server/rows/gradient_record.h"
#include "server/shard/read.h"
#include "server/shard/write.h"
#include "storage/store_state.h"
#include "tests/support/fault_fs.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"
#include "tests/support/temp_dir.h"

namespace rowbank::server {
namespace {

// A shard with one table. Without `logs_gradients` it logs rows, as release 0.1.0 did.
class LoggingShard {
 public:
  static constexpr int kRows = 400;

  LoggingShard(const TableSpec& spec, bool logs_gradients) {
    if (logs_gradients) options_.redo_update = RedoGradients;
    EXPECT_OK(storage::Store::Create(environment_, options_));
    EXPECT_OK(Reopen());
    v1::CatalogChange change;
    change.set_version(1);
    v1::CatalogEntry& entry = *change.add_added();
    entry.set_id(77);
    entry.set_generation(1);
    *entry.mutable_spec() = wire::ToProto(spec);
    EXPECT_OK(shard_->ChangeCatalog(change));
    table_.set_id(77);
    table_.set_generation(1);
    table_.set_dim(spec.dim);
  }

  // As after a crash.
  absl::Status Reopen(size_t cache_bytes = 4 << 20) {
    shard_ = nullptr;
    options_.cache_bytes = cache_bytes;
    RB_ASSIGN_OR_RETURN(auto store, storage::Store::Open(environment_, options_));
    const auto clock = [] { return absl::FromUnixSeconds(1'700'000'000); };
    RB_ASSIGN_OR_RETURN(shard_, Shard::Open(std::move(store),
                                            {.sync = true, .clock = clock, .steady_clock = clock}));
    return absl::OkStatus();
  }

  v1::WritePartsRequest Request(size_t rows) {
    v1::WritePartsRequest request;
    request.set_kind(v1::WRITE_KIND_PUSH);
    request.mutable_stamp()->set_client(1);
    request.mutable_stamp()->set_sequence(++steps_);
    request.mutable_stamp()->set_lowest_unfinished(steps_);
    request.mutable_stamp()->set_age_ms(0);
    request.mutable_stamp()->add_part_counts(1);
    *request.add_tables()->mutable_table() = table_;
    request.mutable_tables(0)->set_step(steps_);
    if (steps_ % 3 == 0) request.mutable_tables(0)->set_lr(0.03);
    request.add_parts()->add_segments()->set_count(rows);
    return request;
  }
  v1::PartResult Send(const v1::WritePartsRequest& request, const test::Ids& ids,
                      const test::Floats& values) {
    return WritePart(*shard_, request, request.parts(0), {ids, values});
  }
  v1::PartResult Push(const test::Ids& ids, const test::Floats& values) {
    return Send(Request(ids.size()), ids, values);
  }

  absl::Status Read(int64_t id) {
    test::Floats row(table_.dim());
    return LookupRows(*shard_, table_, {&id, 1}, row.data());
  }
  // With their headers and their state.
  std::map<int64_t, std::string> StoredRows() {
    std::map<int64_t, std::string> rows;
    for (const int64_t id : test::Range(0, kRows)) {
      const storage::Key key = RowKey(1, id);
      EXPECT_OK(store().Peek({&key, 1}, [&](size_t, std::optional<std::string_view> row) {
        if (row) rows[id] = *row;
      }));
    }
    return rows;
  }

  storage::Store& store() { return shard_->store(); }
  test::FaultFs& fs() { return *fs_; }

 private:
  test::TempDir directory_;
  std::shared_ptr<test::FaultFs> fs_ = std::make_shared<test::FaultFs>(directory_.path());
  storage::Environment environment_{directory_.path(), 1 << 20, fs_};
  storage::StoreOptions options_ = {directory_ / "shard", 5, 4 << 20, 64 << 20};
  std::unique_ptr<Shard> shard_;
  v1::TableRef table_;
  int64_t steps_ = 0;
};

std::vector<TableSpec> SpecsOfEveryKind() {
  const Optimizer optimizers[] = {Sgd{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                                  Adagrad{.lr = 0.1, .lr_decay = 0.01},
                                  RowwiseAdagrad{},
                                  Adam{},
                                  RowwiseAdam{},
                                  Ftrl{}};
  std::vector<TableSpec> specs;
  for (const Optimizer& optimizer : optimizers) {
    for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16}) {
      TableSpec& spec =
          specs.emplace_back(TableSpec{.name = "t", .dim = 37, .optimizer = optimizer});
      spec.dtype = dtype;
      spec.seed = specs.size();
      if (specs.size() % 4 == 1) spec.admit_after = 2;
      if (specs.size() % 5 == 1) spec.expire_after_steps = 2;
    }
  }
  return specs;
}

TEST(GradientLog, ReplaysToTheBitsOfALogOfRowsWhateverTheCache) {
  std::mt19937_64 random(1);
  for (const TableSpec& spec : SpecsOfEveryKind()) {
    SCOPED_TRACE(wire::ToProto(spec).ShortDebugString());
    LoggingShard of_rows(spec, false);
    LoggingShard of_gradients(spec, true);
    for (int step = 0; step < 12; ++step) {
      test::Ids ids = test::Range(0, LoggingShard::kRows);
      std::ranges::shuffle(ids, random);
      ids.resize(200);
      test::Floats values(ids.size() * spec.dim);
      for (float& value : values) value = std::normal_distribution<float>()(random);
      values[random() % values.size()] = 3e38F;  // Its row is usually rejected.
      const v1::PartResult expected = of_rows.Push(ids, values);
      ASSERT_EQ(expected.code(), 0) << expected.message();
      ASSERT_EQ(of_gradients.Push(ids, values).SerializeAsString(), expected.SerializeAsString());
      if (step == 4) {
        ASSERT_OK(of_gradients.store().checkpointer().Checkpoint());
      }
    }
    const auto expected = of_rows.StoredRows();
    EXPECT_TRUE(of_gradients.StoredRows() == expected);
    for (const size_t cache_bytes : {4 << 20, 128 << 10}) {
      ASSERT_OK(of_gradients.Reopen(cache_bytes));
      EXPECT_TRUE(of_gradients.StoredRows() == expected) << cache_bytes;
    }
  }
}

class GradientLogOfAdagrad : public testing::Test {
 protected:
  static constexpr int kDim = 64;

  void SetUp() override { ASSERT_EQ(shard_.Push(ids_, ones_).code(), 0); }
  uint64_t BytesOfAPush() {
    const uint64_t before = shard_.store().status().logged_bytes;
    EXPECT_EQ(shard_.Push(ids_, ones_).code(), 0);
    return shard_.store().status().logged_bytes - before;
  }

  LoggingShard shard_{{.name = "t", .dim = kDim, .optimizer = Adagrad{}, .seed = 1}, true};
  const test::Ids ids_ = test::Range(0, LoggingShard::kRows);
  const test::Floats ones_ = test::Floats(ids_.size() * kDim, 1);
};

TEST_F(GradientLogOfAdagrad, HoldsLittleButIdsAndGradientsUnlessTheShardEvicts) {
  EXPECT_LT(BytesOfAPush(), ids_.size() * (8 + 4 * kDim) + 400);
  ASSERT_OK(shard_.store().checkpointer().Checkpoint());
  ASSERT_OK(shard_.Reopen(128 << 10));
  EXPECT_GT(BytesOfAPush(), ids_.size() * 8 * kDim);
}

TEST_F(GradientLogOfAdagrad, IsRefusedByACopyWhoseRowsOrArithmeticDiffer) {
  const storage::LogCursor before = shard_.store().committed();
  LoggingShard same({.name = "t", .dim = kDim, .optimizer = Adagrad{}, .seed = 1}, true);
  LoggingShard other({.name = "t", .dim = kDim, .optimizer = Adagrad{}, .seed = 2}, true);
  for (LoggingShard* const copy : {&same, &other}) ASSERT_EQ(copy->Push(ids_, ones_).code(), 0);
  BytesOfAPush();
  Buffer record;
  ASSERT_OK(shard_.store().checkpointer().ReadLogAfter(
      before.position, before.epoch, before.position + 1, [&](const Buffer& read) {
        record = read;
        return absl::OkStatus();
      }));
  const auto derive_on = [&](LoggingShard& copy) {
    storage::Batch batch = storage::Batch::FromRecord(record).value();
    return copy.store().Derive(batch);
  };
  EXPECT_OK(derive_on(same));
  EXPECT_ERROR(derive_on(other), kDataLoss, "step 2", "other rows");

  ++record.data()[storage::Batch::kRecordHeaderBytes + sizeof(storage::Batch::Entry)];
  EXPECT_ERROR(derive_on(same), kFailedPrecondition, "record of gradients", "newer");
}

TEST_F(GradientLogOfAdagrad, ReplaysPastADamagedBlockAndLosesOnlyItsRows) {
  ASSERT_OK(shard_.store().checkpointer().Checkpoint());
  for (int i = 0; i < 2; ++i) BytesOfAPush();
  const auto expected = shard_.StoredRows();
  const std::string path =
      shard_.store().directory() + "/db" + shard_.store().state().database->Files().back().name;
  std::fstream(path).seekp(100'000) << "damage";
  ASSERT_OK(shard_.Reopen());
  int lost = 0;
  for (const auto& [id, row] : shard_.StoredRows()) {
    const absl::Status read = shard_.Read(id);
    lost += read.ok() ? 0 : 1;
    EXPECT_TRUE(read.ok() ? row == expected.at(id) : absl::IsDataLoss(read)) << id << read;
  }
  EXPECT_THAT(lost, testing::AllOf(testing::Gt(0), testing::Lt(LoggingShard::kRows / 4)));
}

#ifdef __x86_64__
TEST(GradientLog, GivesTheSameBitsOnAThreadThatFlushesToZero) {
  const TableSpec spec = test::CountingSpec("t", 8);
  const test::Ids ids = test::Range(0, 100);
  const test::Floats tiny(ids.size() * spec.dim, 1e-40F);
  LoggingShard usual(spec, true);
  LoggingShard flushing(spec, true);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(usual.Push(ids, tiny).code(), 0);
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | 0x8040);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(flushing.Push(ids, tiny).code(), 0);
  EXPECT_OK(flushing.Reopen());
  EXPECT_EQ(_mm_getcsr() & 0x8040, 0x8040);
  _mm_setcsr(mode);
  EXPECT_TRUE(flushing.StoredRows() == usual.StoredRows());
}
#endif

TEST_F(GradientLogOfAdagrad, AnswersAStepBeforeTheDiskAndTakesNothingAfterItIsLost) {
  v1::WritePartsRequest step = shard_.Request(ids_.size());
  step.set_sync_later(true);
  const v1::PartResult answer = shard_.Send(step, ids_, ones_);
  ASSERT_TRUE(answer.has_unsynced());
  EXPECT_NE(shard_.store().at_risk_since(), absl::InfiniteFuture());
  v1::WritePartsRequest next = shard_.Request(ids_.size());
  *next.mutable_parts(0)->add_unsynced() = answer.unsynced();

  std::mt19937 random(1);
  shard_.fs().CutPower();
  shard_.Reopen().IgnoreError();
  shard_.fs().LoseUnsynced(random, 1);
  ASSERT_OK(shard_.Reopen());
  const auto before = shard_.StoredRows();
  EXPECT_TRUE(shard_.Send(next, ids_, ones_).lost_writes());
  EXPECT_TRUE(shard_.StoredRows() == before);
}

}  // namespace
}  // namespace rowbank::server
