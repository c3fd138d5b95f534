#include "core/cgroup.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "gtest/gtest.h"
#include "tests/support/temp_dir.h"

namespace rowbank {
namespace {

CgroupLimits LimitsWith(const std::map<std::string, std::string>& files) {
  const test::TempDir root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  return ReadCgroupLimits(root.path());
}

TEST(Cgroup, TheLowestLimitOfAGroupAndItsParentsCounts) {
  const CgroupLimits limits = LimitsWith({{"proc/self/cgroup", "0::/pod/server"},
                                          {"sys/fs/cgroup/pod/memory.max", "1000"},
                                          {"sys/fs/cgroup/pod/cpu.max", "max 100000"},
                                          {"sys/fs/cgroup/pod/server/memory.max", "2000"},
                                          {"sys/fs/cgroup/pod/server/cpu.max", "150000 100000"}});
  EXPECT_EQ(limits.memory_bytes, 1000);
  EXPECT_EQ(limits.cores, 1.5);
}

TEST(Cgroup, AVersion1ContainerFindsItsGroupAtTheTopOfTheMount) {
  const CgroupLimits limits =
      LimitsWith({{"proc/self/cgroup", "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "3000"},
                  {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                  {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory_bytes, 3000);
  EXPECT_EQ(limits.cores, 0.5);
}

TEST(Cgroup, EachWayOfSayingNoLimitIsNone) {
  const CgroupLimits limits =
      LimitsWith({{"proc/self/cgroup", "4:memory:/\n3:cpu:/\n0::/"},
                  {"sys/fs/cgroup/memory.max", "max"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
                  {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                  {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}});
  EXPECT_FALSE(limits.memory_bytes);
  EXPECT_FALSE(limits.cores);
}

}  // namespace
}  // namespace rowbank
