// The servers as a plain gRPC client sees them, and bad input from either kind of client.
#include <array>
#include <atomic>
#include <cmath>
#include <iostream>
#include <limits>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/plain_client.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

template <typename T>
std::string BytesOf(const std::vector<T>& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.size() * sizeof(T)};
}

// Three servers, and a table 't' of 100 rows of two zeros.
class Wire : public testing::Test {
 protected:
  absl::Status Write(const std::string& method, const std::string& text, int server = 1) const {
    return PlainClient(cluster_.address(server))
        .Call<v1::WriteResponse>(method, Parse<v1::WriteRowsRequest>(text))
        .status();
  }
  // Pushes `value` to ids on every server.
  absl::Status PushAs(const std::string& write_id, int server, int value = 1,
                      const std::string& more = "") const {
    std::string rows;
    for (const int64_t id : ids_)
      absl::StrAppendFormat(&rows, "indices: %d values: [%d, %d] ", id, value, value);
    return Write("Push", "tables {table: 't' " + rows + more + "} write_id {" + write_id + "}",
                 server);
  }
  absl::StatusOr<v1::LookupResponse> Lookup(const std::string& text) const {
    return plain_.Call<v1::LookupResponse>("Lookup", Parse<v1::LookupRequest>(text));
  }
  void ExpectUnchanged() const {
    EXPECT_EQ(table_.Describe()->rows_stored, 0);
    EXPECT_EQ(table_.Describe()->step, 0);
  }

  Cluster cluster_{3, {"--shards", "3", "--memory", "128MiB"}};
  PlainClient plain_{cluster_.address(2)};
  Bank bank_ = cluster_.Connect();
  Table table_ = *bank_.CreateTable(
      {.name = "t", .dim = 2, .rows = 100, .optimizer = Sgd{.lr = 1}, .init = Zeros{}});
  const Ids ids_ = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
};

TEST_F(Wire, ManagesTablesThroughAnyServer) {
  const auto create = Parse<v1::CreateTableRequest>("spec {name: 'a' dim: 3 optimizer {adam {}}}");
  for (int server = 0; server < 3; ++server) {
    const PlainClient plain(cluster_.address(server));
    ASSERT_OK_AND_ASSIGN(const auto made,
                         plain.Call<v1::CreateTableResponse>("CreateTable", create));
    EXPECT_EQ(made.existed(), server > 0);
    EXPECT_EQ(made.table().spec().optimizer().adam().beta1(), 0.9);
    ASSERT_OK_AND_ASSIGN(const auto map,
                         plain.Call<v1::ShardMap>("GetShardMap", v1::GetShardMapRequest()));
    EXPECT_EQ(map.servers(static_cast<int>(map.self())), cluster_.address(server));
    EXPECT_THAT(map.owners(), ElementsAre(0, 1, 2));
  }
  ASSERT_OK(PushAs("", 0));
  const auto describe = Parse<v1::DescribeTableRequest>("table: 't'");
  ASSERT_OK_AND_ASSIGN(const auto info,
                       plain_.Call<v1::DescribeTableResponse>("DescribeTable", describe));
  EXPECT_EQ(info.table().rows_stored(), 12);
  EXPECT_EQ(info.table().step(), 1);
  ASSERT_OK(
      plain_.Call<v1::DropTableResponse>("DropTable", Parse<v1::DropTableRequest>("table: 't'")));
  EXPECT_ERROR(plain_.Call<v1::DescribeTableResponse>("DescribeTable", describe), kNotFound, "'t'");
  ASSERT_OK_AND_ASSIGN(const auto list,
                       plain_.Call<v1::ListTablesResponse>("ListTables", v1::ListTablesRequest()));
  ASSERT_EQ(list.tables_size(), 1);
  EXPECT_EQ(list.tables(0).spec().name(), "a");
}

