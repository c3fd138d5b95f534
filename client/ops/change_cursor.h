// Converts a cursor of the change stream to and from text. docs/internals/formats.md gives its
// bytes.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/engine/remote_table.h"
#include "rowbank/shard_map.h"
#include "rowbank/v1/change_shards.pb.h"

namespace rowbank::client {

std::string EncodeCursor(const v1::ChangeCursor& cursor);

// Empty text gives a cursor with no shards yet. Any other text must be a cursor of `table` in
// this cluster.
absl::StatusOr<v1::ChangeCursor> DecodeCursor(std::string_view text, const ShardMap& map,
                                              const RemoteTable& table);

}  // namespace rowbank::client
