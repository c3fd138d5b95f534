// Conditions outside the program that keep a server from doing its work, such as a full disk. Each
// is logged when it begins and when it ends, and shows in the server's status and metrics between.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rowbank {

enum class TroubleKind : uint8_t {
  kDiskFull,   // Or a quota.
  kDiskError,  // Writes fail for any other reason.
  kDiskStalled,
  kFileLimit,
  kEtcd,
  kPeerUnreachable,
  kClockStep,
  kForkedCopy,
  kDamage,  // Stored bytes are wrong or missing.
};
// The values of the metric's label, in the order of TroubleKind.
inline constexpr std::array<std::string_view, 9> kTroubleNames = {
    "disk_full",        "disk_error", "disk_stalled", "file_limit", "etcd",
    "peer_unreachable", "clock_step", "forked_copy",  "damage"};

// One place that can be in trouble, such as a shard's log. It is thread-safe, and cheap to end
// again and again. Its destruction ends the trouble without a line in the log.
class Trouble {
 public:
  explicit Trouble(TroubleKind kind) : kind_(kind) {}
  ~Trouble();
  Trouble(const Trouble&) = delete;
  Trouble& operator=(const Trouble&) = delete;

  // The cause is logged unless the trouble had begun already.
  void Begin(std::string_view cause);
  void End();

 private:
  const TroubleKind kind_;
};

struct TroubleReport {
  TroubleKind kind;
  std::string cause;
};
// Those of the whole process that have begun and not ended, the oldest first.
std::vector<TroubleReport> CurrentTroubles();

}  // namespace rowbank
