// Finds the plain bytes in a file of any kind, however it has been packed.
#pragma once

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "client/io/bytes.h"
#include "client/io/spill_file.h"

namespace rowbank::formats {

// Calls `visit` with `source` or, if that is gzip, zlib, zip or tar, with each file that lies in it
// at any depth. `name` is the file's name. If a part is damaged, encrypted or compressed in another
// way, it visits the other parts, and then returns an error that names the first such part.
absl::Status VisitUnpacked(std::string_view name, std::shared_ptr<Source> source,
                           const Scratch& scratch, absl::FunctionRef<absl::Status(Source&)> visit);

}  // namespace rowbank::formats
