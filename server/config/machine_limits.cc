#include "server/config/machine_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/text.h"
#include "server/config/memory_plan.h"
#include "server/config/options.h"

namespace rowbank::server {
namespace {

// The listeners, gRPC's own, and the files that checkpoints and compactions are writing.
constexpr uint64_t kFixedFiles = 64;
// The redo log, and RocksDB's lock, manifest, write-ahead log and directories.
constexpr uint64_t kFilesPerShard = 6;
constexpr uint64_t kLeastTableFiles = 32;

uint64_t FileLimit() {
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

uint64_t FilesAlwaysOpen(int shards) { return kFixedFiles + kFilesPerShard * shards; }

}  // namespace

absl::StatusOr<uint64_t> ChooseMemory(std::optional<uint64_t> wanted, const CgroupLimits& limits) {
  const uint64_t limit = limits.memory_bytes.value_or(UINT64_MAX);
  // The page cache counts against a container's limit too.
  const uint64_t memory =
      wanted.value_or(std::clamp(limit / 4 * 3, kMinMemory, ServerOptions().memory));
  if (memory <= limit) return memory;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s %s, but the container or cgroup allows this process only %s: %sraise its limit",
      wanted ? "--memory is" : "a server needs", FormatBytes(memory), FormatBytes(limit),
      wanted ? "lower --memory, or " : ""));
}

// A longer log makes write-back cheaper, as a hot row is written once for more pushes, and makes a
// restart slower. It lies in the page cache, where synced pages give way to anything. Unsynced ones
// do not, and Linux writes all of them again whenever a tenth of the memory is unwritten.
uint64_t DefaultLogSize(uint64_t memory, bool sync, const CgroupLimits& limits) {
  const uint64_t longest = std::min(memory / 2 * 3, uint64_t{6} << 30);
  if (sync) return longest;
  const uint64_t machine = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return std::min(longest, std::min(machine, limits.memory_bytes.value_or(machine)) / 16);
}

absl::Status CheckFileLimit(int shards) {
  // Connections get an eighth at least, and the listener keeps another eighth free.
  const uint64_t least = (FilesAlwaysOpen(shards) + 2 * kLeastTableFiles) * 4 / 3;
  if (FileLimit() >= least) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "this process may open %d files, but a server with %d shard%s needs at least %d: raise the "
      "hard limit with ulimit -n, LimitNOFILE or docker run --ulimit nofile",
      FileLimit(), shards, shards == 1 ? "" : "s", least));
}

size_t MostOpenTableFiles(int shards) {
  const uint64_t limit = FileLimit() / 8 * 7;
  return std::max((limit - std::min(limit, FilesAlwaysOpen(shards))) / 2, kLeastTableFiles);
}

}  // namespace rowbank::server
