#include "client/formats/word2vec_text.h"

#include <utility>

#include "client/formats/key_list.h"
#include "client/formats/numbers.h"
#include "client/io/unicode.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

class GloveWriter : public RowWriter {
 public:
  GloveWriter(Sink& sink, WriteOptions options) : sink_(sink), options_(std::move(options)) {}

  absl::Status Write(const RowBatch& rows) override {
    if (is_empty_ && !rows.ids.empty()) {
      const std::string key = KeyText(rows, 0);
      if (!MarkedEncoding(key).empty()) {
        return Fault("the key %s would be taken for a byte-order mark: word2vec takes it",
                     Quoted(key));
      }
      is_empty_ = false;
    }
    return WriteWord2vecRows(options_, rows, sink_);
  }
  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  Sink& sink_;
  const WriteOptions options_;
  bool is_empty_ = true;
};

}  // namespace

std::string Word2vecHeader(const WriteOptions& options, int64_t rows) {
  return absl::StrFormat("%d %d\n", rows, options.dim);
}

absl::Status AppendWord(const RowBatch& rows, size_t i, std::string& text) {
  const std::string key = KeyText(rows, i);
  if (key.empty() || key.find_first_of(std::string_view(" \t\r\n\0", 5)) != std::string::npos) {
    return Fault(
        "word2vec and GloVe files cannot hold the key %s, which is empty or has a blank, a line "
        "break or a NUL: safetensors and CSV take any key",
        Quoted(key));
  }
  text.append(key) += ' ';
  return absl::OkStatus();
}

absl::Status WriteWord2vecRows(const WriteOptions& options, const RowBatch& rows, Sink& sink) {
  const size_t dim = options.dim;
  std::string text;
  for (size_t i = 0; i < rows.ids.size(); ++i) {
    RB_RETURN_IF_ERROR(AppendWord(rows, i, text));
    AppendValues(rows.values.subspan(i * dim, dim), ' ', text);
    text += '\n';
    RB_RETURN_IF_ERROR(sink.WriteIfFull(text));
  }
  return sink.Write(text);
}

std::unique_ptr<RowWriter> MakeGloveWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<GloveWriter>(sink, options);
}

}  // namespace rowbank::formats
