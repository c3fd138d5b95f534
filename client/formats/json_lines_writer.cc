#include <nlohmann/json.hpp>
#include <string>

#include "client/formats/json_lines.h"
#include "client/formats/key_list.h"
#include "client/formats/numbers.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

class JsonLinesWriter : public RowWriter {
 public:
  JsonLinesWriter(Sink& sink, const WriteOptions& options)
      : sink_(sink), options_(options), field_(nlohmann::json(options.tensor).dump() + ":[") {}

  absl::Status Write(const RowBatch& rows) override {
    for (size_t i = 0; i < rows.ids.size(); ++i) {
      text_ += '{';
      if (options_.names == RowNames::kIds) text_ += "\"id\":" + std::to_string(rows.ids[i]) + ',';
      if (options_.names == RowNames::kStrings) {
        RB_RETURN_IF_ERROR(CheckUtf8Key((*rows.keys)[i], FileFormat::kJsonLines));
        text_ += "\"key\":" + nlohmann::json((*rows.keys)[i]).dump() + ',';
      }
      text_ += field_;
      AppendValues(rows.values.subspan(i * options_.dim, options_.dim), ',', text_);
      text_ += "]}\n";
      RB_RETURN_IF_ERROR(sink_.WriteIfFull(text_));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override { return sink_.Write(text_); }

 private:
  Sink& sink_;
  const WriteOptions options_;
  const std::string field_;
  std::string text_;
};

}  // namespace

std::unique_ptr<RowWriter> MakeJsonLinesWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<JsonLinesWriter>(sink, options);
}

}  // namespace rowbank::formats
