#include "client/io/lines.h"

#include <algorithm>
#include <string>

#include "client/io/unicode.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// The first CR or LF from `at` on, or else the end. It looks a little way at a time, since a file
// may have none of one of the two.
size_t FindEnding(std::string_view text, size_t at) {
  constexpr size_t kStep = 512;
  for (; at < text.size(); at += kStep) {
    const std::string_view piece = text.substr(at, kStep);
    const size_t feed = piece.find('\n');
    const size_t found = std::min(feed, piece.substr(0, feed).find('\r'));
    if (found != std::string_view::npos) return at + found;
  }
  return text.size();
}

}  // namespace

absl::StatusOr<Lines> Lines::Open(std::shared_ptr<Source> source, std::string_view encoding) {
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 4));
  const std::string_view marked = MarkedEncoding(start);
  if (!marked.empty()) encoding = marked;
  if (!encoding.empty() && marked != "UTF-8") {
    RB_ASSIGN_OR_RETURN(source, ConvertToUtf8(std::move(source), std::string(encoding)));
  }
  Cursor cursor(std::move(source));
  RB_RETURN_IF_ERROR(cursor.Need(kUtf8ByteOrderMark.size()).status());
  if (cursor.ahead().starts_with(kUtf8ByteOrderMark)) cursor.Skip(kUtf8ByteOrderMark.size());
  return Lines(std::move(cursor), !encoding.empty());
}

absl::Status Lines::CheckNoNul() const {
  if (has_encoding_ || text().find('\0') == std::string_view::npos) return absl::OkStatus();
  return Fault(
      "line %d has a NUL byte, so the file is not text, or is UTF-16 without a byte-order mark: "
      "save it as UTF-8, or name its encoding, as with --encoding=UTF-16LE",
      number_);
}

absl::StatusOr<bool> Lines::Next() {
  cursor_.Skip(std::exchange(size_, 0) + std::exchange(ending_size_, 0));
  // A CR needs the byte after it too.
  for (bool more = true; more;) {
    size_ = FindEnding(cursor_.ahead(), size_);
    if (size_ > kMaxLineBytes) {
      return Fault("line %d is longer than %s", number_ + 1, FormatBytes(kMaxLineBytes));
    }
    if (size_ + 1 < cursor_.ahead().size()) break;
    RB_ASSIGN_OR_RETURN(more, cursor_.More());
  }
  if (cursor_.ahead().empty()) return false;
  const std::string_view rest = cursor_.ahead().substr(size_);
  ending_size_ = rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1);
  ++number_;
  return true;
}

absl::StatusOr<std::string_view> Lines::Following(size_t size) {
  RB_RETURN_IF_ERROR(cursor_.Need(size_ + ending_size_ + size).status());
  return cursor_.ahead().substr(size_ + ending_size_, size);
}

absl::Status AtLine(int64_t line, const absl::Status& status) {
  return status.ok() ? status : Prefixed("line " + std::to_string(line), status);
}

}  // namespace rowbank::formats
