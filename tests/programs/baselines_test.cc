#include <cmath>
#include <numeric>

#include "bench/child.h"
#include "bench/echo.h"
#include "bench/plain_rocksdb.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::bench {
namespace {

TEST(Echo, MovesTheDistinctIdsTwiceAndARowForEachBothWays) {
  for (const bool zero_copy : {false, true}) {
    for (const int dim : {1, 64}) {
      std::vector<std::string> command = {COMPARE_PROGRAM, "--serve-echo", "--dim",
                                          std::to_string(dim)};
      if (zero_copy) command.emplace_back("--zero-copy");
      ASSERT_OK_AND_ASSIGN(const auto server, Child::Start(command));
      const auto echo = EchoTarget::Connect(server->address(), {dim, zero_copy});
      // More than fits in flight at once, with 64 columns; with one, the largest messages.
      const cli::Batch batch = {.distinct = 1 << 18};
      ASSERT_OK(echo->Lookup(batch, {}));
      ASSERT_OK(echo->Push(batch, {}));
      EXPECT_EQ(echo->bytes_moved(), batch.distinct * 2 * (8 + 4 * dim));
      ASSERT_OK_AND_ASSIGN(const Usage usage, server->Stop());
      EXPECT_GT(usage.cpu_seconds, 0);
    }
  }
}

TEST(Echo, AReplyOfAnotherSizeIsAnError) {
  ASSERT_OK_AND_ASSIGN(const auto server,
                       Child::Start({COMPARE_PROGRAM, "--serve-echo", "--dim=3"}));
  EXPECT_ERROR(EchoTarget::Connect(server->address(), {.dim = 4})->Lookup({.distinct = 9}, {}),
               kInternal, "wrong size");
}

// Pushes twice to ids {300, 2, 300}, and returns how far each of their rows has moved.
void TrainPlainRocksDb(bool rowwise, std::vector<float>& moved) {
  const test::TempDir folder;
  ASSERT_OK_AND_ASSIGN(const auto db, MakePlainRocksDb({folder / "db", 1000, 2, rowwise}));
  const std::vector<int64_t> ids = {300, 2, 300};
  const std::vector<float> gradients = {1, 4, -1, 1, 2, 0};
  std::vector<float> before(6);
  moved.resize(6);
  ASSERT_OK(db->Lookup({ids}, before));
  ASSERT_OK(db->Push({ids}, gradients));
  ASSERT_OK(db->Push({ids}, gradients));
  ASSERT_OK(db->Lookup({ids}, moved));
  for (int i = 0; i < 6; ++i) moved[i] -= before[i];
}

TEST(PlainRocksDb, SumsDuplicatesAndKeepsAdagradsState) {
  // The same gradient twice moves a row by lr * (1 + 1 / sqrt(2)) times its normalized value.
  const double k = -0.01 * (1 + std::sqrt(0.5));
  std::vector<float> moved;
  TrainPlainRocksDb(/*rowwise=*/false, moved);
  EXPECT_THAT(moved, testing::Pointwise(testing::FloatNear(1e-6), {k, k, -k, k, k, k}));

  const double r = k / std::sqrt((3 * 3 + 4 * 4) / 2.0);
  TrainPlainRocksDb(/*rowwise=*/true, moved);
  EXPECT_THAT(moved,
              testing::Pointwise(testing::FloatNear(1e-6), {3 * r, 4 * r, -k, k, 3 * r, 4 * r}));
}

TEST(PlainRocksDb, ServesBatchesThatGrow) {
  const test::TempDir folder;
  ASSERT_OK_AND_ASSIGN(const auto db, MakePlainRocksDb({folder / "db", 1000, 1, false}));
  std::vector<int64_t> ids(1000);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<float> before(1000);
  std::vector<float> after(1000);
  ASSERT_OK(db->Lookup({std::span(ids).first(100)}, before));
  ASSERT_OK(db->Lookup({ids}, before));
  ASSERT_OK(db->Push({ids}, std::vector<float>(1000, 1)));
  ASSERT_OK(db->Lookup({ids}, after));
  EXPECT_THAT(after, testing::Pointwise(testing::Lt(), before));
}

}  // namespace
}  // namespace rowbank::bench
