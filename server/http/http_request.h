// The head of an HTTP/1 request, which is all of one that the server reads.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/security/caller.h"

namespace rowbank::server {

struct HttpRequest {
  // This leaves room for the longest key with every byte escaped.
  static constexpr size_t kMaxHeadBytes = 65'536;

  // Parses `head`, which is everything before the empty line. Errors are InvalidArgument, and quote
  // nothing from the request.
  static absl::StatusOr<HttpRequest> Parse(std::string_view head);

  // Returns the percent-decoded value of a query parameter, which may be any bytes.
  std::optional<std::string> Parameter(std::string_view name) const;
  // Returns the value of the header whose lower-case name is `name`, or an empty string.
  std::string Header(const std::string& name) const;

  std::string method;
  std::string path;  // Decoded. It is only ever compared, and names no file.
  std::string query;
  bool takes_chunks = false;
  std::map<std::string, std::string> headers;
  // Whether nobody waits for the reply any more. The server sets it for its handler.
  std::function<bool()> is_abandoned;
  Caller caller;  // Likewise.
};

}  // namespace rowbank::server
