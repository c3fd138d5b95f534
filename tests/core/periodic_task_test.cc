#include "core/periodic_task.h"

#include <atomic>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"

namespace rowbank {
namespace {

TEST(PeriodicTask, RunsUntilItIsStopped) {
  std::atomic<int> runs = 0;
  absl::Notification third;
  PeriodicTask task;
  task.Start(absl::Milliseconds(1), [&] {
    if (++runs == 3) third.Notify();
  });
  third.WaitForNotification();
  task.Stop();
  const int at_stop = runs;
  absl::SleepFor(absl::Milliseconds(20));
  EXPECT_EQ(runs, at_stop);
}

TEST(PeriodicTask, TakesEachPauseFromTheRunBeforeIt) {
  std::atomic<int> runs = 0;
  absl::Notification second;
  PeriodicTask task;
  task.StartPaced(absl::ZeroDuration(), [&] {
    if (++runs != 2) return absl::ZeroDuration();
    second.Notify();
    return absl::Hours(1);
  });
  second.WaitForNotification();
  absl::SleepFor(absl::Milliseconds(20));
  task.Stop();
  EXPECT_EQ(runs, 2);
}

TEST(PeriodicTask, StopWaitsForARunAndTellsItToEnd) {
  absl::Notification begun;
  bool ended = false;
  PeriodicTask task;
  task.Start(absl::ZeroDuration(), [&] {
    begun.Notify();
    while (!task.stopping()) absl::SleepFor(absl::Milliseconds(1));
    ended = true;
  });
  begun.WaitForNotification();
  task.Stop();
  EXPECT_TRUE(ended);
}

}  // namespace
}  // namespace rowbank
