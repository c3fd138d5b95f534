// Tables that are filled out of sight and then published, on real servers.
#include "client/ops/staged_tables.h"

#include "absl/time/clock.h"
#include "client/api/access.h"
#include "client/api/session.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using client::Replaces;
using testing::ElementsAre;
using testing::SizeIs;

class StagedTables : public testing::Test {
 protected:
  StagedTables() { EXPECT_OK(old_.Assign({ids_, Floats(ids_.size(), 1)})); }

  Table HandleTo(std::shared_ptr<client::RemoteTable> table) const {
    return client::Access::MakeTable(session_, std::move(table));
  }

  // A draft whose rows are all 2.
  Table Fill(client::StagedTables& drafts, const std::string& name, Replaces replaces) const {
    const Table table = HandleTo(drafts.Add(CountingSpec(name), replaces, context_).value());
    EXPECT_OK(table.Assign({ids_, Floats(ids_.size(), 2)}));
    return table;
  }

  Floats FirstRowOf(const std::string& name) const {
    return Read(bank_.OpenTable(name).value(), {ids_[0]});
  }

  bool Vanishes(const Table& draft) const {
    Floats row(1);
    for (int i = 0; i < 600 && !absl::IsNotFound(draft.Lookup(Ids{0}, row)); ++i) {
      absl::SleepFor(absl::Milliseconds(50));
    }
    return absl::IsNotFound(draft.Lookup(Ids{0}, row));
  }

  const net::CallContext context_ = {absl::Seconds(60)};
  const Ids ids_ = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  Cluster cluster_{2, {"--shards", "3"}};
  Bank bank_ = cluster_.Connect();
  Table old_ = bank_.CreateTable(CountingSpec("t")).value();
  std::shared_ptr<client::Session> session_ = client::Access::StateOf(old_).session;
};

TEST_F(StagedTables, AppearTogetherAndReplaceWhatHadTheirNames) {
  client::StagedTables drafts(session_->cluster());
  const Table draft = Fill(drafts, "t", Replaces::Anything());
  Fill(drafts, "u", Replaces::Nothing());
  EXPECT_THAT(*bank_.ListTables(), SizeIs(1));
  EXPECT_THAT(FirstRowOf("t"), ElementsAre(1));

  ASSERT_OK(drafts.Publish(context_));
  for (int server = 0; server < 2; ++server) cluster_.Kill(server);
  for (int server = 0; server < 2; ++server) cluster_.Launch(server);
  EXPECT_EQ(Read(draft, ids_), Floats(ids_.size(), 2));
  EXPECT_THAT(FirstRowOf("t"), ElementsAre(2));
  EXPECT_THAT(FirstRowOf("u"), ElementsAre(2));
  EXPECT_ERROR(old_.Push({Ids{1}, Floats{1}}), kNotFound, "'t'");
}

TEST_F(StagedTables, ReplaceOnlyWhatTheyMay) {
  client::StagedTables first(session_->cluster());
  Fill(first, "u", Replaces::Nothing());
  Fill(first, "t", Replaces::Nothing());
  EXPECT_ERROR(first.Publish(context_), kAlreadyExists, "'t'");
  EXPECT_THAT(*bank_.ListTables(), SizeIs(1));

  client::StagedTables second(session_->cluster());
  Fill(second, "t", Replaces::Only(*client::Access::StateOf(old_).table));
  ASSERT_OK(bank_.CreateTable(CountingSpec("t"), {.reset = true}));
  EXPECT_ERROR(second.Publish(context_), kNotFound, "'t'");
  EXPECT_THAT(FirstRowOf("t"), ElementsAre(0));
}

TEST_F(StagedTables, AreGivenUpWhenAnyServerRestarts) {
  for (int server = 0; server < 2; ++server) {
    std::optional<client::StagedTables> drafts(session_->cluster());
    const Table draft = Fill(*drafts, "t", Replaces::Anything());
    cluster_.Kill(server);
    cluster_.Start(server);
    EXPECT_ERROR(drafts->Publish(context_), kFailedPrecondition, "'t'", "restarted");
    EXPECT_THAT(FirstRowOf("t"), ElementsAre(1));
    drafts.reset();
    EXPECT_TRUE(Vanishes(draft));
  }
}

TEST_F(StagedTables, LastAsLongAsTheirClientKeepsThem) {
  client::Cluster& cluster = session_->cluster();
  client::StagedTables kept(cluster, absl::Seconds(3));
  Fill(kept, "u", Replaces::Nothing());

  v1::AddTableRequest request;
  request.set_cluster_id(cluster.map().cluster_id);
  request.set_id(5);
  *request.mutable_spec() = wire::ToProto(CountingSpec("left"));
  request.set_draft_lease_ms(3000);
  v1::AddTableResponse reply;
  ASSERT_OK(cluster.channels().Call(0, wire::kAddTable, request, reply, context_));
  EXPECT_TRUE(Vanishes(HandleTo(cluster.Adopt(reply.table())->table)));

  ASSERT_OK(kept.Publish(context_));
  EXPECT_THAT(FirstRowOf("u"), ElementsAre(2));
}

}  // namespace
}  // namespace rowbank::test
