#include "tests/system/crash_clients.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "rowbank/v1/rowbank.pb.h"
#include "tests/support/band.h"
#include "tests/support/full_disks.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"

namespace rowbank::test {
namespace {

constexpr const char* kNames[] = {"float32", "float16", "bfloat16", "sparse"};
constexpr int kSideRows = 24;

// Each number in the trainer's own column, and zeros beside it.
Floats Widen(const Floats& numbers, int dim, int column) {
  Floats rows(numbers.size() * dim);
  for (size_t i = 0; i < numbers.size(); ++i) rows[i * dim + column] = numbers[i];
  return rows;
}

// Each restore leaves one to undo it, and a long run would reach the limit.
void DeleteOldSnapshots(const Bank& bank) {
  constexpr size_t kKept = 6;
  const auto snapshots = bank.ListSnapshots().value_or(std::vector<SnapshotInfo>());
  for (size_t i = 0; i + kKept < snapshots.size(); ++i) {
    bank.DeleteSnapshot(snapshots[i].name).IgnoreError();
  }
}

}  // namespace

CrashClients::CrashClients(const Cluster& cluster, uint64_t seed) : cluster_(cluster) {
  const Bank bank = cluster.Connect();
  EXPECT_OK(bank.CreateTable(CountingSpec(kNames[0], 128)));
  for (const Dtype dtype : {Dtype::kFloat16, Dtype::kBfloat16}) {
    TableSpec spec = CountingSpec(kNames[dtype == Dtype::kFloat16 ? 1 : 2], kTrainers);
    spec.dtype = dtype;
    EXPECT_OK(bank.CreateTable(spec));
  }
  EXPECT_OK(CreateBand(bank, CountingSpec(kNames[3], 2 * kTrainers), kRows, kTrainers));

  for (int i = 0; i + 1 < kTrainers; ++i) relays_.emplace_back(cluster.address(i % cluster.size()));
  for (int i = 0; i < kTrainers; ++i) {
    threads_.emplace_back(&CrashClients::Train, this, i, seed * kTrainers + i);
  }
  threads_.emplace_back(&CrashClients::Administer, this);
}

bool CrashClients::AwaitProgress() const {
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  std::vector<std::pair<const std::atomic<int64_t>*, int64_t>> counts = {{&chores_, chores_}};
  for (const Trainer& trainer : trainers_) {
    counts.emplace_back(&trainer.acknowledged, trainer.acknowledged);
  }
  for (const auto& [count, before] : counts) {
    for (; *count == before; absl::SleepFor(absl::Milliseconds(2))) {
      if (!Going() || absl::Now() > deadline) return false;
    }
  }
  return true;
}

void CrashClients::Finish() {
  stop_ = true;
  threads_.clear();
}

void CrashClients::CheckEverything() const {
  const std::vector<Table> tables = OpenAll(cluster_.Connect());
  for (size_t t = 0; t < tables.size(); ++t) {
    for (int i = 0; i < kTrainers; ++i) {
      CheckColumn(tables[t], i, Range(0, kRows), trainers_[i].expected[t]);
    }
    if (tables[t].spec().pattern) continue;
    EXPECT_EQ(tables[t].Describe()->rows_stored, ScanAll(tables[t]).size());
  }
}

std::string CrashClients::Summary() const {
  int64_t pushes = 0;
  for (const Trainer& trainer : trainers_) pushes += trainer.acknowledged;
  return absl::StrFormat(
      "pushes: %d\nsnapshots compared: %d\nsnapshots with an unfinished write: %d\n"
      "restores cut short: %d\n",
      pushes, snapshots_checked_, snapshots_unfinished_, restores_cut_short_);
}

std::vector<Table> CrashClients::OpenAll(const Bank& bank, const std::string& prefix) {
  std::vector<Table> tables;
  for (const char* name : kNames) {
    const absl::StatusOr<Table> table = bank.OpenTable(prefix + name);
    EXPECT_OK(table);
    if (!table.ok()) return {};
    tables.push_back(*table);
  }
  return tables;
}

void CrashClients::Push::ApplyTo(Columns& columns) const {
  for (int t = 0; t < kTables; ++t) {
    for (size_t i = 0; i < ids[t].size(); ++i) columns[t][ids[t][i]] -= gradients[t][i];
  }
}

CrashClients::Push CrashClients::NextPush(const Columns& columns, std::mt19937_64& random) {
  Push push = {.ids = {Ids{0}}, .gradients = {Floats{-1}}};
  // The larger ones travel in shared memory.
  const int first_rows = random() % 8 == 0 ? 400 : 24;
  for (int t = 0; t < kTables; ++t) {
    for (int i = 0; i < (t == 0 ? first_rows : 6); ++i) {
      const auto id = static_cast<int64_t>(1 + random() % (1 + random() % (kRows - 1)));
      push.ids[t].push_back(id);
      // Towards zero, since bfloat16 counts exactly only to 256.
      push.gradients[t].push_back(std::copysign(1 + random() % 9, columns[t][id]));
    }
  }
  return push;
}

void CrashClients::CheckColumn(const Table& table, int trainer, const Ids& ids,
                               const std::array<float, kRows>& expected) {
  Floats rows(ids.size() * table.dim());
  // A lookup waits for the steps before it, which may wait for room.
  ASSERT_OK(OnceThereIsRoom([&] { return table.Lookup(ids, rows); }));
  for (size_t i = 0; i < ids.size(); ++i) {
    ASSERT_EQ(rows[i * table.dim() + trainer], expected[ids[i]])
        << "an update was lost or doubled: table " << table.spec().name << ", row " << ids[i]
        << ", trainer " << trainer;
  }
}

void CrashClients::Train(int index, uint64_t seed) {
  std::mt19937_64 random(seed);
  Trainer& trainer = trainers_[index];
  const bool plain = index == kTrainers - 1;
  ASSERT_OK_AND_ASSIGN(const Bank bank,
                       Bank::Connect(plain ? cluster_.address() : relays_[index].address()));
  const std::vector<Table> tables = OpenAll(bank);
  Push coming = NextPush(trainer.expected, random);
  for (; Going(); absl::SleepFor(absl::Milliseconds(random() % 8))) {
    const Push push = coming;
    Columns after = trainer.expected;
    push.ApplyTo(after);
    coming = NextPush(after, random);
    if (index == kPipelined) {
      ASSERT_OK(bank.LookAhead({{{tables[0], coming.ids[0]}, {tables[1], coming.ids[1]}}}));
    }
    // What it is about to change, and so in time every row.
    const size_t checked = random() % kTables;
    for (const size_t t : {size_t{0}, checked}) {
      ASSERT_NO_FATAL_FAILURE(CheckColumn(tables[t], index, push.ids[t], trainer.expected[t]));
    }
    {
      const std::lock_guard lock(trainer.mutex);
      trainer.later.push_back(push);
    }
    if (plain) {
      ASSERT_NO_FATAL_FAILURE(PushPlainly(push, tables, trainer.acknowledged + 1));
    } else {
      std::array<Floats, kTables> rows;
      std::vector<TablePush> pushes;
      for (int t = 0; t < kTables; ++t) {
        rows[t] = Widen(push.gradients[t], tables[t].dim(), index);
        pushes.push_back({tables[t], {push.ids[t], rows[t]}});
      }
      ASSERT_OK(WriteOnceThereIsRoom(
          bank, [&] { return index <= kStepping ? bank.Step(pushes) : bank.Push(pushes); }));
    }
    trainer.expected = after;
    ++trainer.acknowledged;
    if (index <= kStepping && random() % 6 != 0) continue;
    ASSERT_OK(OnceThereIsRoom([&] { return bank.Flush().status(); }));
    trainer.on_disk = trainer.acknowledged.load();
  }
  ASSERT_OK(OnceThereIsRoom([&] { return bank.Flush().status(); }));
}

void CrashClients::PushPlainly(const Push& push, const std::vector<Table>& tables,
                               int64_t sequence) const {
  v1::PushRequest request;
  request.mutable_write_id()->set_client("plain");
  request.mutable_write_id()->set_sequence(sequence);
  request.mutable_write_id()->set_lowest_unfinished(sequence);
  for (int t = 0; t < kTables; ++t) {
    v1::IndexedSlices& slices = *request.add_tables();
    const Floats rows = Widen(push.gradients[t], tables[t].dim(), kTrainers - 1);
    slices.set_table(kNames[t]);
    slices.mutable_indices()->Add(push.ids[t].begin(), push.ids[t].end());
    slices.mutable_values()->Add(rows.begin(), rows.end());
  }
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  for (int answers = 0, server = 0; answers < 2; server = (server + 1) % cluster_.size()) {
    const absl::Status status =
        PlainClient(cluster_.address(server)).Call<v1::WriteResponse>("Push", request).status();
    const bool may_retry = absl::IsUnavailable(status) || absl::IsCancelled(status) ||
                           absl::IsResourceExhausted(status);
    ASSERT_TRUE(status.ok() || (may_retry && absl::Now() < deadline)) << status;
    answers += status.ok() ? 1 : 0;
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void CrashClients::Administer() {
  const Bank bank = cluster_.Connect();
  for (float side = 1; Going(); side += 2) {
    ASSERT_NO_FATAL_FAILURE(ResetSide(bank, side));
    ASSERT_NO_FATAL_FAILURE(SnapshotAndRestore(bank, side));
    // A repeat of a drop that has gone through finds no table.
    const absl::Status dropped = OnceThereIsRoom([&] { return bank.DropTable("side"); });
    ASSERT_TRUE(dropped.ok() || absl::IsNotFound(dropped)) << dropped;
    CheckSide(bank, std::nullopt);
    if (std::fmod(side, 4) == 1) {  // Otherwise the next snapshot replaces it.
      const absl::Status deleted = OnceThereIsRoom([&] { return bank.DeleteSnapshot("s"); });
      ASSERT_TRUE(deleted.ok() || absl::IsNotFound(deleted)) << deleted;
    }
    CreateSparse(bank);
    DeleteOldSnapshots(bank);
    ++chores_;
  }
}

// It is there whole, or not at all.
void CrashClients::CreateSparse(const Bank& bank) {
  TableSpec spec = CountingSpec("band", 2);
  spec.init = Constant{1};
  const absl::Status created = CreateBand(bank, spec, kSideRows, 2).status();
  const absl::StatusOr<Table> band = bank.OpenTable("band");
  ASSERT_EQ(band.ok(), created.ok()) << created;
  if (!band.ok()) return;
  EXPECT_THAT(Read(*band, Range(0, kSideRows)), testing::Each(1));
  bank.DropTable("band").IgnoreError();
}

void CrashClients::ResetSide(const Bank& bank, float value) {
  ASSERT_OK(OnceThereIsRoom(
      [&] { return bank.CreateTable(CountingSpec("side"), {.reset = true}).status(); }));
  ASSERT_OK_AND_ASSIGN(const Table side, bank.OpenTable("side"));
  ASSERT_OK(WriteOnceThereIsRoom(bank, [&] {
    return side.ScatterAdd({Range(0, kSideRows), Floats(kSideRows, value)});
  }));
  CheckSide(bank, value);
  ++chores_;
}

void CrashClients::CheckSide(const Bank& bank, std::optional<float> expected) const {
  const absl::StatusOr<Table> side = bank.OpenTable("side");
  if (!expected) {
    EXPECT_ERROR(side, kNotFound);
    return;
  }
  ASSERT_OK(side);
  ASSERT_THAT(Read(*side, Range(0, kSideRows)), testing::Each(*expected));
}

void CrashClients::SnapshotAndRestore(const Bank& bank, float side) {
  std::array<int64_t, kTrainers> acknowledged;
  for (int i = 0; i < kTrainers; ++i) acknowledged[i] = trainers_[i].on_disk;
  SnapshotInfo snapshot;
  ASSERT_OK(OnceThereIsRoom([&]() -> absl::Status {
    RB_ASSIGN_OR_RETURN(snapshot, bank.CreateSnapshot("s", {.replace = true}));
    return absl::OkStatus();
  }));
  ++chores_;
  ASSERT_NO_FATAL_FAILURE(ResetSide(bank, side + 1));

  const bool restored = Restore(bank, side + 1);
  ++chores_;
  if (!restored) return;
  CheckSide(bank, side);
  if (snapshot.unfinished_writes > 0) {
    ++snapshots_unfinished_;
  } else {
    CheckCopies(bank, acknowledged);
  }
  for (const std::string name : kNames) bank.DropTable("copy of " + name).IgnoreError();
}

// An attempt that is cut short must change nothing. The next kill waits for a chore to end, so
// one of the attempts gets through, unless the cause lasts, as a full disk does.
bool CrashClients::Restore(const Bank& bank, float side_before) {
  constexpr int kAttempts = 6;
  RestoreOptions options = {.tables = {{"side"}}};
  for (const std::string name : kNames) options.tables.push_back({name, "copy of " + name});
  for (int attempt = 0; attempt < kAttempts && !testing::Test::HasFailure(); ++attempt) {
    const absl::Status status = bank.RestoreSnapshot("s", options).status();
    if (status.ok()) return true;
    EXPECT_TRUE(absl::IsFailedPrecondition(status) || absl::IsNotFound(status) ||
                absl::IsResourceExhausted(status))
        << status;
    ++restores_cut_short_;
    CheckSide(bank, side_before);
  }
  return false;
}

// A snapshot must hold some number of each trainer's pushes, whole, in all of the tables.
void CrashClients::CheckCopies(const Bank& bank, const std::array<int64_t, kTrainers>& at_least) {
  const std::vector<Table> copies = OpenAll(bank, "copy of ");
  ASSERT_EQ(copies.size(), kTables);
  const Floats counts = Read(copies[0], {0});
  for (int i = 0; i < kTrainers; ++i) {
    Trainer& trainer = trainers_[i];
    ASSERT_GE(counts[i], at_least[i]) << "the snapshot lacks a push of trainer " << i;
    {
      const std::lock_guard lock(trainer.mutex);
      for (; trainer.in_snapshot[0][0] < counts[i]; trainer.later.pop_front()) {
        ASSERT_FALSE(trainer.later.empty()) << "the snapshot has too many pushes of trainer " << i;
        trainer.later.front().ApplyTo(trainer.in_snapshot);
      }
    }
    for (int t = 0; t < kTables; ++t) {
      CheckColumn(copies[t], i, Range(0, kRows), trainer.in_snapshot[t]);
    }
  }
  ++snapshots_checked_;
}

}  // namespace rowbank::test