TEST_F(Wire, WritesReadsAndScansRowsAsListsOrAsBytes) {
  ASSERT_OK(
      Write("Assign", "tables {table: 't' indices: [1, 2, 3] values: [1, 2, 3, 4, 5, 6]}", 0));
  ASSERT_OK(Write("ScatterAdd", "tables {table: 't' indices: [1, 1] values: [10, 10, 10, 10]}", 1));
  ASSERT_OK(Write("ScatterSub", "tables {table: 't' indices: 2 values: [1, 1]}", 2));
  ASSERT_OK(plain_.Call<v1::WriteResponse>(
      "DeleteRows", Parse<v1::DeleteRowsRequest>("tables {table: 't' ids: 3}")));
  auto push = Parse<v1::PushRequest>("tables {table: 't' lr: 0.5 step: 7 dense_shape: [100, 2]}");
  push.mutable_tables(0)->set_indices_bytes(BytesOf(Ids{4}));
  push.mutable_tables(0)->set_values_bytes(BytesOf(Floats{2, 4}));
  ASSERT_OK(plain_.Call<v1::WriteResponse>("Push", push));
  EXPECT_EQ(table_.Describe()->step, 7);

  ASSERT_OK_AND_ASSIGN(auto found,
                       Lookup("tables {table: 't' ids: [1, 2, 3]} tables {table: 't' ids: 4}"));
  EXPECT_THAT(found.tables(0).values(), ElementsAre(21, 22, 2, 3, 0, 0));
  EXPECT_THAT(found.tables(1).values(), ElementsAre(-1, -2));
  auto lookup = Parse<v1::LookupRequest>("tables {table: 't'} as_bytes: true");
  lookup.mutable_tables(0)->set_ids_bytes(BytesOf(Ids{4, 2}));
  ASSERT_OK_AND_ASSIGN(found, plain_.Call<v1::LookupResponse>("Lookup", lookup));
  EXPECT_EQ(found.tables(0).values_bytes(), BytesOf(Floats{-1, -2, 2, 3}));

  auto scan = Parse<v1::ScanRowsRequest>("table: 't'");
  ASSERT_OK_AND_ASSIGN(const auto listed, plain_.Stream<v1::ScanRowsResponse>("ScanRows", scan));
  scan.set_as_bytes(true);
  ASSERT_OK_AND_ASSIGN(const auto packed, plain_.Stream<v1::ScanRowsResponse>("ScanRows", scan));
  ASSERT_EQ(listed.size(), packed.size());
  Rows rows;
  for (size_t page = 0; page < listed.size(); ++page) {
    const Ids ids(listed[page].ids().begin(), listed[page].ids().end());
    const Floats values(listed[page].values().begin(), listed[page].values().end());
    EXPECT_EQ(packed[page].ids_bytes(), BytesOf(ids));
    EXPECT_EQ(packed[page].values_bytes(), BytesOf(values));
    for (size_t i = 0; i < ids.size(); ++i) rows[ids[i]] = {values[2 * i], values[2 * i + 1]};
  }
  EXPECT_EQ(rows, (Rows{{1, {21, 22}}, {2, {2, 3}}, {4, {-1, -2}}}));
}

TEST_F(Wire, AppliesAWriteIdOnceThroughAnyServerInAnyOrderAndAfterAKill) {
  for (int server = 0; server < 3; ++server) ASSERT_OK(PushAs("client: 'c' sequence: 1", server));
  ASSERT_OK(PushAs("client: 'c' sequence: 3 lowest_unfinished: 2", 0, 100));
  ASSERT_OK(PushAs("client: 'c' sequence: 2 lowest_unfinished: 2", 1, 10));
  for (int server = 0; server < 3; ++server) cluster_.Kill(server);
  for (int server = 0; server < 3; ++server) cluster_.Launch(server);
  for (int server = 0; server < 3; ++server) cluster_.Connect(server);
  ASSERT_OK(PushAs("client: 'c' sequence: 3 lowest_unfinished: 2", 2, 100));
  EXPECT_THAT(Read(table_, ids_), Each(-111));

  EXPECT_ERROR(PushAs("client: 'c' sequence: 3", 0, 5), kInvalidArgument,
               "sequence 3 for another write");
  EXPECT_ERROR(PushAs("client: 'c' sequence: 3", 0, 100, "lr: 2"), kInvalidArgument,
               "another write");
  EXPECT_ERROR(PushAs("client: 'c' sequence: 1", 0), kAborted, "too old", "outcome: unknown");
  EXPECT_ERROR(PushAs("client: 'c'", 0), kInvalidArgument, "write_id needs");
  for (int twice = 0; twice < 2; ++twice) ASSERT_OK(PushAs("", 0, 1000));
  EXPECT_THAT(Read(table_, ids_), Each(-2111));
}

