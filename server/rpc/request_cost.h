// What a request will take in memory, found before it is parsed. Two bytes on the wire can become
// hundreds: an empty message, an empty string, a small varint or an unknown field.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace rowbank::server {

// Returns about how many bytes `request` has once it is parsed as a `type`, without the spare
// capacity of its lists. Returns ResourceExhausted as soon as that passes `limit`, or if it lists
// more tables, shards or parts than a call can have, and InvalidArgument if it is malformed.
absl::StatusOr<size_t> ParsedSize(const grpc::ByteBuffer& request,
                                  const google::protobuf::Descriptor& type, size_t limit);

}  // namespace rowbank::server
