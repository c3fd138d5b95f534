#include "proto/frame.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "core/dtype.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace rowbank::wire {
namespace {

using google::protobuf::MessageLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr uint8_t kPayloadTag = 1 << 3 | 2;  // Field 1, with a length.
constexpr size_t kMaxPrefixBytes = 11;
// Copying a shorter piece is cheaper than lending it.
constexpr size_t kMinLentBytes = 4096;

absl::Status Malformed(const MessageLite& message) {
  return absl::InvalidArgumentError("malformed message: it is not a " +
                                    std::string(message.GetTypeName()));
}

grpc::Slice Lend(const Piece& piece) {
  using Owner = std::shared_ptr<const void>;
  return {const_cast<std::byte*>(piece.bytes.data()), piece.bytes.size(),
          [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(piece.owner)};
}

}  // namespace

grpc::ByteBuffer Encode(const MessageLite& message, std::span<const Piece> payload) {
  size_t payload_bytes = 0;
  size_t copied_bytes = 0;
  for (const Piece& piece : payload) {
    payload_bytes += piece.bytes.size();
    if (piece.bytes.size() < kMinLentBytes) copied_bytes += piece.bytes.size();
  }
  // All that is not lent goes into one allocation, which the lent pieces cut into slices.
  const grpc::Slice own(kMaxPrefixBytes + copied_bytes + message.ByteSizeLong());
  auto* const start = const_cast<uint8_t*>(own.begin());
  uint8_t* cut = start;
  uint8_t* end = start;
  std::vector<grpc::Slice> slices;
  if (payload_bytes > 0) {
    *end++ = kPayloadTag;
    end = CodedOutputStream::WriteVarint64ToArray(payload_bytes, end);
  }
  for (const Piece& piece : payload) {
    if (piece.bytes.size() < kMinLentBytes) {
      std::ranges::copy(piece.bytes, reinterpret_cast<std::byte*>(end));
      end += piece.bytes.size();
      continue;
    }
    if (end != cut) slices.push_back(own.sub(cut - start, end - start));
    cut = end;
    slices.push_back(Lend(piece));
  }
  end = message.SerializeWithCachedSizesToArray(end);
  slices.push_back(own.sub(cut - start, end - start));
  return {slices.data(), slices.size()};
}

absl::Status Decode(const grpc::ByteBuffer& bytes, MessageLite& message) {
  grpc::ProtoBufferReader reader(const_cast<grpc::ByteBuffer*>(&bytes));
  const bool parsed = reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
  return parsed ? absl::OkStatus() : Malformed(message);
}

absl::Status PayloadReader::OpenLeading(const grpc::ByteBuffer& bytes, MessageLite& message) {
  Clear();
  bytes_ = bytes;
  if (!bytes_.Dump(&slices_).ok()) return Malformed(message);
  size_t rest = 0;
  for (const grpc::Slice& slice : slices_) rest += slice.size();

  std::array<uint8_t, kMaxPrefixBytes> prefix = {};
  const size_t peeked = std::min(prefix.size(), rest);
  Position position;
  Advance(position, peeked, reinterpret_cast<char*>(prefix.data()));
  if (prefix[0] == kPayloadTag) {
    CodedInputStream input(&prefix[1], static_cast<int>(peeked - 1));
    uint64_t length = 0;
    if (!input.ReadVarint64(&length)) return Malformed(message);
    const size_t prefix_bytes = 1 + input.CurrentPosition();
    if (length > rest - prefix_bytes) return Malformed(message);
    Advance(next_, prefix_bytes, nullptr);
    remaining_ = length;
    rest -= prefix_bytes + length;
  }

  position = next_;
  Advance(position, remaining_, nullptr);
  std::string fields(rest, '\0');
  Advance(position, rest, fields.data());
  return message.ParseFromString(fields) ? absl::OkStatus() : Malformed(message);
}

void PayloadReader::Adopt(std::string_view payload) {
  Clear();
  slices_.emplace_back(payload.data(), payload.size());
  remaining_ = payload.size();
}

void PayloadReader::Borrow(std::span<const char> bytes) {
  Clear();
  slices_.emplace_back(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  remaining_ = bytes.size();
}

void PayloadReader::Clear() {
  slices_.clear();
  bytes_.Clear();
  next_ = {};
  remaining_ = 0;
}

void PayloadReader::Read(void* out, size_t size) {
  Advance(next_, size, static_cast<char*>(out));
  remaining_ -= size;
}

Buffer PayloadReader::ReadBuffer(size_t size) {
  Buffer buffer(size);
  Read(buffer.data(), size);
  return buffer;
}

void PayloadReader::ReadValues(Dtype dtype, std::span<float> values) {
  if (dtype == Dtype::kFloat32) return Read(values.data(), values.size_bytes());
  // A value may straddle two slices, so they pass through a block that stays in the CPU's cache.
  std::array<char, 8192> block;
  while (!values.empty()) {
    const size_t count = std::min(values.size(), block.size() / SizeOf(dtype));
    Read(block.data(), count * SizeOf(dtype));
    Unpack(dtype, block.data(), count, values.data());
    values = values.subspan(count);
  }
}

void PayloadReader::Advance(Position& position, size_t size, char* out) const {
  while (size > 0) {
    const grpc::Slice& slice = slices_[position.slice];
    const size_t taken = std::min(size, slice.size() - position.offset);
    if (out != nullptr && taken > 0) {
      std::memcpy(out, slice.begin() + position.offset, taken);
      out += taken;
    }
    size -= taken;
    position.offset += taken;
    if (position.offset == slice.size()) position = {position.slice + 1, 0};
  }
}

}  // namespace rowbank::wire