TEST_F(Wire, NamesTheServerThatIsAway) {
  cluster_.Kill(1);
  const PlainClient hasty(cluster_.address(2), absl::Seconds(2));
  EXPECT_ERROR(hasty.Call<v1::WriteResponse>(
                   "Push", Parse<v1::PushRequest>("tables {table: 't' indices: 1 values: [1, 1]}")),
               kDeadlineExceeded, "'t'", cluster_.address(1), "not applied");
}

TEST_F(Wire, FollowsAResetEvenInALookupThatReadsNoRow) {
  const std::string pinned =
      absl::StrFormat("tables {table: 't' ids: 1 generation: %d}", table_.generation());
  ASSERT_OK(Lookup(pinned));
  ASSERT_OK(bank_.CreateTable(CountingSpec("t", 3), {.reset = true}));
  EXPECT_EQ(Lookup("tables {table: 't'}")->tables(0).dim(), 3);
  EXPECT_ERROR(Lookup(pinned), kNotFound, "'t'", "dropped or reset");
  EXPECT_ERROR(table_.Lookup({}, {}), kNotFound, "'t'", "dropped or reset");
}

TEST_F(Wire, RefusesABadPushOfTheCppClientAndChangesNothing) {
  const auto push = [&](const IndexedSlices& slices, const PushOptions& options = {}) {
    return table_.Push(slices, options);
  };
  const Ids two = {1, 2};
  EXPECT_ERROR(push({two, Floats(3)}), kInvalidArgument, "'t'", "wrong shape", "3 floats",
               "not applied");
  EXPECT_ERROR(push({two, Floats(4), {{99, 2}}}), kInvalidArgument, "'t'",
               "dense_shape is [99, 2]");
  EXPECT_ERROR(push({Ids{1, 100}, Floats(4, 1)}), kOutOfRange, "'t'", "id 100");
  EXPECT_ERROR(push({Ids{1, -1}, Floats(4, 1)}), kOutOfRange, "'t'", "id -1");
  EXPECT_ERROR(push({two, Floats{1, 1, 1, NAN}}), kInvalidArgument, "'t'",
               "id 2, column 1, is NaN");
  EXPECT_ERROR(push({two, Floats{INFINITY, 1, 1, 1}}), kInvalidArgument,
               "id 1, column 0, is infinite");
  EXPECT_ERROR(push({Ids{1, 1}, Floats(4, 3e38)}), kInvalidArgument, "overflows");
  EXPECT_ERROR(push({two, Floats(4, 1)}, {.lr = -1}), kInvalidArgument, "lr is -1");
  EXPECT_ERROR(push({two, Floats(4, 1)}, {.step = 0}), kInvalidArgument, "step must be");
  EXPECT_ERROR(table_.PushPooled(Ids{1, 2, 3, 4, 5}, {Ids{0, 3, 2, 5}}, Floats(8, 1)),
               kInvalidArgument, "'t'", "offset");
  Floats out(2);
  EXPECT_ERROR(table_.Lookup(Ids{999}, out), kOutOfRange, "'t'", "id 999");
  EXPECT_ERROR(table_.Lookup(two, out), kInvalidArgument, "'t'", "wrong shape");
  EXPECT_ERROR(bank_.OpenTable("absent"), kNotFound, "no table 'absent'");

  ASSERT_OK_AND_ASSIGN(const Table other, bank_.CreateTable(CountingSpec("other")));
  const Floats ones(24, 1);
  const auto push_both = [&](float value) {
    return bank_.Push({{{table_, {ids_, ones}}, {other, {Ids{1}, Floats{value}}}}});
  };
  EXPECT_ERROR(push_both(NAN), kInvalidArgument, "'other'", "NaN");
  ASSERT_OK(bank_.DropTable("other"));
  EXPECT_ERROR(push_both(1), kNotFound, "'other' has been dropped", "not applied");
  EXPECT_ERROR(bank_.Push({{{table_, {ids_, ones}}, {table_, {ids_, ones}}}}), kInvalidArgument,
               "twice");
  ExpectUnchanged();
}

