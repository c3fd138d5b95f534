#include "examples/skipgram/text_file.h"

#include <utf8proc.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "core/text.h"
#include "examples/skipgram/dictionary.h"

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

bool IsContinuationByte(char byte) { return (byte & 0xc0) == 0x80; }

absl::Status CheckUtf8(std::string_view text) {
  for (int64_t line = 1; !text.empty();) {
    const Character character = TakeCharacter(text);
    if (!character.valid) {
      return absl::InvalidArgumentError(
          absl::StrFormat("line %d is not UTF-8; save the file as UTF-8 text", line));
    }
    if (character.code == '\n') ++line;
  }
  return absl::OkStatus();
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
        if (!IsContinuationByte(text[--kept])) break;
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
  std::string text = *std::move(bytes);
  const bool cut_short = text.size() > max_bytes;
  if (cut_short) {
    // The cut must not fall within a character.
    while (max_bytes > 0 && IsContinuationByte(text[max_bytes])) --max_bytes;
    text.resize(max_bytes);
  }
  if (text.find('\0') != std::string::npos || text.starts_with("%PDF-")) {
    return absl::InvalidArgumentError(Quoted(path) + " is not plain text; save it as UTF-8 text");
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  // GCIDE is ASCII but for three stray bytes, which only split the words that they are in.
  if (!IsDictionary(text)) RB_RETURN_IF_ERROR(Prefixed(Quoted(path), CheckUtf8(text)));
  return TextFile{WithoutStyles(std::move(text)), cut_short};
}

void ForEachWord(std::string_view text, const std::function<void(const std::string&)>& visit) {
  std::string word;
  bool has_letter = false;
  const auto finish = [&] {
    if (word.ends_with('\'')) word.pop_back();
    if (has_letter) visit(word);
    word.clear();
    has_letter = false;
  };
  while (!text.empty()) {
    const Character taken = TakeCharacter(text);
    const auto character = static_cast<utf8proc_int32_t>(taken.valid ? taken.code : U' ');
    const char* const category = utf8proc_category_string(character);  // Such as "Lu" or "Nd".
    const bool letter = category[0] == 'L';
    const bool digit = category[0] == 'N' && category[1] == 'd';
    const bool accent = category[0] == 'M';
    const bool apostrophe = character == '\'' || character == U'\u2019';
    if (letter || digit || (accent && has_letter)) {
      has_letter |= letter;
      utf8proc_uint8_t lower[4];
      word.append(reinterpret_cast<const char*>(lower),
                  utf8proc_encode_char(utf8proc_tolower(character), lower));
    } else if (apostrophe && has_letter && !word.ends_with('\'')) {
      word += '\'';
    } else if (character != U'\u00ad') {  // A soft hyphen only marks where a line may break.
      finish();
    }
  }
  finish();
}

}  // namespace rowbank::skipgram
