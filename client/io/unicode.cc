#include "client/io/unicode.h"

#include <iconv.h>
#include <utf8proc.h>

#include <cstdint>
#include <utility>

#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

class IconvSource : public DecodedSource {
 public:
  IconvSource(std::shared_ptr<Source> source, std::string encoding, iconv_t converter)
      : source_(std::move(source)),
        encoding_(std::move(encoding)),
        converter_(converter),
        cursor_(source_) {}
  ~IconvSource() override { iconv_close(converter_); }

  uint64_t max_size() const override { return 4 * source_->max_size(); }

 private:
  absl::Status Restart() override {
    cursor_ = Cursor(source_);
    converted_ = {};
    iconv(converter_, nullptr, nullptr, nullptr, nullptr);
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Decode(std::span<char> out) override {
    constexpr size_t kLongestCharacter = 16;
    while (converted_.empty()) {
      RB_RETURN_IF_ERROR(cursor_.Need(kLongestCharacter).status());
      const std::string_view ahead = cursor_.ahead();
      char* in = const_cast<char*>(ahead.data());
      size_t left = ahead.size();
      char* end = buffer_.data();
      size_t room = buffer_.size();
      // Without input, iconv gives up any character that it has held back.
      iconv(converter_, ahead.empty() ? nullptr : &in, &left, &end, &room);
      cursor_.Skip(ahead.size() - left);
      converted_ = {buffer_.data(), end};
      if (ahead.empty()) break;
      if (left == ahead.size()) {
        return Fault("the text is not %s, or is damaged or cut short, at byte %d",
                     Printable(encoding_), cursor_.offset());
      }
    }
    const size_t count = converted_.copy(out.data(), out.size());
    converted_.remove_prefix(count);
    return count;
  }

  const std::shared_ptr<Source> source_;
  const std::string encoding_;
  iconv_t converter_;
  Cursor cursor_;
  std::string buffer_ = std::string(kChunkSize, '\0');
  std::string_view converted_;  // The part of buffer_ that has not been read yet.
};

}  // namespace

bool AppendUtf8(char32_t code, std::string& text) {
  const auto point = static_cast<utf8proc_int32_t>(code);
  if (!utf8proc_codepoint_valid(point)) return false;
  utf8proc_uint8_t bytes[4];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(point, bytes));
  return true;
}

std::u32string ToUtf32(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) codes += TakeCharacter(text).code;
  return codes;
}

std::string_view MarkedEncoding(std::string_view start) {
  if (start.starts_with(kUtf8ByteOrderMark)) return "UTF-8";
  if (start.starts_with(std::string_view("\xff\xfe\0\0", 4))) return "UTF-32LE";
  if (start.starts_with(std::string_view("\0\0\xfe\xff", 4))) return "UTF-32BE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  return start.starts_with("\xfe\xff") ? "UTF-16BE" : "";
}

absl::StatusOr<std::shared_ptr<Source>> ConvertToUtf8(std::shared_ptr<Source> source,
                                                      std::string encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return Fault("%s is not an encoding that iconv knows, such as UTF-16LE or WINDOWS-1252",
                 Quoted(encoding));
  }
  return std::make_shared<IconvSource>(std::move(source), std::move(encoding), converter);
}

}  // namespace rowbank::formats
