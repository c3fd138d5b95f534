#include "core/hint_queue.h"

#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"

namespace rowbank {
namespace {

TEST(HintQueue, DropsTheOldestWhenItFallsBehind) {
  absl::Notification started;
  absl::Notification resume;
  absl::Notification done;
  std::vector<int> ran;
  HintQueue queue(1, 3 * (1000 + HintQueue::kTaskOverhead));
  queue.Add(1 << 30, [&](const auto&) {
    started.Notify();
    resume.WaitForNotification();
  });
  started.WaitForNotification();
  for (int i = 0; i < 100; ++i) {
    queue.Add(1000, [&, i](const auto&) {
      ran.push_back(i);
      if (i == 99) done.Notify();
    });
  }
  resume.Notify();
  done.WaitForNotification();
  EXPECT_THAT(ran, testing::ElementsAre(97, 98, 99));
}

TEST(HintQueue, StopsItsTasksWhenItIsDestroyed) {
  absl::Notification started;
  HintQueue queue(1, 1 << 20);
  queue.Add(0, [&](const std::atomic<bool>& stop) {
    started.Notify();
    while (!stop) absl::SleepFor(absl::Milliseconds(1));
  });
  queue.Add(0, [](const auto&) { ADD_FAILURE() << "it was still in line"; });
  started.WaitForNotification();
}

}  // namespace
}  // namespace rowbank
