#include "client/batch/plan.h"

#include <rapidcheck.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <set>
#include <vector>

#include "core/buffer.h"
#include "core/ids.h"
#include "tests/support/simd.h"
#include "tests/support/status.h"

namespace rowbank::client {
namespace {

using test::OnEveryTarget;
using test::RandomFloats;
using Ids = std::vector<int64_t>;

// Whether the plan of `ids` is the one that its header describes.
testing::AssertionResult PlansRightly(const TableSpec& spec, int shards, const Ids& ids) {
  const auto plan = Plan::Make(spec, shards, ids).value();
  std::vector<Ids> by_shard(shards);
  std::set<int64_t> seen;
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool padding = ids[i] == spec.padding_id;
    const bool first = !padding && seen.insert(ids[i]).second;
    if (first) by_shard[ShardOf(ids[i], shards)].push_back(ids[i]);
    const uint32_t slot = plan->slots()[i];
    const bool found = slot < plan->distinct().size() && plan->distinct()[slot] == ids[i];
    if (!(padding ? slot == Plan::kPadding : found) || plan->firsts()[i] != first) {
      return testing::AssertionFailure() << "position " << i;
    }
  }
  Ids distinct;
  std::vector<uint32_t> starts = {0};
  for (const Ids& part : by_shard) {
    distinct.insert(distinct.end(), part.begin(), part.end());
    starts.push_back(distinct.size());
  }
  return testing::AssertionResult(std::ranges::equal(plan->distinct(), distinct) &&
                                  std::ranges::equal(plan->shard_starts(), starts) &&
                                  plan->slots().size() == ids.size() && plan->IsFor(ids));
}

Ids RepeatingIds(size_t count, uint64_t distinct) {
  Ids ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = static_cast<int64_t>(Mix64(i) % distinct);
  return ids;
}

TEST(Plan, GroupsAnyIdsByShardInOrderOfAppearance) {
  const auto property = [] {
    const auto id = rc::gen::oneOf(rc::gen::inRange<int64_t>(-8, 8), rc::gen::arbitrary<int64_t>(),
                                   rc::gen::element<int64_t>(INT64_MIN, INT64_MAX, UINT32_MAX));
    TableSpec spec;
    if (*rc::gen::arbitrary<bool>()) spec.padding_id = *id;
    const int shards = *rc::gen::element(1, 2, 3, 16, kMaxShards);
    RC_ASSERT(static_cast<bool>(PlansRightly(spec, shards, *rc::gen::container<Ids>(id))));
  };
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = 300;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << result;
}

TEST(Plan, HandlesLongListsOverFewOrManyIds) {
  for (const int64_t rows : {1, 2, 64, 1000, 1'000'000'000}) {
    EXPECT_TRUE(PlansRightly({.rows = rows}, 16, RepeatingIds(20'000, rows))) << rows;
    EXPECT_TRUE(PlansRightly({.rows = rows, .padding_id = 0}, 3, RepeatingIds(20'000, rows)));
  }
}

TEST(Plan, KeepsApartIdsThatANarrowerTypeWouldMerge) {
  const Ids ids = {1 << 24, (1 << 24) + 1, 0, int64_t{1} << 32, INT64_MIN, INT64_MAX, -1};
  EXPECT_EQ(Plan::Make({}, 1, ids).value()->distinct().size(), ids.size());
}

TEST(Plan, AnEmptyOrAllPaddingListHasNoRows) {
  EXPECT_TRUE(PlansRightly({}, 16, {}));
  EXPECT_TRUE(PlansRightly({.padding_id = 0}, 16, {0, 0}));
}

TEST(Plan, NamesTheTableAndTheIdThatIsOutOfRange) {
  for (const int64_t id : Ids{3, 999, -1, INT64_MIN, INT64_MAX}) {
    EXPECT_ERROR(Plan::Make({.name = "users", .rows = 3}, 4, Ids{2, id}), kOutOfRange, "'users'",
                 "id " + std::to_string(id), "[0, 3)");
  }
}

TEST(Plan, RefusesTooManyIdsWithoutReadingThem) {
  const size_t count = Plan::kMaxIds + 1;
  void* const memory = mmap(nullptr, count * 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "32 GiB of address space cannot be reserved";
  EXPECT_ERROR(Plan::Make({.name = "t", .rows = 1}, 4, {static_cast<int64_t*>(memory), count}),
               kInvalidArgument, "'t'", "4294967294");
  munmap(memory, count * 8);
}

TEST(Plan, IsForNoOtherList) {
  const auto plan = Plan::Make({.padding_id = 0}, 4, Ids{5, 0, 6}).value();
  for (const Ids& other :
       {Ids{}, Ids{5, 0}, Ids{6, 0, 5}, Ids{5, 5, 6}, Ids{5, 0, 0}, Ids{5, 0, 6, 6}}) {
    EXPECT_FALSE(plan->IsFor(other));
  }
}

TEST(Plan, ExpandsSumsAndKeepsRowsAtEveryDim) {
  const Ids ids = RepeatingIds(50, 12);
  const auto plan = Plan::Make({.padding_id = ids[3]}, 4, ids).value();
  for (const int dim : test::kAwkwardDims) {
    const std::vector<float> rows = RandomFloats(plan->distinct().size() * dim, 1);
    const std::vector<float> listed = RandomFloats(ids.size() * dim, 2);
    std::vector<float> expanded(listed.size());
    std::vector<float> last(rows.size());
    std::vector<double> sums(rows.size());
    for (size_t i = 0; i < listed.size(); ++i) {
      if (ids[i / dim] == ids[3]) continue;
      const size_t at = plan->slots()[i / dim] * dim + i % dim;
      expanded[i] = rows[at];
      last[at] = listed[i];
      sums[at] += listed[i];
    }
    const auto run = [&](auto method, const std::vector<float>& from, size_t floats) {
      return OnEveryTarget([&] {
        std::vector<float> to(floats, NAN);
        ((*plan).*method)(from.data(), dim, to.data());
        return to;
      });
    };
    EXPECT_EQ(run(&Plan::Expand, rows, listed.size()), expanded) << dim;
    EXPECT_EQ(run(&Plan::KeepLast, listed, rows.size()), last) << dim;
    EXPECT_TRUE(test::AllNear(run(&Plan::Sum, listed, rows.size()), sums, 1e-6)) << dim;
  }
}

TEST(Plan, SumsInTheOrderOfTheList) {
  const std::vector<float> listed = {1, 1e8F, -1e8F, 3};
  float sum = NAN;
  Plan::Make({}, 1, Ids{7, 7, 7, 7}).value()->Sum(listed.data(), 1, &sum);
  EXPECT_EQ(sum, 3);
}

TEST(Plan, SumsAListThatThreadsShareInItsOrderToo) {
  constexpr size_t kDim = 100;
  const Ids ids = RepeatingIds(25'000, 3001);
  const auto plan = Plan::Make({.padding_id = ids[3]}, 4, ids).value();
  const std::vector<float> listed = RandomFloats(ids.size() * kDim, 1);
  std::vector<float> expected(plan->distinct().size() * kDim);
  for (size_t i = 0; i < listed.size(); ++i) {
    if (ids[i / kDim] != ids[3]) expected[plan->slots()[i / kDim] * kDim + i % kDim] += listed[i];
  }
  std::vector<float> sums(expected.size(), NAN);
  plan->Sum(listed.data(), kDim, sums.data());
  EXPECT_TRUE(sums == expected);
}

TEST(Plan, ExpandsALargeOutputAtAnyAlignment) {
  const Ids ids = RepeatingIds(2200, 10);
  const auto plan = Plan::Make({.padding_id = 0}, 4, ids).value();
  for (const int dim : {1001, 1004, 1024}) {
    const std::vector<float> rows = RandomFloats(plan->distinct().size() * dim, 1);
    const std::vector<float> zeros(dim);
    const Buffer buffer((ids.size() * dim + 4) * sizeof(float));
    for (const int offset : {0, 1, 4}) {
      OnEveryTarget([&] {
        std::memset(buffer.data(), 0xff, buffer.size());
        float* const listed = buffer.As<float>().data() + offset;
        plan->Expand(rows.data(), dim, listed);
        int wrong = 0;
        for (size_t i = 0; i < ids.size(); ++i) {
          const void* row = ids[i] == 0 ? zeros.data() : &rows[plan->slots()[i] * dim];
          if (std::memcmp(listed + i * dim, row, dim * sizeof(float)) != 0) ++wrong;
        }
        EXPECT_EQ(wrong, 0) << "dim " << dim << ", offset " << offset;
        return std::vector<float>();
      });
    }
  }
}

}  // namespace
}  // namespace rowbank::client
