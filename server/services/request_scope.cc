#include "server/services/request_scope.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_format.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace rowbank::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// NOLINTBEGIN(misc-no-recursion): no request's type contains itself.

// Returns the fields that are a namespace or may contain one.
const std::vector<const FieldDescriptor*>& NamespaceFields(const Descriptor& type) {
  thread_local std::unordered_map<const Descriptor*, std::vector<const FieldDescriptor*>> known;
  if (const auto found = known.find(&type); found != known.end()) return found->second;
  std::vector<const FieldDescriptor*> fields;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* const field = type.field(i);
    const Descriptor* const inner = field->message_type();
    if (inner != nullptr ? !NamespaceFields(*inner).empty() : field->name() == "namespace") {
      fields.push_back(field);
    }
  }
  return known[&type] = std::move(fields);
}

}  // namespace

void SetNamespace(google::protobuf::Message& request, const std::string& ns) {
  const google::protobuf::Reflection& reflection = *request.GetReflection();
  for (const FieldDescriptor* const field : NamespaceFields(*request.GetDescriptor())) {
    if (field->is_repeated()) {
      for (int i = 0, size = reflection.FieldSize(request, field); i < size; ++i) {
        SetNamespace(*reflection.MutableRepeatedMessage(&request, field, i), ns);
      }
    } else if (field->message_type() != nullptr) {
      if (reflection.HasField(request, field)) {
        SetNamespace(*reflection.MutableMessage(&request, field), ns);
      }
    } else if (!ns.empty() || reflection.HasField(request, field)) {
      reflection.SetString(&request, field, ns);
    }
  }
}

// NOLINTEND(misc-no-recursion)

uint64_t ClientInNamespace(uint64_t client, const std::string& ns, uint64_t secret) {
  if (ns.empty() || client == 0) return client;
  const std::string text = absl::StrFormat("%016x%016x%s", secret, client, ns);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return std::max<uint64_t>(std::bit_cast<std::array<uint64_t, 4>>(digest)[0], 1);
}

}  // namespace rowbank::server
