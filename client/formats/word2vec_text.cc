#include "client/formats/word2vec_text.h"

#include "client/formats/key_list.h"
#include "client/formats/numbers.h"
#include "client/io/unicode.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

absl::Status WriteLines(const RowBatch& rows, size_t dim, Sink& sink) {
  std::string text;
  for (size_t i = 0; i < rows.ids.size(); ++i) {
    RB_RETURN_IF_ERROR(AppendWord(rows, i, text));
    AppendValues(rows.values.subspan(i * dim, dim), ' ', text);
    text += '\n';
    RB_RETURN_IF_ERROR(sink.WriteIfFull(text));
  }
  return sink.Write(text);
}

class Word2vecWriter : public HeadedWriter {
 public:
  using HeadedWriter::HeadedWriter;

 private:
  std::string Header(int64_t rows) const override { return Word2vecHeader(rows, options().dim); }
  absl::Status WriteRows(const RowBatch& rows, Sink& out) override {
    return WriteLines(rows, options().dim, out);
  }
};

class GloveWriter : public RowWriter {
 public:
  GloveWriter(Sink& sink, int dim) : sink_(sink), dim_(dim) {}

  absl::Status Write(const RowBatch& rows) override {
    if (is_empty_ && !rows.ids.empty()) {
      const std::string key = KeyText(rows, 0);
      if (HasByteOrderMark(key)) {
        return Fault("the key %s would be taken for a byte-order mark: word2vec takes it",
                     Quoted(key));
      }
      is_empty_ = false;
    }
    return WriteLines(rows, dim_, sink_);
  }
  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  Sink& sink_;
  const int dim_;
  bool is_empty_ = true;
};

}  // namespace

std::string Word2vecHeader(int64_t rows, int dim) { return absl::StrFormat("%d %d\n", rows, dim); }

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

std::unique_ptr<RowWriter> MakeWord2vecWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<Word2vecWriter>(sink, options);
}

std::unique_ptr<RowWriter> MakeGloveWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<GloveWriter>(sink, options.dim);
}

}  // namespace rowbank::formats
