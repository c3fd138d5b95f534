// Ties a client's request to the namespace of its call.
#pragma once

#include <cstdint>
#include <string>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace rowbank::server {

// Overwrites every field called `namespace`, at any depth of the request. Thread-safe.
void SetNamespace(google::protobuf::Message& request, const std::string& ns);

// Returns the id under which shards record a client's writes. Clients choose their own ids, so each
// namespace has ids of its own, which nobody can work out without the servers' `secret`.
uint64_t ClientInNamespace(uint64_t client, const std::string& ns, uint64_t secret);

}  // namespace rowbank::server
