#include "client/formats/safetensors.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "client/formats/array.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using Json = nlohmann::json;
using Kind = Element::Kind;

// Room for about 50,000 tensors. Parsed, a header takes many times its size.
constexpr uint64_t kMaxJsonBytes = uint64_t{8} << 20;
constexpr size_t kLengthBytes = sizeof(uint64_t);

struct Type {
  const char* code;
  Kind kind;
  size_t size;
  const char* name;
};

constexpr Type kTypes[] = {
    {"F64", Kind::kFloat, 8, "float64"},   {"F32", Kind::kFloat, 4, "float32"},
    {"F16", Kind::kFloat, 2, "float16"},   {"BF16", Kind::kBfloat, 2, "bfloat16"},
    {"I64", Kind::kSigned, 8, "int64"},    {"I32", Kind::kSigned, 4, "int32"},
    {"I16", Kind::kSigned, 2, "int16"},    {"I8", Kind::kSigned, 1, "int8"},
    {"U64", Kind::kUnsigned, 8, "uint64"}, {"U32", Kind::kUnsigned, 4, "uint32"},
    {"U16", Kind::kUnsigned, 2, "uint16"}, {"U8", Kind::kUnsigned, 1, "uint8"},
    {"BOOL", Kind::kUnsigned, 1, "bool"},
};

Element ElementOf(const std::string& code) {
  for (const Type& type : kTypes) {
    if (code == type.code) return {type.kind, type.size, false, type.name};
  }
  return {.name = "the type " + Quoted(code)};
}

const char* CodeOf(Dtype dtype) {
  for (const Type& type : kTypes) {
    if (NameOf(dtype) == type.name) return type.code;
  }
  return "";
}

std::optional<std::vector<uint64_t>> Counts(const Json& fields, const char* name) {
  const auto list = fields.find(name);
  if (list == fields.end() || !list->is_array()) return std::nullopt;
  std::vector<uint64_t> counts;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned()) return std::nullopt;
    counts.push_back(item.get<uint64_t>());
  }
  return counts;
}

// `start` is where the tensors' bytes do.
absl::StatusOr<Array> ArrayOf(const std::string& name, const Json& fields,
                              const std::shared_ptr<Source>& source, uint64_t start) {
  const auto shape = Counts(fields, "shape");
  const auto offsets = Counts(fields, "data_offsets");
  const auto dtype = fields.find("dtype");
  if (!shape || !offsets || offsets->size() != 2 || (*offsets)[0] > (*offsets)[1] ||
      dtype == fields.end() || !dtype->is_string()) {
    return Fault("the safetensors header is damaged at %s", Quoted(name));
  }
  Array array = {.name = name, .element = ElementOf(*dtype), .shape = *shape, .source = source};
  if ((*offsets)[1] > source->max_size() - start) {
    return Fault("the header puts %s beyond the end of the file: is it cut short?",
                 array.Describe());
  }
  array.offset = start + (*offsets)[0];
  const uint64_t given = (*offsets)[1] - (*offsets)[0];
  uint64_t needed = array.element.size;
  bool overflows = false;
  for (const uint64_t size : *shape) overflows |= __builtin_mul_overflow(needed, size, &needed);
  if (array.element.kind != Kind::kOther && (overflows || needed != given)) {
    return Fault("the header gives %s %s, which is not its size in %s", array.Describe(),
                 Counted(given, "byte"), array.element.name);
  }
  return array;
}

// The tensors go from the widest type to the narrowest, which keeps each of them aligned.
class SafetensorsWriter : public RowWriter {
 public:
  SafetensorsWriter(Sink& sink, const WriteOptions& options)
      : sink_(sink),
        options_(options),
        streams_(options.rows && options.names == RowNames::kPositions),
        integers_(options.scratch),
        values_(options.scratch),
        keys_(options.scratch) {}

  absl::Status Write(const RowBatch& rows) override {
    if (streams_) RB_RETURN_IF_ERROR(WriteHeaderOnce(*options_.rows));
    count_ += std::ssize(rows.ids);
    if (options_.names == RowNames::kIds) RB_RETURN_IF_ERROR(integers_.Write(AsText(rows.ids)));
    for (size_t i = 0; options_.names == RowNames::kStrings && i < rows.ids.size(); ++i) {
      RB_RETURN_IF_ERROR(WriteKeyOffset());
      RB_RETURN_IF_ERROR(keys_.Write((*rows.keys)[i]));
    }
    return WriteAs(options_.dtype, rows.values, streams_ ? sink_ : values_);
  }

