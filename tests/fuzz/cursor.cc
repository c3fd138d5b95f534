// Reads any bytes as a cursor of the stream of changes.
#include "client/ops/change_cursor.h"
#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

absl::StatusOr<v1::ChangeCursor> DecodeForTestTable(std::string_view text) {
  const client::RemoteTable table({.name = "t", .dim = 1}, /*id=*/7, /*generation=*/1,
                                  /*shards=*/2);
  return client::DecodeCursor(text, {9, {"127.0.0.1:1"}, {0, 0}}, table);
}

void CheckCursor(std::string_view text) {
  const absl::StatusOr<v1::ChangeCursor> cursor = DecodeForTestTable(text);
  if (cursor.ok()) {
    Require(text.empty() || cursor->shards_size() == 2, "a cursor lacks a shard");
  } else {
    Require(absl::IsInvalidArgument(cursor.status()) || absl::IsOutOfRange(cursor.status()),
            "a cursor is refused without being called bad or stale");
  }
}

// As text, and as a message that then gets the right checksum.
void RunCursor(std::string_view input) {
  CheckCursor(input);
  v1::ChangeCursor cursor;
  if (cursor.ParseFromString(std::string(input))) CheckCursor(client::EncodeCursor(cursor));
}

std::vector<std::string> CursorSeeds() {
  v1::ChangeCursor cursor = Require(DecodeForTestTable(""));
  cursor.add_shards()->set_block(300);
  cursor.add_shards()->set_scanning(true);
  return {cursor.SerializeAsString(), client::EncodeCursor(cursor)};
}

const bool kCursorRegistered = Register({"cursor", RunCursor, CursorSeeds});

}  // namespace
}  // namespace rowbank::fuzz
