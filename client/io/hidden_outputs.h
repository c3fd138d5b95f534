// The hidden names, `.rowbank-*.part`, that a file or a directory has while it is being written.
//
// Its writer holds a lock on it, so one that is not locked has been abandoned. Another machine's
// locks may not show on a shared disk, so the name also says under which boot of which machine the
// lock was taken.
#pragma once

#include <string>

#include "core/file.h"

namespace rowbank::formats {

// Returns a new path at which to create an output.
std::string NewHiddenPath(const std::string& directory);

// Locks `output` until it is closed, and returns the path to which it must then be moved.
std::string LockHiddenOutput(const File& output, const std::string& directory);

// Removes this user's hidden outputs whose writers have died. If that cannot be told, as for
// another machine's, it removes those that have not changed for a day. It reports no error.
void RemoveAbandonedOutputs(const std::string& directory);

}  // namespace rowbank::formats
