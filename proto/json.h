#pragma once

#include <string>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace rowbank::wire {

// The message in protobuf's JSON, on one line, with its fields' own names and with their zeros.
std::string ToJson(const google::protobuf::Message& message);

}  // namespace rowbank::wire
