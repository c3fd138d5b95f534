// Reads any bytes as the head of an HTTP request, and as a file of tokens.
#include "server/http/http_request.h"
#include "server/security/tokens.h"
#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

void RunHttp(std::string_view input) {
  const absl::StatusOr<server::HttpRequest> request = server::HttpRequest::Parse(input);
  if (!request.ok()) return;
  Require(request->path.starts_with('/') && request->path.size() < input.size(), "a path is wrong");
  Require(request->Parameter("key").value_or("").size() < input.size(), "a parameter has grown");
  Require(server::TokenIn(request->Header("authorization")).value_or("").size() < input.size(),
          "a token has grown");
}

std::vector<std::string> HttpSeeds() {
  return {"GET /api/row?table=t&key=a%20b+c HTTP/1.1\r\nAuthorization: Basic dTp0b2tlbg==\r",
          "HEAD /metrics HTTP/1.0\nauthorization: Bearer token"};
}

void RunTokens(std::string_view input) {
  const absl::StatusOr<server::Tokens> tokens = server::Tokens::Parse(std::string(input));
  Require(!tokens.ok() || tokens->Find("") == nullptr, "the empty token has a role");
}

std::vector<std::string> TokenSeeds() {
  return {"# All.\nread 0123456789abcdef # Ada\nserver fedcba9876543210\n"};
}

const bool kHttpRegistered =
    Register({"http", RunHttp, HttpSeeds}) && Register({"tokens", RunTokens, TokenSeeds});

}  // namespace
}  // namespace rowbank::fuzz
