#include "proto/key_list.h"

#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::wire {

void AddKey(std::string_view key, v1::KeyList& list) {
  list.mutable_joined()->append(key);
  list.add_sizes(static_cast<uint32_t>(key.size()));
}

absl::StatusOr<std::vector<std::string_view>> KeysIn(const v1::KeyList& list, size_t count) {
  std::string_view rest = list.joined();
  if (list.sizes_size() != count ||
      std::accumulate(list.sizes().begin(), list.sizes().end(), size_t{0}) != rest.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("malformed message: it needs a key for each of %d ids", count));
  }
  std::vector<std::string_view> keys;
  keys.reserve(count);
  for (const uint32_t size : list.sizes()) {
    keys.push_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return keys;
}

size_t WeightOf(const v1::KeyList& list) {
  return list.joined().size() + list.sizes_size() * kKeyOverhead;
}

}  // namespace rowbank::wire
