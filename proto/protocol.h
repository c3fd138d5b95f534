// What both ends of shards.proto must agree on, beyond the messages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/row_layout.h"

namespace rowbank::wire {

inline constexpr char kGetShardMap[] = "/rowbank.v1.Rowbank/GetShardMap";
inline constexpr char kReadParts[] = "/rowbank.v1.Shards/ReadParts";
inline constexpr char kPrefetchParts[] = "/rowbank.v1.Shards/PrefetchParts";
inline constexpr char kWriteParts[] = "/rowbank.v1.Shards/WriteParts";
inline constexpr char kScanShard[] = "/rowbank.v1.Shards/ScanShard";
inline constexpr char kCountRows[] = "/rowbank.v1.Shards/CountRows";
inline constexpr char kSweepShard[] = "/rowbank.v1.Shards/SweepShard";
inline constexpr char kFindTables[] = "/rowbank.v1.Shards/FindTables";
inline constexpr char kAddTable[] = "/rowbank.v1.Shards/AddTable";
inline constexpr char kRemoveTable[] = "/rowbank.v1.Shards/RemoveTable";
inline constexpr char kAlterEntry[] = "/rowbank.v1.Shards/AlterEntry";
inline constexpr char kSettleWrites[] = "/rowbank.v1.Shards/SettleWrites";
inline constexpr char kKeepDrafts[] = "/rowbank.v1.Shards/KeepDrafts";
inline constexpr char kPublishDrafts[] = "/rowbank.v1.Shards/PublishDrafts";
inline constexpr char kMeet[] = "/rowbank.v1.Peers/Meet";
inline constexpr char kChangeCatalog[] = "/rowbank.v1.Peers/ChangeCatalog";

// Trailing metadata on an error that a handler gave, as against one from the transport.
inline constexpr char kRefusalKey[] = "rowbank-refusal";

// In a cluster, and so in a call.
inline constexpr int kMaxTables = 4096;
absl::Status CheckTableCount(size_t tables);

absl::Status CheckStep(int64_t step);

// For a handle whose table is gone.
absl::Status StaleTableError(std::string_view name);

// For a write to a frozen table. The mark is a payload, and so does not cross the wire by itself.
absl::Status FrozenError(std::string_view name);
absl::Status MarkedFrozen(absl::Status status);
bool IsMarkedFrozen(const absl::Status& status);

// Calls are split, and admitted, by what their rows come to in the server's memory: a few ids can
// ask for many bytes.
inline constexpr size_t kMaxMessageWeight = size_t{3} << 19;
inline constexpr size_t kMaxPartWeight = size_t{1} << 20;

inline constexpr size_t kRowOverhead = 32;
inline constexpr size_t kKeyOverhead = 32;  // What a string key weighs beyond its bytes.
absl::Status TooHeavyError(const char* what, size_t limit);

inline size_t ReadWeight(const RowLayout& layout) { return layout.value_bytes() + kRowOverhead; }
inline size_t WriteWeight(const RowLayout& layout) {
  return std::max(layout.value_bytes(), layout.stored_bytes() / 2) + kRowOverhead;
}

}  // namespace rowbank::wire
