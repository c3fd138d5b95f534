// Keys as shards.proto carries them.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rowbank::v1 {
class KeyList;
}  // namespace rowbank::v1

namespace rowbank::wire {

void AddKey(std::string_view key, v1::KeyList& list);

// The keys, which point into the list. InvalidArgument unless it holds exactly `count`.
absl::StatusOr<std::vector<std::string_view>> KeysIn(const v1::KeyList& list, size_t count);

// What the keys add to the weight of their rows.
size_t WeightOf(const v1::KeyList& list);

}  // namespace rowbank::wire
