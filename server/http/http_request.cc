#include "server/http/http_request.h"

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <cstdint>
#include <iterator>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace rowbank::server {
namespace {

using Pair = std::pair<absl::string_view, absl::string_view>;

Pair CutAt(absl::string_view text, char separator) {
  return absl::StrSplit(text, absl::MaxSplits(separator, 1));
}

// A % without two hex digits stands for itself.
std::string PercentDecoded(absl::string_view text, char plus) {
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

}  // namespace

absl::StatusOr<HttpRequest> HttpRequest::Parse(std::string_view head) {
  namespace http = boost::beast::http;
  constexpr int kMaxHeaders = 100;
  // Beast wants CRLF, which a request that is typed by hand may lack.
  std::string text =
      absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace({head.data(), head.size()}),
                          {{"\r\n", "\r\n"}, {"\n", "\r\n"}});
  text += "\r\n\r\n";
  if (text.size() > kMaxHeadBytes) return absl::InvalidArgumentError("the request is too long");
  http::request_parser<http::empty_body> parser;
  parser.header_limit(kMaxHeadBytes);
  parser.body_limit(UINT64_MAX);  // No body is read.
  boost::beast::error_code error;
  // HTTP/1.1 forbids folded header lines, and Beast throws an exception for a long one.
  if (!absl::StrContains(text, "\n ") && !absl::StrContains(text, "\n\t")) {
    parser.put(boost::asio::const_buffer(text.data(), text.size()), error);
  }
  const auto& message = parser.get();
  if (error || !parser.is_header_done() || !message.target().starts_with('/') ||
      std::distance(message.begin(), message.end()) > kMaxHeaders) {
    return absl::InvalidArgumentError("that is not an HTTP/1 request");
  }
  const auto [path, query] = CutAt({message.target().data(), message.target().size()}, '?');
  HttpRequest request = {.method = std::string(message.method_string()),
                         .path = PercentDecoded(path, '+'),
                         .query = std::string(query),
                         .takes_chunks = message.version() == 11};
  for (const auto& field : message) {
    request.headers.emplace(absl::AsciiStrToLower(std::string(field.name_string())),
                            std::string(field.value()));
  }
  return request;
}

std::optional<std::string> HttpRequest::Parameter(std::string_view name) const {
  for (const absl::string_view pair : absl::StrSplit(query, '&')) {
    const auto [key, value] = CutAt(pair, '=');
    if (key.size() < pair.size() && PercentDecoded(key, ' ') == name)
      return PercentDecoded(value, ' ');
  }
  return std::nullopt;
}

std::string HttpRequest::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

}  // namespace rowbank::server