TEST_F(Wire, RefusesABadPlainPushAndChangesNothing) {
  const auto push = [&](const std::string& fields) {
    return Write("Push", "tables {table: 't' " + fields + "}");
  };
  const std::string row = "indices: 1 values: [1, 1] ";
  EXPECT_ERROR(push(row + "values: 1"), kInvalidArgument, "'t'", "wrong shape", "not applied");
  EXPECT_ERROR(push(row + "dense_shape: [100, 3]"), kInvalidArgument, "dense_shape is [100, 3]");
  EXPECT_ERROR(push(row + "dense_shape: 100"), kInvalidArgument, "dense_shape must be");
  EXPECT_ERROR(push(row + "indices: 100 values: [1, 1]"), kOutOfRange, "'t'", "id 100");
  EXPECT_ERROR(push(row + "indices: 2 values: [1, nan]"), kInvalidArgument, "id 2", "NaN");
  EXPECT_ERROR(push(row + "indices_bytes: '12345678'"), kInvalidArgument, "both indices and");
  EXPECT_ERROR(push("indices: 1 values_bytes: '123'"), kInvalidArgument, "not a multiple of 4");
  EXPECT_ERROR(push(row + "generation: 99"), kNotFound, "'t'");
  EXPECT_ERROR(push(row + "} tables {table: 'absent'"), kNotFound, "no table 'absent'",
               "not applied");
  EXPECT_ERROR(push(row + "} tables {table: '" + std::string(9000, 'x') + "'"), kInvalidArgument,
               "9000 bytes", "not applied");
  EXPECT_ERROR(Write("Assign", "tables {table: 't' " + row + "lr: 1}"), kInvalidArgument,
               "only a push");
  ExpectUnchanged();
}

TEST_F(Wire, HasARouteForEveryMethodWhichRefusesMalformedBytes) {
  int methods = 0;
  for (const auto* file : {v1::ShardMap::descriptor()->file(), v1::Part::descriptor()->file()}) {
    for (int s = 0; s < file->service_count(); ++s) {
      for (int m = 0; m < file->service(s)->method_count(); ++m, ++methods) {
        const std::string path = absl::StrFormat("/%s/%s", file->service(s)->full_name(),
                                                 file->service(s)->method(m)->name());
        EXPECT_ERROR(plain_.CallRaw(path, "\x0a\x7f\xff"), kInvalidArgument, "malformed message",
                     std::string(file->service(s)->method(m)->input_type()->name()));
      }
    }
  }
  EXPECT_GE(methods, 21);

  const auto read = [&](const std::string& text) {
    auto request = Parse<v1::ReadPartsRequest>(text);
    request.set_cluster_id(bank_.shard_map().cluster_id);
    return plain_.CallRaw(wire::kReadParts.path, request.SerializeAsString());
  };
  EXPECT_ERROR(read("parts {segments {table: 1}}"), kInvalidArgument, "names no table");
  EXPECT_ERROR(read("tables {dim: -1} parts {segments {}}"), kInvalidArgument, "a dim of -1");
  EXPECT_ERROR(read("tables {dim: 2} parts {segments {count: 1}}"), kInvalidArgument,
               "segments need 8");
  EXPECT_ERROR(read("tables {dim: 65536} parts {segments {count: 4294967295}}"), kResourceExhausted,
               "too large");
  EXPECT_ERROR(read("parts {shard: 0}"), kInvalidArgument, "shard 0 is not on this server",
               "--peers");
  ExpectUnchanged();
}

TEST_F(Wire, ReportsHealthAndDescribesItself) {
  // HealthCheckRequest{service}, and HealthCheckResponse{status: SERVING}.
  for (const std::string request : {"", "\x0a\x12rowbank.v1.Rowbank"}) {
    EXPECT_EQ(plain_.CallRaw("/grpc.health.v1.Health/Check", request).value_or(""), "\x08\x01");
  }
  // ServerReflectionRequest{list_services}, and {file_containing_symbol}.
  const std::string reflect = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  EXPECT_THAT(plain_.CallRaw(reflect, "\x3a\x01*").value_or(""), HasSubstr("rowbank.v1.Rowbank"));
  EXPECT_THAT(plain_.CallRaw(reflect, "\x22\x12rowbank.v1.Rowbank").value_or(""),
              HasSubstr("dense_shape"));
  EXPECT_THAT(plain_.CallRaw(reflect, "\x22\x15grpc.health.v1.Health").value_or(""),
              HasSubstr("NOT_SERVING"));
}

// One server with the least memory, and a table 'wide' whose rows have 64 KiB.
class WireLimits : public testing::Test {
 protected:
  void TearDown() override {
    std::cout << "peak resident memory: " << (cluster_.process().PeakMemory() >> 20) << " MiB\n";
    EXPECT_LT(cluster_.process().PeakMemory(), size_t{160} << 20);
  }

