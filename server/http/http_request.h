// The head of an HTTP/1 request, which is all of one that the server reads.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rowbank::server {

struct HttpRequest {
  // `head` is all that comes before the empty line. Errors are InvalidArgument, and quote nothing
  // of it.
  static absl::StatusOr<HttpRequest> Parse(std::string_view head);

  // Decoded, so it may be any bytes.
  std::optional<std::string> Parameter(std::string_view name) const;
  // `name` is in lower case. Empty if there is none.
  std::string Header(const std::string& name) const;

  std::string method;
  std::string path;  // Decoded. It is only ever compared, and names no file.
  std::string query;
  bool takes_chunks = false;
  std::map<std::string, std::string> headers;
};

}  // namespace rowbank::server
