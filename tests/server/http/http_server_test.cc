#include "server/http/http_server.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <optional>
#include <string>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "core/file.h"
#include "gmock/gmock.h"
#include "server/security/security_policy.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

TEST(HttpRequest, IsDecoded) {
  ASSERT_OK_AND_ASSIGN(
      const HttpRequest request,
      HttpRequest::Parse("GET /a%2Fb+?xkey=1&key=%00%fF+%2b%4&empty=&bare HTTP/1.1\r\n"
                         "AUTHORIZATION:  Bearer x:y \r"));
  EXPECT_EQ(request.path, "/a/b+");
  EXPECT_EQ(request.Parameter("key"), std::string("\0\xff +%4", 6));
  EXPECT_EQ(request.Parameter("empty"), "");
  EXPECT_EQ(request.Parameter("bare"), std::nullopt);
  EXPECT_EQ(request.Header("authorization"), "Bearer x:y");
  for (const char* bad : {"", "GET /", "GET / HTTP/2.0", "GET x HTTP/1.1", "GET / x HTTP/1.1",
                          "GET / HTTP/1.1\r\nHost", "GET / HTTP/1.1\r\nA: b\r\n folded: c"}) {
    EXPECT_ERROR(HttpRequest::Parse(bad), kInvalidArgument, "HTTP") << bad;
  }
}

TEST(HttpServer, FinishesAReplyThatItIsComputingWhenItStops) {
  ASSERT_OK_AND_ASSIGN(const auto security, SecurityPolicy::Open({}, false));
  absl::Notification asked;
  const auto handler = [&](const HttpRequest&) {
    asked.Notify();
    absl::SleepFor(absl::Milliseconds(200));
    return HttpReply::Of("text/plain", "the body");
  };
  ASSERT_OK_AND_ASSIGN(auto server, HttpServer::Start("127.0.0.1:0", 1 << 20, *security, handler));
  const std::string url = server->url();
  const sockaddr_in address = {.sin_family = AF_INET,
                               .sin_port = htons(std::stoi(url.substr(url.rfind(':') + 1))),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const File client(socket(AF_INET, SOCK_STREAM, 0), url);
  ASSERT_EQ(connect(client.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  ASSERT_OK(client.WritePipe("GET / HTTP/1.0\r\n\r\n"));
  asked.WaitForNotification();
  server.reset();

  std::array<char, 4096> reply = {};
  ASSERT_GT(recv(client.fd(), reply.data(), reply.size() - 1, MSG_WAITALL), 0);
  EXPECT_THAT(reply.data(), testing::EndsWith("\r\n\r\nthe body"));
}

}  // namespace
}  // namespace rowbank::server
