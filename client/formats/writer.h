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

struct WriteOptions {
  int dim = 0;
  Dtype dtype = Dtype::kFloat32;  // Every value fits it exactly.
  // Not kText. With kPositions, ids and keys are not written.
  RowNames names = RowNames::kPositions;
  // If it is not known, a format whose header has it keeps the rows in a Spool until the end.
  std::optional<int64_t> rows = {};
  std::string tensor = "weight";
  bool raw_keys = false;
  Scratch scratch = {};
};

// After an error, what it has written is of no use. Its sink must outlive it.
class RowWriter {
 public:
  virtual ~RowWriter() = default;

  virtual absl::Status Write(const RowBatch& rows) = 0;
  virtual absl::Status Finish() = 0;
};

// Whether the format has a place for ids and keys, and whether it does without.
bool TakesKeys(FileFormat format);
bool NeedsKeys(FileFormat format);

// For kProjector, it writes the file of values.
absl::StatusOr<std::unique_ptr<RowWriter>> MakeWriter(FileFormat format, Sink& sink,
                                                      const WriteOptions& options);

// For a format that is a header with the number of rows, and then the rows.
class HeadedWriter : public RowWriter {
 public:
  HeadedWriter(Sink& sink, const WriteOptions& options)
      : options_(options), sink_(sink), waiting_(options.scratch) {}

  absl::Status Write(const RowBatch& rows) final;
  absl::Status Finish() final;

 protected:
  const WriteOptions& options() const { return options_; }

 private:
  virtual std::string Header(int64_t rows) const = 0;
  virtual absl::Status WriteRows(const RowBatch& rows, Sink& out) = 0;

  const WriteOptions options_;
  Sink& sink_;
  SpillFile waiting_;
  int64_t count_ = 0;
  bool has_header_ = false;
};

}  // namespace rowbank::formats
