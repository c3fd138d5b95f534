#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/formats/matrix_market.h"
#include "client/formats/numbers.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

constexpr size_t kTransposedValues = size_t{4} << 20;

// The file goes column by column. So rows wait in blocks, each of which lies that way.
class MatrixWriter : public RowWriter {
 public:
  MatrixWriter(Sink& sink, const WriteOptions& options)
      : sink_(sink),
        dim_(options.dim),
        block_rows_(kTransposedValues / dim_),
        spill_(options.scratch) {}

  absl::Status Write(const RowBatch& rows) override {
    for (std::span<const float> rest = rows.values; !rest.empty();) {
      const size_t count = std::min(rest.size(), block_rows_ * dim_ - block_.size());
      block_.insert(block_.end(), rest.begin(), rest.begin() + static_cast<ptrdiff_t>(count));
      rest = rest.subspan(count);
      if (block_.size() == block_rows_ * dim_) RB_RETURN_IF_ERROR(EndBlock());
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    RB_RETURN_IF_ERROR(EndBlock());
    std::string text =
        absl::StrCat("%%MatrixMarket matrix array real general\n", rows_, " ", dim_, "\n");
    for (size_t column = 0; column < dim_; ++column) {
      for (uint64_t first = 0; first < rows_; first += block_rows_) {
        block_.resize(std::min<uint64_t>(block_rows_, rows_ - first));
        const uint64_t offset = (first * dim_ + column * block_.size()) * sizeof(float);
        RB_RETURN_IF_ERROR(spill_.ReadExactly(offset, AsChars(std::span(block_))));
        for (const float& value : block_) {
          AppendValues({&value, 1}, ' ', text);
          text += '\n';
          RB_RETURN_IF_ERROR(sink_.WriteIfFull(text));
        }
      }
    }
    return sink_.Write(text);
  }

 private:
  absl::Status EndBlock() {
    std::vector<float> values(block_.size() / dim_);
    for (size_t column = 0; column < dim_; ++column) {
      for (size_t row = 0; row < values.size(); ++row) values[row] = block_[row * dim_ + column];
      RB_RETURN_IF_ERROR(spill_.Write(AsText(std::span(values))));
    }
    rows_ += values.size();
    block_.clear();
    return absl::OkStatus();
  }

  Sink& sink_;
  const size_t dim_;
  const size_t block_rows_;
  SpillFile spill_;
  std::vector<float> block_;
  uint64_t rows_ = 0;  // In the spill.
};

}  // namespace

std::unique_ptr<RowWriter> MakeMatrixMarketWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<MatrixWriter>(sink, options);
}

absl::Status WriteMatrixMarket(int64_t rows, int columns, int64_t count, Sorter<Entry>& entries,
                               Sink& sink) {
  std::string text = absl::StrCat("%%MatrixMarket matrix coordinate real general\n", rows, " ",
                                  columns, " ", count, "\n");
  RB_RETURN_IF_ERROR(entries.Walk([&](const Entry& entry) {
    absl::StrAppend(&text, entry.row + 1, " ", entry.column + 1, " ");
    AppendValues({&entry.value, 1}, ' ', text);
    text += '\n';
    return sink.WriteIfFull(text);
  }));
  return sink.Write(text);
}

}  // namespace rowbank::formats
