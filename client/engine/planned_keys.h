// The string keys of a call, from the caller's list to the segments that carry them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/batch/plan.h"
#include "client/engine/remote_table.h"
#include "rowbank/keys.h"

namespace rowbank::v1 {
class KeyList;
}  // namespace rowbank::v1

namespace rowbank::client {

// Returns the ids of a call that names its rows by `ids` or, if not null, by `keys`. Refuses keys
// for a table of integer ids, and ids for a table of string keys.
absl::StatusOr<std::span<const int64_t>> IdsOf(const RemoteTable& table,
                                               std::span<const int64_t> ids, const Keys* keys);

// The key of each of a plan's distinct ids, in their order. Immutable, so any thread may use it.
class PlannedKeys {
 public:
  // `plan` is that of keys->ids(). Returns null if there are no keys. Refuses a key that is too
  // long, and two that collide.
  static absl::StatusOr<std::shared_ptr<const PlannedKeys>> Make(const RemoteTable& table,
                                                                 const Plan& plan,
                                                                 const Keys* keys);

  std::string_view operator[](size_t slot) const {
    return std::string_view(bytes_).substr(starts_[slot], starts_[slot + 1] - starts_[slot]);
  }
  // Returns what the keys [begin, begin + count) add to the weight of their rows.
  size_t Weight(size_t begin, size_t count) const;
  void Fill(size_t begin, size_t count, v1::KeyList& list) const;

 private:
  std::string bytes_;
  std::vector<size_t> starts_;  // The offset of each key, and then the end of the last.
};

}  // namespace rowbank::client
