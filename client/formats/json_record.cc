#include "client/formats/json_record.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "client/io/bytes.h"
#include "core/text.h"
#include "rowbank/spec.h"

namespace rowbank::formats {
namespace {

class FieldCollector final : public nlohmann::json::json_sax_t {
 public:
  explicit FieldCollector(std::vector<JsonField>& fields) : fields_(fields) {}

  size_t error_at() const { return error_at_; }

  bool null() override { return depth_ == 1 || Number("", /*integer=*/true, NAN); }
  bool boolean(bool /*value*/) override { return Other(); }
  bool binary(binary_t& /*value*/) override { return Other(); }
  bool number_integer(number_integer_t value) override {
    return Number(std::to_string(value), /*integer=*/true, static_cast<float>(value));
  }
  bool number_unsigned(number_unsigned_t value) override {
    return Number(std::to_string(value), /*integer=*/true, static_cast<float>(value));
  }
  // The library has put the locale's decimal mark into the text.
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    float value = 0;
    if (!ParseValue(text, '.', value) && !ParseValue(text, ',', value)) value = INFINITY;
    return Number(text, /*integer=*/false, value);
  }
  bool string(string_t& text) override {
    if (depth_ != 1) return Other();
    fields_.back().type = JsonField::Type::kString;
    fields_.back().text = std::move(text);
    return true;
  }
  bool key(string_t& name) override {
    if (depth_ == 1) fields_.push_back({std::move(name)});
    return fields_.size() <= 2 * kMaxDim;
  }
  bool start_object(size_t /*size*/) override { return depth_++ == 0 || Other(); }
  bool start_array(size_t /*size*/) override {
    if (depth_++ != 1) return Other();
    fields_.back().type = JsonField::Type::kVector;
    return true;
  }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool parse_error(size_t at, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    error_at_ = at;
    return false;
  }

 private:
  // Each returns false for a value that is not within an object.
  bool Other() {
    if (!fields_.empty()) fields_.back().type = JsonField::Type::kOther;
    return !fields_.empty();
  }

  bool Number(const std::string& text, bool integer, float value) {
    if (fields_.empty()) return false;
    JsonField& field = fields_.back();
    if (depth_ == 1) {
      field.type = JsonField::Type::kNumber;
      field.text = text;
    }
    field.integers &= integer;
    field.values.push_back(value);
    return true;
  }

  std::vector<JsonField>& fields_;
  int depth_ = 0;
  size_t error_at_ = 0;
};

}  // namespace

absl::Status ParseJsonRecord(std::string_view line, std::vector<JsonField>& fields) {
  fields.clear();
  FieldCollector collector(fields);
  // The library takes a NUL for the end.
  const size_t nul = line.find('\0');
  if (nul == std::string_view::npos && nlohmann::json::sax_parse(line, &collector)) {
    return absl::OkStatus();
  }
  if (fields.size() > 2 * kMaxDim) return Fault("it has more than %d fields", 2 * kMaxDim);
  const size_t at = nul == std::string_view::npos ? collector.error_at() : nul + 1;
  if (at == 0) return Fault("it is not a JSON object, as each line of JSON Lines is");
  if (at > line.size()) return Fault("its object does not end there, as in JSON Lines it must");
  const std::string_view rest = line.substr(at - 1, 24);
  if (rest.starts_with("NaN") || rest.starts_with("Inf")) return Fault("a value is not finite");
  return Fault("it is not JSON from byte %d on, which is %s", at, Quoted(rest));
}

}  // namespace rowbank::formats
