// The tensors of rowbank.proto, which come as repeated fields or as bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "google/protobuf/repeated_field.h"
#include "proto/protocol.h"
#include "rowbank/keys.h"

namespace rowbank::server {

// The size of a sparse variable's entry in a plain call: a row, a column and a value.
inline constexpr size_t kEntryBytes = 2 * sizeof(int64_t) + sizeof(float);

// Moves `bytes`, if there are any, into `listed`, where they are aligned, and returns its elements.
template <typename T>
absl::StatusOr<std::span<const T>> TakeTensor(const char* name,
                                              google::protobuf::RepeatedField<T>& listed,
                                              std::string& bytes) {
  if (!bytes.empty()) {
    if (!listed.empty()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("both %s and %s_bytes are set", name, name));
    }
    if (bytes.size() % sizeof(T) != 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s_bytes has %d bytes, which is not a multiple of %d", name, bytes.size(), sizeof(T)));
    }
    listed.Resize(static_cast<int>(bytes.size() / sizeof(T)), 0);
    bytes.copy(reinterpret_cast<char*>(listed.mutable_data()), bytes.size());
    std::string().swap(bytes);
  }
  return std::span<const T>(listed.data(), listed.size());
}

template <typename T>
void GiveTensor(std::span<const T> tensor, bool as_bytes,
                google::protobuf::RepeatedField<T>& listed, std::string& bytes) {
  if (as_bytes) {
    bytes.assign(reinterpret_cast<const char*>(tensor.data()), tensor.size_bytes());
  } else {
    listed.Assign(tensor.begin(), tensor.end());
  }
}

using PlainKeys = google::protobuf::RepeatedPtrField<std::string>;

inline Keys KeysFrom(const PlainKeys& listed) {
  Keys keys;
  for (const std::string& key : listed) keys.Add(key);
  return keys;
}

// What the keys add to the weight of their rows.
inline size_t WeightOf(const Keys& keys) {
  return keys.total_bytes() + keys.size() * wire::kKeyOverhead;
}

}  // namespace rowbank::server
