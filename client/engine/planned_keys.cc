#include "client/engine/planned_keys.h"

#include "core/keys.h"
#include "core/status.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

absl::StatusOr<std::span<const int64_t>> IdsOf(const RemoteTable& table,
                                               std::span<const int64_t> ids, const Keys* keys) {
  const bool by_key = keys != nullptr && !keys->empty();
  const bool wants_keys = table.spec().keys == KeyType::kString;
  if (by_key && !wants_keys) {
    return table.Named(absl::InvalidArgumentError(
        "it has integer ids, but the call gives string keys, which need a table created with "
        "keys='string'"));
  }
  if (wants_keys && !ids.empty() && !(by_key && ids.data() == keys->ids().data())) {
    return table.Named(
        absl::InvalidArgumentError("it has string keys, but the call gives integer ids"));
  }
  return by_key ? keys->ids() : ids;
}

absl::StatusOr<std::shared_ptr<const PlannedKeys>> PlannedKeys::Make(const RemoteTable& table,
                                                                     const Plan& plan,
                                                                     const Keys* keys) {
  if (keys == nullptr || keys->empty()) return nullptr;
  const std::optional<std::string>& padding = table.spec().padding_key;
  std::vector<std::string_view> distinct(plan.distinct().size());
  size_t bytes = 0;
  for (size_t i = 0; i < keys->size(); ++i) {
    const std::string_view key = (*keys)[i];
    const uint32_t slot = plan.slots()[i];
    if (slot == Plan::kPadding) {
      if (key == padding) continue;
      return table.Named(CollisionError(key, "the padding key", padding.value_or("")));
    }
    if (plan.firsts()[i]) {
      if (key.size() > kMaxKeyBytes) return table.Named(CheckKeySize(key));
      distinct[slot] = key;
      bytes += key.size();
    } else if (key != distinct[slot]) {
      return table.Named(CollisionError(key, "key", distinct[slot]));
    }
  }
  auto planned = std::make_shared<PlannedKeys>();
  planned->bytes_.reserve(bytes);
  planned->starts_.reserve(distinct.size() + 1);
  planned->starts_.push_back(0);
  for (const std::string_view key : distinct) {
    planned->starts_.push_back(planned->bytes_.append(key).size());
  }
  return planned;
}

size_t PlannedKeys::Weight(size_t begin, size_t count) const {
  return starts_[begin + count] - starts_[begin] + count * wire::kKeyOverhead;
}

void PlannedKeys::Fill(size_t begin, size_t count, v1::KeyList& list) const {
  list.mutable_joined()->assign(bytes_, starts_[begin], starts_[begin + count] - starts_[begin]);
  list.mutable_sizes()->Reserve(static_cast<int>(count));
  for (size_t slot = begin; slot < begin + count; ++slot) {
    list.add_sizes(static_cast<uint32_t>(starts_[slot + 1] - starts_[slot]));
  }
}

}  // namespace rowbank::client
