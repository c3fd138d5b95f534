#include <string>
#include <type_traits>

#include "server/rpc/method_table.h"
#include "server/security/security_policy.h"
#include "server/security/tokens.h"
#include "tests/support/authority.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

TEST(Tokens, GiveTheirRolesAndOnlyWhenWhole) {
  ASSERT_OK_AND_ASSIGN(const Tokens tokens, Tokens::Parse("# The team.\n"
                                                          "\n"
                                                          "  read\t0123456789abcdef  # Ada\r\n"
                                                          "server first-of-the-servers\n"
                                                          "server second-of-the-servers"));
  EXPECT_EQ(tokens.Find("0123456789abcdef")->role, Role::kRead);
  EXPECT_EQ(tokens.Find("second-of-the-servers")->role, Role::kServer);
  EXPECT_EQ(tokens.server_token(), "first-of-the-servers");
  for (const char* other : {"", "0123456789abcde", "0123456789abcdef0", "0123456789ABCDEF"}) {
    EXPECT_EQ(tokens.Find(other), nullptr) << other;
  }
}

TEST(Tokens, MayHaveANamespaceAndAName) {
  ASSERT_OK_AND_ASSIGN(
      const Tokens tokens,
      Tokens::Parse("owner token-of-the-ads-team name=nightly namespace=ads # Ada\n"
                    "admin token-of-an-old-team namespace=default\n"
                    "admin token-of-the-operator"));
  const Caller& team = *tokens.Find("token-of-the-ads-team");
  EXPECT_TRUE(team.confined && team.ns == "ads" && team.name == "nightly");
  const Caller& old = *tokens.Find("token-of-an-old-team");
  EXPECT_TRUE(old.confined && old.ns.empty());
  EXPECT_EQ(old.role, Role::kOwner);
  const Caller& unnamed = *tokens.Find("token-of-the-operator");
  EXPECT_FALSE(unnamed.confined);
  EXPECT_THAT(unnamed.name, testing::MatchesRegex("admin-[0-9a-f]{8}"));
}

TEST(Tokens, ABadLineIsNamedAndNotShown) {
  for (const char* line :
       {"hush-hush-hush-hush", "hush-hush-hush-hush read", "read hush",
        "read hush-hush-hush-hush more", "read hush-hush-hush-hush\x7f",
        "read #hush-hush-hush-hush", "admin hush-0123456789abcdef",
        "read hush-hush-hush-hush namespace=", "read hush-hush-hush-hush namespace=hush/hush",
        "read hush-hush-hush-hush namespace=a namespace=b", "read hush-hush-hush-hush Namespace=a",
        "read hush-hush-hush-hush namespace = a", "read namespace=hush-hush-hush-hush",
        "server hush-hush-hush-hush namespace=a"}) {
    const absl::Status status =
        Tokens::Parse(std::string("read hush-0123456789abcdef\n") + line).status();
    EXPECT_ERROR(status, kInvalidArgument, "line 2") << line;
    EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr("hush")));
  }
  EXPECT_ERROR(Tokens::Parse("# Nobody.\n"), kInvalidArgument, "no tokens");
}

TEST(Tokens, ComeAsBearerOrAsAPassword) {
  EXPECT_EQ(TokenIn("bearer  abc"), "abc");
  EXPECT_EQ(TokenIn("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="), "open sesame");
  EXPECT_EQ(TokenIn("Basic OmE6Yg=="), "a:b");
  for (const char* none : {"", "abc", "Bearer", "Digest abc", "Basic YWJj", "Basic !"}) {
    EXPECT_EQ(TokenIn(none), std::nullopt) << none;
  }
}

TEST(Rules, AMethodCannotBeAddedWithoutOne) {
  EXPECT_FALSE(std::is_default_constructible_v<Rule>);
  EXPECT_EQ(Rule(Role::kServer).role, Role::kServer);
}

TEST(SecurityPolicy, BeyondLoopbackNeedsTlsAndCheckedCallersOrTheFlag) {
  test::Authority authority;
  const auto [cert, key] = authority.Issue();
  const test::TempDir files;
  const std::string tokens = test::Replace(files / "tokens", test::TokenLines());
  const auto check = [](const SecurityOptions& options, const char* address = "0.0.0.0:1") {
    return SecurityPolicy::Open(options, false).value()->CheckExposure("--listen", address);
  };
  for (const char* near : {"127.0.0.1:1", "127.8.9.1:1", "[::1]:1", "localhost:1"}) {
    EXPECT_OK(check({}, near)) << near;
  }
  for (const char* far : {"0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"}) {
    EXPECT_ERROR(check({}, far), kInvalidArgument, far, "anyone", "--insecure");
  }
  EXPECT_ERROR(check({.tls_cert = cert, .tls_key = key}), kInvalidArgument, "anyone");
  EXPECT_ERROR(check({.tokens = tokens}), kInvalidArgument, "in the clear");
  EXPECT_OK(check({.insecure = true}));
  EXPECT_OK(check({.tls_cert = cert, .tls_key = key, .tokens = tokens}));
  EXPECT_OK(check({.tls_cert = cert,
                   .tls_key = key,
                   .tls_ca = authority.ca(),
                   .tls_require_client_cert = true}));
}

}  // namespace
}  // namespace rowbank::server
