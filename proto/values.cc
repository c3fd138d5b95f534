#include "proto/values.h"

#include <cstring>

namespace rowbank::wire {
namespace {

struct Header {
  int64_t id;
  uint32_t chunk;
  uint32_t size_and_kind;  // The kind is the top byte.
};
static_assert(sizeof(Header) == kValueHeaderBytes);

size_t Padded(size_t size) { return (size + 7) / 8 * 8; }

}  // namespace

void AppendValue(const Value& value, std::string& page) {
  const auto size = static_cast<uint32_t>(value.bytes.size());
  const Header header = {value.key.id, value.key.chunk, size | uint32_t{value.key.kind} << 24};
  page.append(reinterpret_cast<const char*>(&header), sizeof(header));
  page.append(value.bytes);
  page.append(Padded(size) - size, '\0');
}

absl::StatusOr<std::vector<Value>> ParseValues(std::string_view page) {
  if (page.size() > kMaxPageBytes) return absl::InvalidArgumentError("a page is too large");
  std::vector<Value> values;
  while (!page.empty()) {
    Header header = {};
    page.copy(reinterpret_cast<char*>(&header), sizeof(header));
    const size_t size = header.size_and_kind & 0xffffff;
    if (size > kPageBytes || sizeof(header) + Padded(size) > page.size()) {
      return absl::InvalidArgumentError("a value runs past the end of its page");
    }
    const ValueKey key = {static_cast<uint8_t>(header.size_and_kind >> 24), header.id,
                          header.chunk};
    values.push_back({key, page.substr(sizeof(header), size)});
    page.remove_prefix(sizeof(header) + Padded(size));
  }
  return values;
}

}  // namespace rowbank::wire
