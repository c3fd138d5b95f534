#include "client/formats/writer.h"

#include "client/formats/delimited.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/safetensors.h"
#include "client/formats/word2vec_binary.h"
#include "client/formats/word2vec_text.h"
#include "core/status.h"

namespace rowbank::formats {

bool TakesKeys(FileFormat format) {
  return format != FileFormat::kNpy && format != FileFormat::kMatrixMarket &&
         format != FileFormat::kProjector;
}

bool NeedsKeys(FileFormat format) {
  return format == FileFormat::kWord2vec || format == FileFormat::kWord2vecBinary ||
         format == FileFormat::kGlove;
}

absl::StatusOr<std::unique_ptr<RowWriter>> MakeWriter(FileFormat format, Sink& sink,
                                                      const WriteOptions& options) {
  switch (format) {
    case FileFormat::kNpy:
      return MakeNpyWriter(sink, options);
    case FileFormat::kNpz:
      RB_RETURN_IF_ERROR(CheckArrayName(options.tensor));
      return MakeNpzWriter(sink, options);
    case FileFormat::kSafetensors:
      RB_RETURN_IF_ERROR(CheckArrayName(options.tensor));
      return MakeSafetensorsWriter(sink, options);
    case FileFormat::kWord2vec:
      return MakeWord2vecWriter(sink, options);
    case FileFormat::kWord2vecBinary:
      return MakeWord2vecBinaryWriter(sink, options);
    case FileFormat::kGlove:
      return MakeGloveWriter(sink, options);
    case FileFormat::kCsv:
      return MakeDelimitedWriter(',', sink, options);
    case FileFormat::kTsv:
    case FileFormat::kProjector:
      return MakeDelimitedWriter('\t', sink, options);
    case FileFormat::kMatrixMarket:
      return MakeMatrixMarketWriter(sink, options);
  }
  return Fault("%d is not a format", static_cast<int>(format));
}

absl::Status HeadedWriter::Write(const RowBatch& rows) {
  if (!has_header_ && options_.rows) {
    RB_RETURN_IF_ERROR(sink_.Write(Header(*options_.rows)));
    has_header_ = true;
  }
  count_ += std::ssize(rows.ids);
  return WriteRows(rows, has_header_ ? sink_ : waiting_);
}

absl::Status HeadedWriter::Finish() {
  if (options_.rows.value_or(count_) != count_) {
    return absl::InternalError(absl::StrFormat("%d rows came of %d", count_, *options_.rows));
  }
  if (has_header_) return absl::OkStatus();
  RB_RETURN_IF_ERROR(sink_.Write(Header(count_)));
  return waiting_.MoveTo(sink_);
}

}  // namespace rowbank::formats
