#include "client/formats/npy.h"

#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "client/formats/numbers.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using Kind = Element::Kind;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxNpyHeaderBytes = 65'535;
constexpr size_t kAlignment = 64;

// What follows `key` and its colon in a dict, or nothing.
std::string_view ValueOf(std::string_view dict, const std::string& key) {
  size_t at = dict.find("'" + key + "'");
  if (at == std::string_view::npos) at = dict.find('"' + key + '"');
  if (at == std::string_view::npos) return {};
  const std::string_view rest = Trimmed(dict.substr(at + key.size() + 2));
  return rest.starts_with(':') ? Trimmed(rest.substr(1)) : std::string_view();
}

std::optional<std::vector<uint64_t>> ParseShape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) return std::nullopt;
  std::vector<uint64_t> shape;
  for (text = Trimmed(text.substr(1, end - 1)); !text.empty();) {
    std::string_view number = Trimmed(text.substr(0, text.find(',')));
    text = Trimmed(text.substr(std::min(text.find(','), text.size() - 1) + 1));
    if (number.ends_with('L')) number.remove_suffix(1);  // From Python 2.
    const std::optional<uint64_t> size = ParseCount(number);
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

std::optional<Element> ParseElement(std::string_view text) {
  if (text.starts_with('[')) return Element{.name = "records"};
  if (!text.starts_with('\'') && !text.starts_with('"')) return std::nullopt;
  const std::string_view descr = text.substr(1, text.find(text[0], 1) - 1);
  if (descr.size() < 2 || std::string_view("<>|=").find(descr[0]) == std::string_view::npos) {
    return std::nullopt;
  }
  const char letter = descr[1];
  if (letter == 'O') return Element{.name = "pickled Python objects"};
  const uint64_t size = ParseCount(descr.substr(2)).value_or(UINT64_MAX);
  const bool big = descr[0] == '>';
  const bool word = std::has_single_bit(size) && size <= 8;
  const auto named = [&](const char* stem) { return stem + std::to_string(8 * size); };
  if (letter == 'f' && word && size > 1) return Element{Kind::kFloat, size, big, named("float")};
  if (letter == 'i' && word) return Element{Kind::kSigned, size, big, named("int")};
  if (letter == 'u' && word) return Element{Kind::kUnsigned, size, big, named("uint")};
  if (letter == 'b' && size == 1) return Element{Kind::kUnsigned, 1, false, "bool"};
  if (letter == 'S' && size <= UINT32_MAX) return Element{Kind::kBytes, size, false, "bytes"};
  if (letter == 'U' && size <= UINT32_MAX) return Element{Kind::kUnicode, 4 * size, big, "strings"};
  return Element{.name = letter == 'c' ? "complex numbers" : "the type " + Quoted(descr)};
}

}  // namespace

bool IsNpy(std::string_view start) { return start.starts_with(kMagic); }

absl::StatusOr<Array> ReadNpyHeader(std::shared_ptr<Source> source) {
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 12));
  if (!IsNpy(start)) return Fault("the file does not begin as an .npy file does");
  if (start.size() < 12) return Fault("the .npy header is cut short");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) return Fault("version %d of .npy is not known", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  if (length > kMaxNpyHeaderBytes) {
    return Fault("the .npy header claims %d bytes, and the limit is %d", length,
                 kMaxNpyHeaderBytes);
  }
  RB_ASSIGN_OR_RETURN(const std::string dict, source->Peek(8 + length_bytes, length));
  if (dict.size() < length) return Fault("the .npy header is cut short");

  std::optional<Element> element = ParseElement(ValueOf(dict, "descr"));
  std::optional<std::vector<uint64_t>> shape = ParseShape(ValueOf(dict, "shape"));
  const std::string_view order = ValueOf(dict, "fortran_order");
  if (!element || !shape || (!order.starts_with("True") && !order.starts_with("False"))) {
    return Fault("the .npy header is damaged: %s", Quoted(Trimmed(dict)));
  }
  return Array{.element = *std::move(element),
               .shape = *std::move(shape),
               .column_major = order.starts_with("True"),
               .source = std::move(source),
               .offset = 8 + length_bytes + length,
               .ends_source = true};
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenNpy(std::shared_ptr<Source> source,
                                                   const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(Array array, ReadNpyHeader(std::move(source)));
  return OpenArray(std::move(array), FileFormat::kNpy, options.scratch);
}

std::string NpyHeader(const std::string& descr, const std::vector<int64_t>& shape) {
  std::string dict =
      absl::StrFormat("{'descr': '%s', 'fortran_order': False, 'shape': (%s%s), }", descr,
                      absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
  dict.append(kAlignment - 1 - (kMagic.size() + 4 + dict.size()) % kAlignment, ' ') += '\n';
  const char sizes[] = {1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)};
  return std::string(kMagic).append(sizes, sizeof(sizes)) + dict;
}

std::string NpyHeader(const WriteOptions& options, int64_t rows) {
  return NpyHeader(options.dtype == Dtype::kFloat16 ? "<f2" : "<f4", {rows, options.dim});
}

absl::Status WriteNpyRows(const WriteOptions& options, const RowBatch& rows, Sink& sink) {
  return WriteAs(options.dtype == Dtype::kFloat16 ? options.dtype : Dtype::kFloat32, rows.values,
                 sink);
}

}  // namespace rowbank::formats
