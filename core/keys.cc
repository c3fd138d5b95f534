#include "core/keys.h"

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace rowbank {

int64_t KeyId(std::string_view key) {
  return static_cast<int64_t>(XXH3_64bits(key.data(), key.size()));
}

std::string_view NameOf(KeyType type) { return type == KeyType::kString ? "string" : "integer"; }

absl::StatusOr<KeyType> KeyTypeNamed(std::string_view name) {
  for (const KeyType type : {KeyType::kInteger, KeyType::kString}) {
    if (name == NameOf(type)) return type;
  }
  return absl::InvalidArgumentError("keys must be 'integer' or 'string', not " + Quoted(name));
}

absl::Status ValidateKeys(const TableSpec& spec) {
  if (spec.keys == KeyType::kInteger) {
    if (!spec.padding_key) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "padding_key is for a table of string keys; one of integer ids takes padding_id");
  }
  if (spec.keys != KeyType::kString) {
    return absl::InvalidArgumentError(
        absl::StrFormat("key type %d is unknown to this version of Rowbank, which has integer and "
                        "string",
                        static_cast<int>(spec.keys)));
  }
  if (spec.pattern) return absl::InvalidArgumentError("a sparse variable cannot have string keys");
  if (spec.rows) {
    return absl::InvalidArgumentError(
        "a table of string keys takes no rows: it grows with the keys that are written");
  }
  if (spec.padding_id && (!spec.padding_key || *spec.padding_id != KeyId(*spec.padding_key))) {
    return absl::InvalidArgumentError("a table of string keys takes padding_key, not padding_id");
  }
  return Prefixed("padding_key", CheckKeySize(spec.padding_key.value_or("")));
}

absl::Status CheckKeySize(std::string_view key) {
  if (key.size() <= kMaxKeyBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("key %s has %d bytes, but the limit is %d",
                                                    Quoted(key), key.size(), kMaxKeyBytes));
}

absl::Status CollisionError(std::string_view key, const char* whose, std::string_view other) {
  return absl::InvalidArgumentError(
      absl::StrFormat("key %s collides with %s %s: both hash to id %d. Rename one of them",
                      Quoted(key), whose, Quoted(other), KeyId(key)));
}

}  // namespace rowbank
