// The rules of string keys that clients and servers share.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "rowbank/keys.h"
#include "rowbank/spec.h"

namespace rowbank {

// "integer" or "string".
std::string_view NameOf(KeyType type);
// The one of that name, or an error that lists the names.
absl::StatusOr<KeyType> KeyTypeNamed(std::string_view name);

// InvalidArgument unless the spec's keys go with the rest of it.
absl::Status ValidateKeys(const TableSpec& spec);

// InvalidArgument if the key is longer than kMaxKeyBytes.
absl::Status CheckKeySize(std::string_view key);

// For a key that has the id of another. `whose` says what that one is, as in "the stored key".
absl::Status CollisionError(std::string_view key, const char* whose, std::string_view other);

}  // namespace rowbank
