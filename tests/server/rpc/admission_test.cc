// What keeps a server within its memory and its threads.
#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "core/thread_pool.h"
#include "server/config/memory_plan.h"
#include "server/rpc/budget.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

using testing::ElementsAre;

TEST(Budget, ServesWaitersInOrderEvenIfALaterOneWouldFit) {
  Budget budget(10);
  Budget::Lease first = budget.Acquire(6);
  std::vector<int> served;
  Budget::Lease large;
  budget.Acquire(8, [&](Budget::Lease lease) {
    large = std::move(lease);
    served.push_back(8);
  });
  budget.Acquire(1, [&](Budget::Lease) { served.push_back(1); });
  first.ShrinkTo(3);
  EXPECT_THAT(served, ElementsAre());
  first.ShrinkTo(2);
  EXPECT_THAT(served, ElementsAre(8));
  first = {};
  EXPECT_THAT(served, ElementsAre(8, 1));
}

TEST(Budget, GivesAllOfItselfToWhoeverAsksForMore) {
  Budget budget(10);
  Budget::Lease all = budget.Acquire(1000);
  bool served = false;
  budget.Acquire(1, [&](Budget::Lease) { served = true; });
  all.ShrinkTo(500);
  EXPECT_FALSE(served);
  all.ShrinkTo(9);
  EXPECT_TRUE(served);
}

TEST(Budget, NeverLendsMoreThanItHasToManyThreads) {
  Budget budget(10);
  std::atomic<size_t> lent = 0;
  std::vector<std::jthread> threads;
  for (size_t bytes = 1; bytes <= 8; ++bytes) {
    threads.emplace_back([&, bytes] {
      for (int i = 0; i < 100; ++i) {
        const Budget::Lease lease = budget.Acquire(bytes);
        EXPECT_LE(lent += bytes, 10);
        std::this_thread::yield();
        lent -= bytes;
      }
    });
  }
}

TEST(PlanMemory, KeepsItsSharesWithinTheBudgetAndGivesMostOfALargeOneToRows) {
  for (const int shards : {1, 3, 16}) {
    for (uint64_t memory = kMinMemory; memory < uint64_t{1} << 42; memory += memory / 3) {
      ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, PlanMemory(memory, shards));
      const uint64_t rows = plan.cache_per_shard * shards;
      EXPECT_LT(rows + plan.block_cache + plan.shard_calls + plan.plain_requests + plan.plain_work +
                    plan.stalled_calls + plan.spare_buffers + plan.search_calls,
                memory);
      EXPECT_GT(rows, memory < 1 << 30 ? memory / 4 : memory * 65 / 100);
      EXPECT_GE(plan.plain_requests, plan.max_plain_call);
    }
  }
}

TEST(PlanMemory, NamesABudgetThatWouldDo) {
  EXPECT_ERROR(PlanMemory(kMinMemory - 1, 1), kInvalidArgument, "--memory", "at least 128 MiB");
  EXPECT_ERROR(PlanMemory(kMinMemory, 64), kInvalidArgument, "64 shards", "at least 288 MiB");
  EXPECT_OK(PlanMemory(uint64_t{288} << 20, 64));
}

TEST(ThreadPool, RunsTasksInOrderAndAllOfThemBeforeItGoes) {
  std::vector<int> order;
  {
    ThreadPool pool(1);
    for (int i = 0; i < 500; ++i) pool.Schedule([&order, i] { order.push_back(i); });
  }
  EXPECT_EQ(order.size(), 500);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(ThreadPool, StartsAThreadForATaskThatAnotherAwaits) {
  absl::Notification second_ran;
  ThreadPool pool(2);
  pool.Schedule([&] { EXPECT_TRUE(second_ran.WaitForNotificationWithTimeout(absl::Seconds(30))); });
  pool.Schedule([&] { second_ran.Notify(); });
  second_ran.WaitForNotification();
}

TEST(ThreadPool, VisitsEachIndexOnceEvenWhileItIsBusy) {
  absl::Notification release;
  ThreadPool pool(2);
  for (int busy = 0; busy <= 2; ++busy) {
    for (const size_t count : {0, 1, 100}) {
      std::vector<int> visits(count);
      pool.ParallelFor(count, [&](size_t i) { ++visits[i]; });
      EXPECT_EQ(visits, std::vector<int>(count, 1));
    }
    pool.Schedule([&] { release.WaitForNotification(); });
  }
  release.Notify();
}

}  // namespace
}  // namespace rowbank::server
