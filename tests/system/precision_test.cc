// 16-bit values on the wire, byte by byte. tests/python/test_precision.py has the arithmetic.
#include <string>

#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/plain_client.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

class Precision : public testing::Test {
 protected:
  template <typename Reply, typename Request>
  absl::StatusOr<Reply> Call(const std::string& method, const std::string& text) const {
    return PlainClient(cluster_.address()).Call<Reply>(method, Parse<Request>(text));
  }
  absl::Status Push(const std::string& values) const {
    return Call<v1::WriteResponse, v1::PushRequest>("Push",
                                                    "tables {table: 't' indices: 0 " + values + "}")
        .status();
  }
  absl::StatusOr<v1::LookupResponse> Lookup(const std::string& options) const {
    return Call<v1::LookupResponse, v1::LookupRequest>("Lookup",
                                                       "tables {table: 't' ids: 0} " + options);
  }
  void Fill(v1::TableRef& ref) const {
    ref.set_id(table_.id());
    ref.set_generation(table_.generation());
    ref.set_dim(3);
  }

  Cluster cluster_{1, {"--shards", "1", "--memory", "128MiB"}};
  Bank bank_ = cluster_.Connect();
  Table table_ = *bank_.CreateTable(CountingSpec("t", 3));
};

TEST_F(Precision, APlainClientSendsAndReceivesEitherHalf) {
  ASSERT_OK(Push(R"(dtype: DTYPE_FLOAT16 values_bytes: '\x00\x3c\x00\xc0\x00\x38')"));
  EXPECT_THAT(Read(table_, {0}), ElementsAre(-1, 2, -0.5));
  ASSERT_OK_AND_ASSIGN(const auto reply, Lookup("as_bytes: true dtype: DTYPE_BFLOAT16"));
  EXPECT_EQ(reply.tables(0).values_bytes(), "\x80\xbf\x00\x40\x00\xbf"s);
}

TEST_F(Precision, APlainClientIsRefusedWhatCannotBeDone) {
  ASSERT_OK(table_.Assign({Ids{0}, Floats{1, 1e5, 1}}));
  EXPECT_ERROR(Push("dtype: DTYPE_FLOAT16 values: [1, 2, 3]"), kInvalidArgument, "values_bytes");
  EXPECT_ERROR(Push("dtype: DTYPE_FLOAT16 values_bytes: '12345'"), kInvalidArgument, "2 bytes");
  EXPECT_ERROR(Push(R"(dtype: DTYPE_FLOAT16 values_bytes: '0000\x00\x7c')"), kInvalidArgument,
               "infinite", "not applied");
  EXPECT_ERROR(Push("dtype: 3 values_bytes: '123456'"), kInvalidArgument, "dtype 3 is unknown");
  EXPECT_ERROR(Lookup("dtype: DTYPE_FLOAT16"), kInvalidArgument, "as_bytes");
  EXPECT_ERROR(Lookup("as_bytes: true dtype: DTYPE_FLOAT16"), kInvalidArgument, "'t'", "column 1");
  EXPECT_ERROR((Call<v1::CreateTableResponse, v1::CreateTableRequest>(
                   "CreateTable", "spec {name: 'a' dim: 1 dtype: 3}")),
               kInvalidArgument, "'a'", "dtype 3 is unknown");
  EXPECT_THAT(Read(table_, {0}), ElementsAre(1, 1e5, 1));
}

TEST_F(Precision, AShardPadsEachSegmentOfItsReply) {
  ASSERT_OK(table_.Assign({Ids{0}, Floats{1, -2, 0.5}}));
  auto request = Parse<v1::ReadPartsRequest>(
      "tables {read_as: DTYPE_FLOAT16} parts {segments {count: 1} segments {count: 1}}");
  request.set_cluster_id(bank_.shard_map().cluster_id);
  request.set_payload(std::string(16, '\0'));
  Fill(*request.mutable_tables(0));
  const PlainClient plain(cluster_.address());
  ASSERT_OK_AND_ASSIGN(const auto reply,
                       plain.Call<v1::ReadPartsResponse>(wire::kReadParts.path, request));
  const std::string row = "\x00\x3c\x00\xc0\x00\x38\x00\x00"s;
  EXPECT_EQ(reply.payload(), row + row);
  request.mutable_tables(0)->set_read_as(static_cast<v1::Dtype>(3));
  EXPECT_ERROR(plain.Call<v1::ReadPartsResponse>(wire::kReadParts.path, request), kInvalidArgument,
               "dtype 3");
}

TEST_F(Precision, AShardRefusesAnInfiniteHalf) {
  auto request = Parse<v1::WritePartsRequest>(
      "kind: WRITE_KIND_ADD dtype: DTYPE_FLOAT16 stamp {client: 1 sequence: 1 part_counts: 1} "
      "tables {} parts {segments {count: 1}}");
  request.set_cluster_id(bank_.shard_map().cluster_id);
  request.set_payload(std::string(12, '\0') + "\x00\x7c"s);
  Fill(*request.mutable_tables(0)->mutable_table());
  ASSERT_OK_AND_ASSIGN(const auto reply,
                       PlainClient(cluster_.address())
                           .Call<v1::WritePartsResponse>(wire::kWriteParts.path, request));
  EXPECT_THAT(reply.parts(0).message(), testing::HasSubstr("finite"));
  EXPECT_EQ(table_.Describe()->rows_stored, 0);
}

}  // namespace
}  // namespace rowbank::test
