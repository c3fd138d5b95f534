#include "server/catalog/history.h"

#include "gtest/gtest.h"

namespace rowbank::server {
namespace {

// Returns the history after more writes, in a new term unless `epoch` is 0.
v1::History AfterWrites(v1::History history, uint64_t epoch, int writes) {
  if (epoch != 0) BeginTerm(history, epoch);
  history.set_position(history.position() + writes);
  history.set_last_write(history.position());
  return history;
}

v1::History AfterMarker(v1::History history, uint64_t epoch = 0) {
  if (epoch != 0) BeginTerm(history, epoch);
  history.set_position(history.position() + 1);
  return history;
}

v1::History TenWrites() { return AfterWrites(CompletedHistory({}, 0, 0), 1, 10); }

TEST(History, SupersedesItsAncestorsAndNoDescendant) {
  const v1::History old = TenWrites();
  for (const v1::History& later : {AfterWrites(old, 0, 1), AfterWrites(old, 2, 1)}) {
    EXPECT_TRUE(Supersedes(later, old, 0));
    EXPECT_FALSE(Supersedes(old, later, 0));
    EXPECT_FALSE(HasOtherRecords(later, old));
  }
}

TEST(History, GivesUpOnlyTheRecordThatWasUnderWayAtAFailover) {
  const v1::History base = TenWrites();
  const v1::History successor = AfterWrites(base, 2, 5);
  const v1::History unacknowledged = AfterWrites(base, 0, 1);
  EXPECT_TRUE(Supersedes(successor, unacknowledged, 0));
  EXPECT_TRUE(HasOtherRecords(successor, unacknowledged));
  for (const v1::History& acknowledged : {AfterMarker(unacknowledged), AfterWrites(base, 0, 2)}) {
    EXPECT_FALSE(Supersedes(successor, acknowledged, 0));
    EXPECT_FALSE(Supersedes(acknowledged, successor, 0));
    EXPECT_TRUE(Supersedes(successor, acknowledged, /*promoted_epoch=*/2));
    EXPECT_FALSE(Supersedes(acknowledged, successor, /*promoted_epoch=*/2));
  }
}

TEST(History, TellsApartForksWithTheSameEpochAndPosition) {
  const v1::History base = TenWrites();
  const v1::History one = AfterWrites(base, 2, 1);
  const v1::History other = AfterWrites(base, 2, 1);
  EXPECT_FALSE(Supersedes(one, other, 0));
  EXPECT_TRUE(Includes(one, PointAt(other, 10)));
  EXPECT_FALSE(Includes(one, PointAt(other, 11)));
  EXPECT_FALSE(Includes(base, PointAt(other, 11)));
}

TEST(History, WithOnlyMarkersOfItsOwnIsSuperseded) {
  const v1::History base = TenWrites();
  EXPECT_TRUE(Supersedes(AfterWrites(base, 0, 5), AfterMarker(AfterMarker(base, 2)), 0));
}

TEST(History, OfTheFirstReleaseIsComparedByEpochAndPosition) {
  const v1::History old = CompletedHistory({}, 50, 3);
  EXPECT_TRUE(Supersedes(AfterWrites(old, 4, 1), old, 0));
  EXPECT_TRUE(Supersedes(CompletedHistory({}, 40, 5), old, 0));
  EXPECT_FALSE(Supersedes(CompletedHistory({}, 40, 3), old, 0));
  EXPECT_FALSE(Supersedes(AfterWrites(CompletedHistory({}, 40, 3), 4, 20), old, 0));
}

TEST(History, StaysSmallAndStillSupersedesACopyFromLongAgo) {
  const v1::History old = TenWrites();
  v1::History history = old;
  for (uint64_t epoch = 2; epoch < 1000; ++epoch) history = AfterWrites(history, epoch, 1000);
  EXPECT_LT(history.ByteSizeLong(), 2000);
  EXPECT_TRUE(Supersedes(history, old, 0));
  EXPECT_FALSE(Supersedes(old, history, 0));
  EXPECT_TRUE(Includes(history, PointAt(old, 10)));
}

}  // namespace
}  // namespace rowbank::server