  Cluster cluster_{1, {"--memory", "128MiB"}};
  PlainClient plain_{cluster_.address()};
  Table table_ = *cluster_.Connect().CreateTable(CountingSpec("wide", 16'384));
};

TEST_F(WireLimits, RefuseFewIdsThatAskForGigabytes) {
  auto lookup = Parse<v1::LookupRequest>("tables {table: 'wide'}");
  for (int id = 0; id < 131'072; ++id) lookup.mutable_tables(0)->add_ids(id);
  EXPECT_ERROR(plain_.Call<v1::LookupResponse>("Lookup", lookup), kResourceExhausted, "8 GiB",
               "4 MiB", "Split it");
}

TEST_F(WireLimits, RefuseAnOversizedMessageWithoutHoldingItOrHarmingATrainer) {
  int pushes = 0;
  std::jthread trainer([&](const std::stop_token& stop) {
    const Floats ones(table_.dim(), 1);
    for (; !stop.stop_requested(); ++pushes) ASSERT_OK(table_.Push({Ids{2}, ones}));
  });
  for (const size_t mib : {5, 400}) {
    auto push = Parse<v1::PushRequest>("tables {table: 'wide' indices: 1}");
    push.mutable_tables(0)->mutable_values_bytes()->resize(mib << 20);
    EXPECT_ERROR(plain_.Call<v1::WriteResponse>("Push", push), kResourceExhausted) << mib;
  }
  EXPECT_ERROR(plain_.CallRaw("CreateTable", std::string(2 << 20, 'x')), kResourceExhausted,
               "too large");
  trainer.request_stop();
  trainer.join();
  EXPECT_THAT(Read(table_, {2}), Each(-pushes));
  EXPECT_EQ(table_.Describe()->rows_stored, 1);
}

// While gRPC is short of memory, each buffer that the server frees may wake gRPC's reclaimer.
TEST_F(WireLimits, KeepServingWritesWhileOversizedMessagesExhaustTheBuffers) {
  constexpr int kTrainers = 8;
  std::array<int, kTrainers> pushes = {};
  {
    std::vector<std::jthread> trainers;
    trainers.reserve(kTrainers);
    for (int id = 0; id < kTrainers; ++id) {
      trainers.emplace_back([&, id](const std::stop_token& stop) {
        const Table table = *cluster_.Connect().OpenTable("wide");
        const Floats ones(table.dim(), 1);
        for (; !stop.stop_requested(); ++pushes[id]) ASSERT_OK(table.Push({Ids{id}, ones}));
      });
    }
    const grpc::Slice slice(std::string(400 << 20, 'x'));
    const grpc::ByteBuffer message(&slice, 1);
    for (int i = 0; i < 20; ++i) {
      ASSERT_FALSE(plain_.Call<grpc::ByteBuffer>("Push", message).ok());
      ASSERT_FALSE(cluster_.process().Wait(absl::ZeroDuration())) << "the server has died";
    }
  }
  for (int id = 0; id < kTrainers; ++id) EXPECT_THAT(Read(table_, {id}), Each(-pushes[id]));
}

TEST_F(WireLimits, AdmitThirtyClientsLargeCallsInTurn) {
  Ids ids(60);
  std::iota(ids.begin(), ids.end(), 0);
  auto push = Parse<v1::PushRequest>("tables {table: 'wide'}");
  push.mutable_tables(0)->set_indices_bytes(BytesOf(ids));
  push.mutable_tables(0)->set_values_bytes(BytesOf(Floats(ids.size() * table_.dim(), 1)));
  auto lookup = Parse<v1::LookupRequest>("tables {table: 'wide'} as_bytes: true");
  lookup.mutable_tables(0)->set_ids_bytes(BytesOf(ids));
  {
    std::vector<std::jthread> clients(30);
    for (std::jthread& client : clients) {
      client = std::jthread([&] {
        const PlainClient plain(cluster_.address());
        EXPECT_OK(plain.Call<v1::WriteResponse>("Push", push));
        EXPECT_OK(plain.Call<v1::LookupResponse>("Lookup", lookup));
      });
    }
  }
  EXPECT_THAT(Read(table_, {0, 59}), Each(-30));
}

}  // namespace
}  // namespace rowbank::test
