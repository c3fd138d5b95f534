// Every RPC of proto/rowbank/v1, for the tests that walk them all.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "server/server.h"

namespace rowbank::test {

namespace pb = google::protobuf;

// This links in every descriptor that a server has.
[[gnu::used]] inline const auto kStartServer = &server::Server::Start;

inline std::string PathOf(const pb::MethodDescriptor& method) {
  return "/" + std::string(method.service()->full_name()) + "/" + std::string(method.name());
}

inline std::vector<const pb::MethodDescriptor*> AllMethods() {
  std::vector<const pb::MethodDescriptor*> methods;
  for (const char* const name : {ROWBANK_PROTO_FILES}) {
    const pb::FileDescriptor* const file =
        pb::DescriptorPool::generated_pool()->FindFileByName(name);
    EXPECT_NE(file, nullptr) << name << " is not linked into this test";
    for (int s = 0; file != nullptr && s < file->service_count(); ++s) {
      for (int m = 0; m < file->service(s)->method_count(); ++m) {
        methods.push_back(file->service(s)->method(m));
      }
    }
  }
  EXPECT_GE(methods.size(), 60);
  return methods;
}

// `name` is as in "Rowbank.Lookup".
inline const pb::MethodDescriptor& MethodNamed(const std::string& name) {
  return *pb::DescriptorPool::generated_pool()->FindMethodByName("rowbank.v1." + name);
}

// `text` is in protobuf's text format.
inline std::unique_ptr<pb::Message> MessageOf(const pb::Descriptor* type,
                                              const std::string& text = "") {
  std::unique_ptr<pb::Message> message(
      pb::MessageFactory::generated_factory()->GetPrototype(type)->New());
  EXPECT_TRUE(pb::TextFormat::ParseFromString(text, message.get())) << text;
  return message;
}

}  // namespace rowbank::test
