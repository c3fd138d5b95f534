#include "server/rpc/request_cost.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/text.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "proto/protocol.h"

namespace rowbank::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Format = google::protobuf::internal::WireFormatLite;

// These include the pointer to the object, and the allocator's overhead.
constexpr size_t kMessageBytes = 40;
constexpr size_t kStringBytes = 56;
constexpr size_t kUnknownFieldBytes = 32;

// A handler does work, and may add to its reply, for each element of a request's lists of these
// names, even if they repeat one table or shard.
struct ListLimit {
  std::string_view name;
  size_t most;
};
constexpr std::array<ListLimit, 4> kListLimits = {{{"tables", wire::kMaxTables},
                                                   {"names", wire::kMaxTables},
                                                   {"shards", kMaxShards},
                                                   {"parts", wire::kMaxParts}}};

size_t ObjectBytes(const Descriptor& type) {
  size_t bytes = kMessageBytes;
  for (int i = 0; i < type.field_count(); ++i) bytes += type.field(i)->is_repeated() ? 24 : 8;
  return bytes;
}

// A short string lies within its object.
size_t StringBytes(size_t length) { return kStringBytes + (length < 16 ? 0 : length + 16); }

size_t NumberBytes(const FieldDescriptor& field) {
  const FieldDescriptor::CppType type = field.cpp_type();
  const bool wide = type == FieldDescriptor::CPPTYPE_INT64 ||
                    type == FieldDescriptor::CPPTYPE_UINT64 ||
                    type == FieldDescriptor::CPPTYPE_DOUBLE;
  return wide ? 8 : 4;
}

Format::WireType WireTypeOf(const FieldDescriptor& field) {
  return Format::WireTypeForFieldType(static_cast<Format::FieldType>(field.type()));
}

// Walks one request. Its methods return false at the first error.
class CostWalk {
 public:
  CostWalk(google::protobuf::io::CodedInputStream& input, size_t limit)
      : input_(input), limit_(limit) {}

  absl::StatusOr<size_t> Run(const Descriptor& type, int length) {
    if (WalkMessage(type, length, /*depth=*/0)) return bytes_;
    if (!excess_.empty()) return wire::TooLargeError(excess_);
    return absl::InvalidArgumentError("malformed message: it is not a " +
                                      std::string(type.full_name()));
  }

 private:
  // NOLINTBEGIN(misc-no-recursion): no request's type contains itself, so the types bound the
  // depth.
  bool WalkMessage(const Descriptor& type, int length, int depth) {
    const auto outer = input_.PushLimit(length);
    if (!Charge(ObjectBytes(type))) return false;
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      const FieldDescriptor* field = type.FindFieldByNumber(Format::GetTagFieldNumber(tag));
      size_t elements = 1;
      if (tag == 0 || !WalkField(field, tag, depth, elements)) return false;
      const bool is_list = depth == 0 && field != nullptr && field->is_repeated();
      if (is_list && !CountList(*field, elements)) return false;
    }
    input_.PopLimit(outer);
    return true;
  }

  // `field` is null if it is unknown. A field of the wrong wire type is kept as an unknown one.
  bool WalkField(const FieldDescriptor* field, uint32_t tag, int depth, size_t& elements) {
    const Format::WireType encoding = Format::GetTagWireType(tag);
    const bool fits = field != nullptr && WireTypeOf(*field) == encoding;
    if (encoding == Format::WIRETYPE_START_GROUP) return false;  // proto3 has no groups.
    if (encoding != Format::WIRETYPE_LENGTH_DELIMITED) {
      if (!Format::SkipField(&input_, tag)) return false;
      if (!fits) return Charge(kUnknownFieldBytes);
      return Charge(field->is_repeated() ? NumberBytes(*field) : 0);
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) return false;
    if (fits && field->message_type() != nullptr) {
      return WalkMessage(*field->message_type(), length, depth + 1);
    }
    if (field != nullptr && field->is_packable()) return WalkPacked(*field, length, elements);
    return Charge(StringBytes(length) + (fits ? 0 : kUnknownFieldBytes)) && input_.Skip(length);
  }
  // NOLINTEND(misc-no-recursion)

  bool WalkPacked(const FieldDescriptor& field, int length, size_t& elements) {
    if (WireTypeOf(field) != Format::WIRETYPE_VARINT) {
      elements = length / NumberBytes(field);
      return Charge(length) && input_.Skip(length);
    }
    elements = 0;
    for (int size = 0; length > 0; length -= size) {
      const void* data = nullptr;
      if (!input_.GetDirectBufferPointer(&data, &size)) return false;
      size = std::min(size, length);
      elements += std::ranges::count_if(std::span(static_cast<const uint8_t*>(data), size),
                                        [](uint8_t byte) { return byte < 0x80; });
      if (!input_.Skip(size)) return false;
    }
    return Charge(elements * NumberBytes(field));
  }

  bool CountList(const FieldDescriptor& field, size_t elements) {
    for (size_t i = 0; i < kListLimits.size(); ++i) {
      const auto [name, most] = kListLimits[i];
      if (name != field.name()) continue;
      listed_[i] += elements;
      if (listed_[i] <= most) return true;
      excess_ = absl::StrFormat("the message is too large: its %s are more than the limit of %d",
                                std::string(name), most);
      return false;
    }
    return true;
  }

  bool Charge(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= limit_) return true;
    excess_ = absl::StrFormat(
        "the message is too large: its fields would take more than %s of memory. Split it",
        FormatBytes(limit_));
    return false;
  }

  google::protobuf::io::CodedInputStream& input_;
  const size_t limit_;
  size_t bytes_ = 0;
  std::array<size_t, kListLimits.size()> listed_ = {};
  std::string excess_;  // Why the request is too large, if it is.
};

}  // namespace

absl::StatusOr<size_t> ParsedSize(const grpc::ByteBuffer& request, const Descriptor& type,
                                  size_t limit) {
  grpc::ProtoBufferReader reader(const_cast<grpc::ByteBuffer*>(&request));
  google::protobuf::io::CodedInputStream input(&reader);
  return CostWalk(input, limit).Run(type, static_cast<int>(request.Length()));
}

}  // namespace rowbank::server
