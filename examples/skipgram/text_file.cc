#include "examples/skipgram/text_file.h"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <clocale>
#include <cwctype>
#include <memory>

#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::skipgram {
namespace {

absl::StatusOr<std::string> ReadBytes(const std::string& path, size_t max_bytes) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot open it");
  std::string bytes;
  std::string block(1 << 20, 0);
  while (bytes.size() < max_bytes) {
    const int count =
        gzread(file.get(), block.data(), std::min(block.size(), max_bytes - bytes.size()));
    int error = Z_OK;
    gzerror(file.get(), &error);
    if (error == Z_ERRNO) return absl::ErrnoToStatus(errno, "cannot read it");
    if (error != Z_OK) return absl::DataLossError("its gzip data is damaged or cut short");
    if (count == 0) break;
    bytes.append(block, 0, count);
  }
  return bytes;
}

// Converts to UTF-8, and hands each byte that is out of place to `stray`.
std::string Convert(std::string bytes, const char* encoding,
                    const std::function<std::string(char)>& stray) {
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open("UTF-8", encoding),
                                                          iconv_close);
  std::string text;
  char* in = bytes.data();
  for (size_t in_left = bytes.size(); in_left > 0;) {
    char block[4096];
    char* out = block;
    size_t out_left = sizeof(block);
    const bool stuck =
        iconv(converter.get(), &in, &in_left, &out, &out_left) == SIZE_MAX && errno != E2BIG;
    text.append(block, out);
    if (stuck) {
      text += stray(*in);
      const size_t unit = std::min<size_t>(in_left, encoding == std::string("UTF-16") ? 2 : 1);
      in += unit;
      in_left -= unit;
    }
  }
  return text;
}

std::string ToUtf8(std::string bytes) {
  const auto blank = [](char /*byte*/) { return " "; };
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return Convert(std::move(bytes), "UTF-16", blank);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  std::string windows[256];
  for (int byte = 0; byte < 256; ++byte) {
    windows[byte] = Convert(std::string(1, static_cast<char>(byte)), "WINDOWS-1252", blank);
  }
  return Convert(std::move(bytes), "UTF-8",
                 [&](char byte) { return windows[static_cast<unsigned char>(byte)]; });
}

// Removes the first character of some UTF-8.
char32_t TakeCharacter(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = std::clamp<size_t>(std::countl_one(lead), 1, text.size());
  char32_t character = length == 1 ? lead : lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) character = character << 6 | (text[i] & 0x3f);
  text.remove_prefix(length);
  return character;
}

void AppendCharacter(char32_t character, std::string& text) {
  const int more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>((more == 0 ? 0 : 0xff80 >> more) | character >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (character >> 6 * i & 0x3f));
}

// Removes what follows the ESC of a terminal's escape sequence, as ECMA-48 lays them out.
void SkipSequence(std::string_view& text) {
  const auto take = [&text](char low, char high) {
    const bool found = !text.empty() && text[0] >= low && text[0] <= high;
    if (found) text.remove_prefix(1);
    return found;
  };
  // A title or a link ends at a BEL, or at an ESC and a backslash, which is a sequence itself.
  if (take(']', ']')) {
    text.remove_prefix(std::min(text.find_first_of("\a\x1b\n"), text.size()));
    take('\a', '\a');
    return;
  }
  const bool has_parameters = take('[', '[');
  while (take(' ', has_parameters ? '?' : '/')) {
  }
  take('0', '~');
}

// Saved output has colour codes, and a manual page a character, a backspace and another for bold.
// Both may stand inside a word.
std::string WithoutStyles(std::string text) {
  size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const char c = rest[0];
    rest.remove_prefix(1);
    if (c == '\x1b') {
      SkipSequence(rest);
    } else if (c == '\b') {
      while (kept > 0) {
        if ((text[--kept] & 0xc0) != 0x80) break;
      }
    } else {
      text[kept++] = c;
    }
  }
  text.resize(kept);
  return text;
}

}  // namespace

absl::StatusOr<TextFile> ReadTextFile(const std::string& path, size_t max_bytes) {
  absl::StatusOr<std::string> bytes = ReadBytes(path, max_bytes + 1);
  RB_RETURN_IF_ERROR(Prefixed(Quoted(path), bytes.status()));
  const bool cut_short = bytes->size() > max_bytes;
  if (cut_short) bytes->pop_back();
  std::string text = ToUtf8(*std::move(bytes));
  if (text.find('\0') != std::string::npos || text.starts_with("%PDF-")) {
    return absl::InvalidArgumentError(Quoted(path) + " is not plain text; save it as UTF-8 text");
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  return TextFile{WithoutStyles(std::move(text)), cut_short};
}

void ForEachWord(std::string_view text, const std::function<void(const std::string&)>& visit) {
  static const auto unicode = [] {
    const auto utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return utf8 != nullptr ? utf8 : newlocale(LC_CTYPE_MASK, "C", nullptr);
  }();
  std::string word;
  bool has_letter = false;
  const auto finish = [&] {
    if (word.ends_with('\'')) word.pop_back();
    if (has_letter) visit(word);
    word.clear();
    has_letter = false;
  };
  while (!text.empty()) {
    const char32_t character = TakeCharacter(text);
    const bool accent = character >= 0x300 && character < 0x370;
    const bool apostrophe = character == '\'' || character == U'\u2019';
    if (iswalnum_l(character, unicode) != 0 || (accent && has_letter)) {
      has_letter |= iswalpha_l(character, unicode) != 0;
      AppendCharacter(towlower_l(character, unicode), word);
    } else if (apostrophe && has_letter && !word.ends_with('\'')) {
      word += '\'';
    } else if (character != U'\u00ad') {  // A soft hyphen only marks where a line may break.
      finish();
    }
  }
  finish();
}

}  // namespace rowbank::skipgram