  absl::Status Finish() override {
    if (options_.names == RowNames::kStrings) RB_RETURN_IF_ERROR(WriteKeyOffset());
    RB_RETURN_IF_ERROR(WriteHeaderOnce(count_));
    for (SpillFile* spill : {&integers_, &values_, &keys_})
      RB_RETURN_IF_ERROR(spill->MoveTo(sink_));
    return absl::OkStatus();
  }

 private:
  absl::Status WriteKeyOffset() {
    const uint64_t offset = keys_.size();
    return integers_.Write(AsText(std::span(&offset, 1)));
  }

  absl::Status WriteHeaderOnce(uint64_t rows) {
    if (std::exchange(has_header_, true)) return absl::OkStatus();
    Json header = Json::object();
    uint64_t end = 0;
    const auto add = [&](const std::string& name, const char* code, std::vector<uint64_t> shape) {
      uint64_t size = ElementOf(code).size;
      for (const uint64_t length : shape) size *= length;
      header[name] = {{"dtype", code}, {"shape", shape}, {"data_offsets", {end, end + size}}};
      end += size;
    };
    if (options_.names == RowNames::kIds) add(kIdsArray, "I64", {rows});
    if (options_.names == RowNames::kStrings) add(kKeyOffsetsArray, "I64", {rows + 1});
    add(options_.tensor, CodeOf(options_.dtype), {rows, static_cast<uint64_t>(options_.dim)});
    if (options_.names == RowNames::kStrings) add(kKeysArray, "U8", {keys_.size()});
    std::string text = header.dump();
    text.resize((text.size() + 7) / 8 * 8, ' ');
    const uint64_t length = text.size();
    return sink_.Write(text.insert(0, AsText(std::span(&length, 1))));
  }

  Sink& sink_;
  const WriteOptions options_;
  const bool streams_;  // Whether the header can be written first.
  SpillFile integers_;  // Ids, or the keys' offsets.
  SpillFile values_;
  SpillFile keys_;
  int64_t count_ = 0;
  bool has_header_ = false;
};

}  // namespace

bool IsSafetensors(std::string_view start) {
  if (start.size() <= kLengthBytes || start[kLengthBytes] != '{') return false;
  // The others are for a length that is absurd.
  return start[kLengthBytes - 1] == '\0' || start.substr(kLengthBytes) == "{}" ||
         start.find("\"dtype\"") != std::string_view::npos;
}

absl::StatusOr<std::vector<Array>> ListSafetensors(std::shared_ptr<Source> source,
                                                   const Scratch& scratch) {
  uint64_t length = 0;
  RB_RETURN_IF_ERROR(source->ReadExactly(0, AsChars(std::span(&length, 1))));
  if (length > kMaxJsonBytes) {
    return Fault("the safetensors header claims %d bytes, and the limit is %s", length,
                 FormatBytes(kMaxJsonBytes));
  }
  // Keys and values are read by turns.
  RB_ASSIGN_OR_RETURN(source, SpillFile::Seekable(std::move(source), scratch));
  RB_ASSIGN_OR_RETURN(const std::string text, source->Peek(kLengthBytes, length));
  if (text.size() < length) return Fault("the safetensors header is cut short");
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Fault("the safetensors header is not a JSON object");
  std::vector<Array> arrays;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    RB_ASSIGN_OR_RETURN(arrays.emplace_back(),
                        ArrayOf(item.key(), item.value(), source, kLengthBytes + length));
  }
  return arrays;
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenSafetensors(std::shared_ptr<Source> source,
                                                           const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const auto arrays, ListSafetensors(std::move(source), options.scratch));
  return OpenOneOf(arrays, FileFormat::kSafetensors, options);
}

std::unique_ptr<RowWriter> MakeSafetensorsWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<SafetensorsWriter>(sink, options);
}

}  // namespace rowbank::formats
