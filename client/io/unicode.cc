#include "client/io/unicode.h"

#include <bit>
#include <utility>

#include "core/status.h"

namespace rowbank::formats {
namespace {

class Utf16Source : public DecodedSource {
 public:
  Utf16Source(std::shared_ptr<Source> source, bool big_endian)
      : source_(std::move(source)), big_endian_(big_endian), cursor_(source_) {}

  uint64_t max_size() const override { return source_->max_size() / 2 * 3; }

 private:
  absl::Status Restart() override {
    cursor_ = Cursor(source_);
    text_.clear();
    return absl::OkStatus();
  }

  char32_t TakeUnit() {
    const auto first = static_cast<uint8_t>(cursor_.ahead()[0]);
    const auto second = static_cast<uint8_t>(cursor_.ahead()[1]);
    cursor_.Skip(2);
    return big_endian_ ? first << 8 | second : second << 8 | first;
  }

  absl::StatusOr<size_t> Decode(std::span<char> out) override {
    while (text_.size() < out.size()) {
      if (cursor_.ahead().size() < 4) RB_RETURN_IF_ERROR(cursor_.Need(4).status());
      if (cursor_.ahead().empty()) break;
      if (cursor_.ahead().size() == 1) return Fault("the UTF-16 text is cut short");
      char32_t code = TakeUnit();
      if (code >> 10 == 0xd800 >> 10 && cursor_.ahead().size() >= 2) {
        const char32_t low = TakeUnit();
        if (low >> 10 == 0xdc00 >> 10) code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
      }
      if (!AppendUtf8(code, text_)) {
        return Fault("the UTF-16 text is damaged before byte %d", cursor_.offset());
      }
    }
    const size_t count = text_.copy(out.data(), out.size());
    text_.erase(0, count);
    return count;
  }

  const std::shared_ptr<Source> source_;
  const bool big_endian_;
  Cursor cursor_;
  std::string text_;  // Decoded, and not yet given.
};

// Whether `start` is ASCII with a NUL at every other byte, from `first` on.
bool HasAlternateNuls(std::string_view start, size_t first) {
  for (size_t i = 0; i < start.size(); ++i) {
    if ((start[i] == '\0') != (i % 2 == first)) return false;
  }
  return start.size() >= 8;
}

}  // namespace

bool AppendUtf8(char32_t code, std::string& text) {
  if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return false;
  const int more = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  constexpr char32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLeads[more] | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
  return true;
}

std::u32string ToUtf32(std::string_view text) {
  std::u32string codes;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    const int ones = std::countl_one(byte);
    if (ones == 1) {
      codes.back() = codes.back() << 6 | (byte & 0x3f);
    } else {
      codes += static_cast<char32_t>(byte & 0x7f >> ones);
    }
  }
  return codes;
}

bool HasByteOrderMark(std::string_view start) {
  return start.starts_with(kByteOrderMark) || start.starts_with("\xff\xfe") ||
         start.starts_with("\xfe\xff");
}

absl::StatusOr<std::shared_ptr<Source>> WithoutUtf16(std::shared_ptr<Source> source) {
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 16));
  if (start.starts_with(std::string_view("\xff\xfe\0\0", 4))) {
    return Fault("the text is UTF-32: save it as UTF-8");
  }
  const bool big_endian = start.starts_with("\xfe\xff") || HasAlternateNuls(start, 0);
  if (!big_endian && !start.starts_with("\xff\xfe") && !HasAlternateNuls(start, 1)) return source;
  return std::make_shared<Utf16Source>(std::move(source), big_endian);
}

}  // namespace rowbank::formats
