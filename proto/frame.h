// Messages as gRPC carries them. A message's `payload` goes around protobuf, which would copy it
// once on each side: it is sent from where it lies, and received straight to where it belongs.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/buffer.h"
#include "grpcpp/support/byte_buffer.h"
#include "rowbank/spec.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace rowbank::wire {

// Some bytes, and what owns them, which is kept alive for as long as gRPC needs them.
struct Piece {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

// Encodes `message`, with the pieces, one after another, as its field 1.
grpc::ByteBuffer Encode(const google::protobuf::MessageLite& message,
                        std::span<const Piece> payload = {});

// Returns InvalidArgument if the bytes are not such a message.
absl::Status Decode(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

// Decodes a message whose field 1 is a payload.
class PayloadReader {
 public:
  PayloadReader() = default;
  PayloadReader(const PayloadReader&) = delete;
  PayloadReader& operator=(const PayloadReader&) = delete;

  template <typename Message>
  absl::Status Open(const grpc::ByteBuffer& bytes, Message& message) {
    absl::Status status = OpenLeading(bytes, message);
    // An encoder is free to put the field elsewhere, though none that we know of does.
    if (status.ok() && !message.payload().empty()) Adopt(message.payload());
    return status;
  }

  // Reads the payload from `bytes` instead, which must outlast the reading.
  void Borrow(std::span<const char> bytes);

  // The bytes of the payload that have not been read.
  size_t remaining() const { return remaining_; }
  // Copies the next `size` of them, which must be there.
  void Read(void* out, size_t size);
  Buffer ReadBuffer(size_t size);
  // Reads values.size() values of `dtype`, which must be there.
  void ReadValues(Dtype dtype, std::span<float> values);
  Buffer ReadAll() { return ReadBuffer(remaining_); }
  // Lets go of the message, with any of its payload that has not been read.
  void Clear();

 private:
  struct Position {
    size_t slice = 0;
    size_t offset = 0;
  };

  absl::Status OpenLeading(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);
  void Adopt(std::string_view payload);
  // Moves on by `size` bytes, copying them unless `out` is null.
  void Advance(Position& position, size_t size, char* out) const;

  // It outlives slices_, so that it is what frees the received memory. That may wake gRPC's memory
  // reclaimer, which needs an execution context. In gRPC 1.51 a ByteBuffer's destructor makes one,
  // and a Slice's does not, and crashes.
  grpc::ByteBuffer bytes_;
  std::vector<grpc::Slice> slices_;
  Position next_;
  size_t remaining_ = 0;
};

}  // namespace rowbank::wire
