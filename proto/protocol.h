// What both ends of shards.proto must agree on, beyond the messages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/row_layout.h"
#include "proto/rpcs.h"

namespace rowbank::wire {

// Trailing metadata on an error that a handler gave, as against one from the transport.
inline constexpr char kRefusalKey[] = "rowbank-refusal";
// Its value for a TooLargeError. For any other error it is "1".
inline constexpr char kTooLargeRefusal[] = "too-large";

// Metadata of a call. The first names its namespace. With the second, a server that makes the call
// for a client gives the name of that client's token.
inline constexpr char kNamespaceKey[] = "rowbank-namespace";
inline constexpr char kCallerKey[] = "rowbank-caller";

// The most tables that a cluster can have, and so the most that a call can name.
inline constexpr int kMaxTables = 4096;
absl::Status CheckTableCount(size_t tables);

absl::Status CheckStep(int64_t step);

// The error for a handle whose table has been dropped or replaced.
absl::Status StaleTableError(std::string_view name);
// The error for anything but a read of a table that was opened in a snapshot.
absl::Status ReadOnlyError(std::string_view name);

// The errors for a write to a frozen table, and for a handle whose table has another name now. Such
// a table is closed to new writes, but takes the rest of one that has begun. That is marked with a
// payload of the status, which does not cross the wire by itself.
absl::Status FrozenError(std::string_view name);
absl::Status RenamedError(std::string_view name, std::string_view new_name);
absl::Status MarkedClosed(absl::Status status);
bool IsMarkedClosed(const absl::Status& status);

// The error for a call to a shard that lacks some of the client's unsynced writes. It is marked as
// FrozenError is. The client sends those writes again, and then repeats the call.
absl::Status LostWritesError();
bool IsLostWrites(const absl::Status& status);

// ResourceExhausted for a request that this server will never take, unlike one that meets a full
// disk. It is marked with a payload of the status, which crosses the wire as kTooLargeRefusal.
absl::Status TooLargeError(std::string_view message);
bool IsTooLarge(const absl::Status& status);
// The TooLargeError for a namespace that has no room for more rows. `ns` is its name for users.
absl::Status OverQuotaError(std::string_view ns, std::string_view consequence);

// Calls are split, and admitted, by what their rows come to in the server's memory: a few ids can
// ask for many bytes.
inline constexpr size_t kMaxMessageWeight = size_t{3} << 19;
inline constexpr size_t kMaxPartWeight = size_t{1} << 20;
// Parts and segments take memory even if they have no rows.
inline constexpr size_t kMaxParts = 4096;
inline constexpr size_t kMaxSegments = 8192;

// Any payload of a message within those limits fits a slot of shared memory.
inline constexpr size_t kSlotBytes = kMaxMessageWeight;
inline constexpr size_t kSlotsInRegion = 8;
inline constexpr size_t kRegionBytes = kSlotsInRegion * kSlotBytes;

// The size of the bits that tell which of a segment's rows have changed.
inline size_t ChangeBitsBytes(size_t rows) { return (rows + 63) / 64 * 8; }

inline constexpr size_t kRowOverhead = 32;
inline constexpr size_t kKeyOverhead = 32;  // What a string key weighs beyond its bytes.
absl::Status TooHeavyError(const char* what, size_t limit);

inline size_t ReadWeight(const RowLayout& layout) { return layout.value_bytes() + kRowOverhead; }
inline size_t WriteWeight(const RowLayout& layout) {
  return std::max(layout.value_bytes(), layout.stored_bytes() / 2) + kRowOverhead;
}

}  // namespace rowbank::wire
