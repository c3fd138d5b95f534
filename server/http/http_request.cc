#include "server/http/http_request.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace rowbank::server {
namespace {

using Pair = std::pair<absl::string_view, absl::string_view>;

Pair CutAt(absl::string_view text, char separator) {
  return absl::StrSplit(text, absl::MaxSplits(separator, 1));
}

// A % without two hex digits stands for itself.
std::string Decoded(absl::string_view text, char plus) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '%' && i + 2 < text.size() && absl::ascii_isxdigit(text[i + 1]) &&
        absl::ascii_isxdigit(text[i + 2])) {
      bytes += static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16));
      i += 2;
    } else {
      bytes += text[i] == '+' ? plus : text[i];
    }
  }
  return bytes;
}

absl::Status Malformed() { return absl::InvalidArgumentError("that is not an HTTP/1 request"); }

}  // namespace

absl::StatusOr<HttpRequest> HttpRequest::Parse(std::string_view head) {
  const auto [first, rest] = CutAt({head.data(), head.size()}, '\n');
  const std::vector<absl::string_view> words =
      absl::StrSplit(absl::StripTrailingAsciiWhitespace(first), absl::MaxSplits(' ', 2));
  if (words.size() != 3 || (words[2] != "HTTP/1.0" && words[2] != "HTTP/1.1")) return Malformed();
  const auto [path, query] = CutAt(words[1], '?');
  HttpRequest request = {.method = std::string(words[0]),
                         .path = Decoded(path, '+'),
                         .query = std::string(query),
                         .takes_chunks = words[2] == "HTTP/1.1"};
  if (!request.path.starts_with('/')) return Malformed();
  constexpr size_t kMostHeaders = 100;
  for (const absl::string_view line : absl::StrSplit(rest, '\n', absl::SkipWhitespace())) {
    const auto [name, value] = CutAt(line, ':');
    if (name.size() == line.size() || name.find_first_of(" \t") != absl::string_view::npos ||
        request.headers.size() == kMostHeaders) {
      return Malformed();
    }
    request.headers.emplace(absl::AsciiStrToLower(name), absl::StripAsciiWhitespace(value));
  }
  return request;
}

std::optional<std::string> HttpRequest::Parameter(std::string_view name) const {
  for (const absl::string_view pair : absl::StrSplit(query, '&')) {
    const auto [key, value] = CutAt(pair, '=');
    if (key.size() < pair.size() && Decoded(key, ' ') == name) return Decoded(value, ' ');
  }
  return std::nullopt;
}

std::string HttpRequest::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

}  // namespace rowbank::server
