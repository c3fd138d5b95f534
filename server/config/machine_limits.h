// Fits a server to the memory and the file descriptors that its process may have.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/cgroup.h"

namespace rowbank::server {

// Returns `wanted`, or without it a default that fits the container. Returns InvalidArgument if the
// container has less.
absl::StatusOr<uint64_t> ChooseMemory(std::optional<uint64_t> wanted,
                                      const CgroupLimits& limits = ReadCgroupLimits());

// Returns the size of all the redo logs together, for a server that is given none.
uint64_t DefaultLogSize(uint64_t memory, bool sync,
                        const CgroupLimits& limits = ReadCgroupLimits());

// Returns an error if the limit on open files is too low for a server with so many shards.
absl::Status CheckFileLimit(int shards);
// Returns how many table files such a server may keep open. As many are left for connections.
size_t MostOpenTableFiles(int shards);

}  // namespace rowbank::server
