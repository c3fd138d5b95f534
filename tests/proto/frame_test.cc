// The codec that goes around protobuf must agree with protobuf.
#include "proto/frame.h"

#include <random>
#include <string>
#include <vector>

#include "rowbank/v1/shards.pb.h"
#include "tests/support/status.h"

namespace rowbank::wire {
namespace {

// In slices of `size` bytes, with empty ones between them.
grpc::ByteBuffer Fragmented(const std::string& bytes, size_t size) {
  std::vector<grpc::Slice> slices(1);
  for (size_t at = 0; at < bytes.size(); at += size) {
    slices.emplace_back(bytes.substr(at, size));
    slices.emplace_back();
  }
  return {slices.data(), slices.size()};
}

std::string Joined(const grpc::ByteBuffer& bytes) {
  grpc::Slice whole;
  EXPECT_TRUE(bytes.DumpToSingleSlice(&whole).ok());
  return {whole.begin(), whole.end()};
}

// The message that a PayloadReader finds, with its payload put back, as protobuf encodes it.
absl::StatusOr<std::string> Reread(const grpc::ByteBuffer& bytes) {
  PayloadReader reader;
  v1::ReadPartsRequest message;
  RB_RETURN_IF_ERROR(reader.Open(bytes, message));
  std::string payload(reader.remaining() / 3, '\0');
  reader.Read(payload.data(), payload.size());
  const Buffer rest = reader.ReadAll();
  message.set_payload(payload.append(rest.data(), rest.size()));
  return message.SerializeAsString();
}

v1::ReadPartsRequest Request(const std::string& payload = "") {
  v1::ReadPartsRequest request;
  request.set_payload(payload);
  request.set_cluster_id(7);
  request.add_tables()->set_dim(3);
  return request;
}

TEST(Frame, EncodesAnyPiecesAsProtobufWouldAndReadsThemInAnyFragments) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<Piece> pieces(random() % 5);
    std::string payload;
    for (Piece& piece : pieces) {
      constexpr size_t kSizes[] = {0, 1, 20, 127, 128, 4095, 4096, 20'000};
      const auto bytes = std::make_shared<std::string>(kSizes[random() % 8], '\0');
      for (char& byte : *bytes) byte = static_cast<char>(random());
      piece = {bytes, std::as_bytes(std::span(*bytes))};
      payload += *bytes;
    }
    const std::string expected = Request(payload).SerializeAsString();
    ASSERT_TRUE(Joined(Encode(Request(), pieces)) == expected) << round;
    const grpc::ByteBuffer fragments =
        Fragmented(expected, round % 10 == 0 ? 1 : 1 + random() % 3000);
    ASSERT_TRUE(Reread(fragments).value_or("") == expected) << round;
    v1::ReadPartsRequest decoded;
    ASSERT_OK(Decode(fragments, decoded));
    ASSERT_TRUE(decoded.payload() == payload) << round;
  }
}

TEST(Frame, KeepsALentPieceAliveForAsLongAsTheBuffer) {
  auto bytes = std::make_shared<std::string>(10'000, 'x');
  const std::weak_ptr<std::string> watch = bytes;
  grpc::ByteBuffer encoded = Encode(Request(), {{{bytes, std::as_bytes(std::span(*bytes))}}});
  bytes = nullptr;
  EXPECT_FALSE(watch.expired());
  encoded.Clear();
  EXPECT_TRUE(watch.expired());
}

TEST(Frame, FindsAPayloadThatDoesNotLead) {
  const std::string trailing = Request().SerializeAsString() + "\x0a\x03xyz";
  EXPECT_EQ(Reread(Fragmented(trailing, 2)).value_or(""), Request("xyz").SerializeAsString());
}

TEST(Frame, RefusesALengthThatIsCutShortOrTooLong) {
  for (const std::string& bytes :
       {std::string("\x0a"), std::string("\x0a\x80"), std::string("\x0a\x04xyz"),
        "\x0a" + std::string(9, '\xff') + "\x01", "\x0a" + std::string(20, '\xff')}) {
    EXPECT_ERROR(Reread(Fragmented(bytes, 1)), kInvalidArgument, "malformed", "ReadPartsRequest");
  }
}

TEST(Frame, AgreesWithProtobufOnDamagedMessages) {
  std::mt19937 random(1);
  const std::string whole = Request("some payload").SerializeAsString();
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (round % 2 == 0) bytes.resize(random() % bytes.size());
    v1::ReadPartsRequest expected;
    const absl::StatusOr<std::string> found = Reread(Fragmented(bytes, 1 + random() % 9));
    ASSERT_EQ(found.ok(), expected.ParseFromString(bytes)) << round;
    if (!found.ok()) continue;
    ASSERT_EQ(*found, expected.SerializeAsString()) << round;
  }
}

}  // namespace
}  // namespace rowbank::wire
