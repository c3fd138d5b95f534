#pragma once

#include "rowbank/v1/shards.pb.h"
#include "server/rows/rows.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// Applies one part of a push, or of any other write, exactly once. The caller has checked that the
// part's segments name tables of the request, and that `data` has the sizes that the segments and
// those tables' dimensions give. Everything else is checked here. Any thread may call it.
v1::PartResult WritePart(Shard& shard, const v1::WritePartsRequest& request, const v1::Part& part,
                         const PartData& data);

}  // namespace rowbank::server
