// NumPy's .npz: a zip archive of .npy files.
#pragma once

#include <memory>
#include <span>

#include "client/formats/reader.h"
#include "client/formats/writer.h"
#include "client/io/zip.h"

namespace rowbank::formats {

// It is sparse if SciPy has written it, unless `options` name one of its arrays.
absl::StatusOr<Reader> OpenNpz(std::span<const ZipMember> members, const ReadOptions& options);

// Keys are written as NumPy's strings or, unless all of them are UTF-8, as its bytes.
std::unique_ptr<RowWriter> MakeNpzWriter(Sink& sink, const WriteOptions& options);

}  // namespace rowbank::formats
