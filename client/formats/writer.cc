#include "client/formats/writer.h"

#include "client/formats/arrow.h"
#include "client/formats/delimited.h"
#include "client/formats/json_lines.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/safetensors.h"
#include "client/formats/word2vec_binary.h"
#include "client/formats/word2vec_text.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

// Writes a format whose header states the number of rows that follow. If that number is not known
// in advance, the rows wait in a SpillFile until Finish.
class HeaderFirstWriter : public RowWriter {
 public:
  struct Format {
    std::string (*header)(const WriteOptions& options, int64_t rows);
    absl::Status (*write)(const WriteOptions& options, const RowBatch& rows, Sink& sink);
  };

  HeaderFirstWriter(Format format, Sink& sink, const WriteOptions& options)
      : format_(format), options_(options), sink_(sink), waiting_(options.scratch) {}

  absl::Status Write(const RowBatch& rows) override {
    if (!has_header_ && options_.rows) {
      RB_RETURN_IF_ERROR(sink_.Write(format_.header(options_, *options_.rows)));
      has_header_ = true;
    }
    count_ += std::ssize(rows.ids);
    return format_.write(options_, rows, has_header_ ? sink_ : waiting_);
  }

  absl::Status Finish() override {
    if (options_.rows.value_or(count_) != count_) {
      return absl::InternalError(absl::StrFormat("%d rows came of %d", count_, *options_.rows));
    }
    if (has_header_) return absl::OkStatus();
    RB_RETURN_IF_ERROR(sink_.Write(format_.header(options_, count_)));
    return waiting_.MoveTo(sink_);
  }

 private:
  const Format format_;
  const WriteOptions options_;
  Sink& sink_;
  SpillFile waiting_;
  int64_t count_ = 0;
  bool has_header_ = false;
};

}  // namespace

bool TakesKeys(FileFormat format) {
  return format != FileFormat::kNpy && format != FileFormat::kMatrixMarket &&
         format != FileFormat::kProjector;
}

bool NeedsKeys(FileFormat format) {
  return format == FileFormat::kWord2vec || format == FileFormat::kWord2vecBinary ||
         format == FileFormat::kGlove;
}

absl::StatusOr<std::unique_ptr<RowWriter>> MakeWriter(FileFormat format, Sink& sink,
                                                      WriteOptions options) {
  const bool has_columns = format == FileFormat::kJsonLines || NeedsArrow(format);
  if (options.tensor.empty()) {
    const bool numbered = options.vectors == VectorColumns::kColumns;
    options.tensor = numbered ? "v" : has_columns ? "embedding" : "weight";
  }
  if (has_columns) RB_RETURN_IF_ERROR(CheckArrayName(options.tensor));
  if (has_columns && (options.tensor == "id" || options.tensor == "key")) {
    return Fault("the column of values cannot be named '%s'", options.tensor);
  }
  const auto header_first = [&](HeaderFirstWriter::Format parts) {
    return std::make_unique<HeaderFirstWriter>(parts, sink, options);
  };
  switch (format) {
    case FileFormat::kNpy:
      return header_first({NpyHeader, WriteNpyRows});
    case FileFormat::kNpz:
      RB_RETURN_IF_ERROR(CheckArrayName(options.tensor));
      return MakeNpzWriter(sink, options);
    case FileFormat::kSafetensors:
      RB_RETURN_IF_ERROR(CheckArrayName(options.tensor));
      return MakeSafetensorsWriter(sink, options);
    case FileFormat::kWord2vec:
      return header_first({Word2vecHeader, WriteWord2vecRows});
    case FileFormat::kWord2vecBinary:
      return header_first({Word2vecHeader, WriteWord2vecBinaryRows});
    case FileFormat::kGlove:
      return MakeGloveWriter(sink, options);
    case FileFormat::kCsv:
      return MakeDelimitedWriter(',', sink, options);
    case FileFormat::kTsv:
    case FileFormat::kProjector:
      return MakeDelimitedWriter('\t', sink, options);
    case FileFormat::kMatrixMarket:
      return MakeMatrixMarketWriter(sink, options);
    case FileFormat::kJsonLines:
      return MakeJsonLinesWriter(sink, options);
    case FileFormat::kParquet:
    case FileFormat::kArrow:
      return MakeArrowWriter(format, sink, options);
  }
  return Fault("%d is not a format", static_cast<int>(format));
}

}  // namespace rowbank::formats
