// Writing rows in any format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "client/formats/reader.h"
#include "client/io/bytes.h"
#include "client/io/spill_file.h"
#include "rowbank/call.h"

namespace rowbank::formats {

class ArrowWorker;

struct WriteOptions {
  int dim = 0;
  Dtype dtype = Dtype::kFloat32;  // Every value fits it exactly.
  // This cannot be kText. With kPositions, ids and keys are not written.
  RowNames names = RowNames::kPositions;
  // If it is not known, a format whose header has it keeps the rows in a SpillFile until the end.
  std::optional<int64_t> rows = {};
  std::string tensor = {};  // If it is empty, the values get the name that is usual in the format.
  bool raw_keys = false;
  VectorColumns vectors = VectorColumns::kFixedList;
  std::shared_ptr<ArrowWorker> arrow = {};
  Scratch scratch = {};
};

// Writes batches of rows to a sink, which must outlive it. The output is complete only once Finish
// has succeeded.
class RowWriter {
 public:
  virtual ~RowWriter() = default;

  virtual absl::Status Write(const RowBatch& rows) = 0;
  virtual absl::Status Finish() = 0;
};

// These return whether the format can hold ids or keys, and whether it must.
bool TakesKeys(FileFormat format);
bool NeedsKeys(FileFormat format);

// For kProjector, the writer writes the file of values.
absl::StatusOr<std::unique_ptr<RowWriter>> MakeWriter(FileFormat format, Sink& sink,
                                                      WriteOptions options);

}  // namespace rowbank::formats
