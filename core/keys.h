// The rules of string keys that clients and servers share.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "rowbank/keys.h"
#include "rowbank/spec.h"

namespace rowbank {

// "integer" or "string".
std::string_view NameOf(KeyType type);
// Returns the key type of that name, or an error that lists the names.
absl::StatusOr<KeyType> KeyTypeNamed(std::string_view name);

// Returns InvalidArgument if the spec's key type conflicts with its other fields.
absl::Status ValidateKeys(const TableSpec& spec);

// Returns InvalidArgument if the key is longer than kMaxKeyBytes.
absl::Status CheckKeySize(std::string_view key);

// Returns the error for a key that hashes to the same id as `other`. `whose` describes `other`, as
// in "the stored key".
absl::Status CollisionError(std::string_view key, const char* whose, std::string_view other);

}  // namespace rowbank
