#include "server/catalog/stored.h"

#include <optional>
#include <string_view>
#include <tuple>

#include "absl/strings/str_format.h"
#include "core/status.h"

namespace rowbank::server {

absl::StatusOr<bool> Load(storage::Store& store, const storage::Key& key,
                          google::protobuf::MessageLite& message) {
  bool found = false;
  bool parsed = true;
  RB_RETURN_IF_ERROR(store.Read({&key, 1}, 0, [&](size_t, std::optional<std::string_view> value) {
    found = value.has_value();
    if (found) parsed = message.ParseFromArray(value->data(), static_cast<int>(value->size()));
  }));
  if (parsed) return found;
  return absl::DataLossError(
      absl::StrFormat("a %s in %s is damaged", message.GetTypeName(), store.directory()));
}

void Put(storage::Batch& batch, const storage::Key& key,
         const google::protobuf::MessageLite& message) {
  char* const value = batch.Put(key, message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(value));
}

}  // namespace rowbank::server
