// What one call can cost the others: memory, a table that it holds, or a connection's writes.
#include <iostream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/generic/generic_stub.h"
#include "net/listen.h"
#include "proto/protocol.h"
#include "rowbank/sparse.h"
#include "rowbank/v1/shards.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::Each;

std::string VarintOf(size_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string DelimitedField(int number, const std::string& content) {
  return VarintOf(number << 3 | 2) + VarintOf(content.size()) + content;
}

std::string FilledWith(const std::string& piece, size_t bytes) {
  std::string filled;
  filled.reserve(bytes);
  while (filled.size() + piece.size() <= bytes) filled += piece;
  return filled;
}

// For each list anywhere in `type`, a message that has only its shortest elements.
// NOLINTNEXTLINE(misc-no-recursion): no request's type contains itself.
std::vector<std::string> DensestMessages(const google::protobuf::Descriptor& type, size_t bytes) {
  std::vector<std::string> messages;
  for (int i = 0; i < type.field_count(); ++i) {
    const google::protobuf::FieldDescriptor& field = *type.field(i);
    if (field.is_packable()) {
      messages.push_back(DelimitedField(field.number(), std::string(bytes, '\0')));
    } else if (field.is_repeated()) {
      messages.push_back(FilledWith(DelimitedField(field.number(), ""), bytes));
    }
    if (field.message_type() == nullptr) continue;
    for (const std::string& inner : DensestMessages(*field.message_type(), bytes)) {
      messages.push_back(DelimitedField(field.number(), inner));
    }
  }
  return messages;
}

// Starts a call without a deadline, and returns without its answer.
class PendingCall {
 public:
  PendingCall(const std::string& address, const std::string& method, const std::string& request,
              grpc_compression_algorithm compression = GRPC_COMPRESS_NONE) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    context_.set_compression_algorithm(compression);
    const grpc::Slice slice(request);
    call_ = grpc::GenericStub(
                grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments))
                .PrepareUnaryCall(&context_, method, grpc::ByteBuffer(&slice, 1), &queue_);
    call_->StartCall();
    call_->Finish(&reply_, &status_, this);
    thread_ = std::jthread([this] {
      void* tag = nullptr;
      bool ok = false;
      queue_.Next(&tag, &ok);
    });
  }

  void Cancel() { context_.TryCancel(); }
  grpc::StatusCode Wait() {
    thread_.join();
    return status_.error_code();
  }

 private:
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> call_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  std::jthread thread_;
};

void ExpectWithin128MiB(Process& server) {
  std::cout << "peak resident memory: " << (server.PeakMemory() >> 20) << " MiB\n";
  EXPECT_LT(server.PeakMemory(), size_t{128} << 20);
}

TEST(Overload, NoEncodingOfARequestTakesAServerPastItsMemory) {
  Cluster cluster(1, {"--memory=128MiB"});
  const PlainClient plain(cluster.address());
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  std::vector<const google::protobuf::FileDescriptor*> files;
  for (const char* const name : {ROWBANK_PROTO_FILES}) files.push_back(pool.FindFileByName(name));
  int sent = 0;
  for (const auto* file : files) {
    for (int s = 0; s < file->service_count(); ++s) {
      for (int m = 0; m < file->service(s)->method_count(); ++m) {
        const auto& method = *file->service(s)->method(m);
        const std::string path =
            absl::StrFormat("/%s/%s", file->service(s)->full_name(), method.name());
        std::vector<std::string> messages = DensestMessages(*method.input_type(), 1'200'000);
        messages.push_back(FilledWith(DelimitedField(99, ""), 1'200'000));  // Unknown fields.
        for (const std::string& message : messages) {
          plain.CallRaw(path, message).IgnoreError();
          ++sent;
        }
      }
    }
  }
  EXPECT_GT(sent, 100);
  EXPECT_ERROR(plain.CallRaw("DeleteRows", FilledWith(DelimitedField(1, ""), 4'000'000)),
               kResourceExhausted, "tables are more than the limit");
  EXPECT_ERROR(plain.CallRaw("Lookup", DelimitedField(1, DelimitedField(2, std::string(4e6, 0)))),
               kResourceExhausted, "would take more than 8 MiB");
  ExpectWithin128MiB(cluster.process());
}

TEST(Overload, RequestsThatGrowWhenParsedTakeTurns) {
  Cluster cluster(1, {"--memory=128MiB"});
  // Each is just within the limit: it has 280 kB, and becomes 7 MiB.
  const std::string request = FilledWith(DelimitedField(3, ""), 280'000);
  std::vector<std::jthread> clients(32);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      const PlainClient plain(cluster.address());
      for (int i = 0; i < 3; ++i) {
        EXPECT_ERROR(plain.CallRaw(wire::kInspectRows.path, request), kInvalidArgument, "name");
      }
    });
  }
  clients.clear();
  ExpectWithin128MiB(cluster.process());
}

TEST(Overload, HealthAndReflectionParseNoLargeRequest) {
  Cluster cluster(1, {"--memory=128MiB"});
  for (const char* const method :
       {"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    EXPECT_ERROR(PlainClient(cluster.address(), absl::Seconds(10))
                     .CallRaw(method, FilledWith(DelimitedField(15, ""), 1'000'000)),
                 kResourceExhausted, "too large");
  }
  ExpectWithin128MiB(cluster.process());
}

TEST(Overload, ACompressedRequestIsNotInflated) {
  Cluster cluster(1, {"--memory=128MiB"});
  const std::string zeros(size_t{150} << 20, '\0');
  for (const auto& [method, compression] :
       {std::pair(wire::kPush.path, GRPC_COMPRESS_GZIP),
        std::pair("/grpc.health.v1.Health/Check", GRPC_COMPRESS_DEFLATE)}) {
    EXPECT_EQ(PendingCall(cluster.address(), method, zeros, compression).Wait(),
              grpc::StatusCode::UNIMPLEMENTED);
  }
  ExpectWithin128MiB(cluster.process());
}

// gRPC's own quota would let a message take half of the server's memory.
TEST(Overload, AHugeRequestIsCutOffWhileItArrives) {
  const grpc::Slice slice(std::string(size_t{900} << 20, 'x'));
  for (const char* const ip : {"", "[::1]"}) {
    if (!net::CheckCanListen("[::1]:0").ok() && *ip != '\0') continue;
    Cluster cluster({Host{.ip = ip}}, {"--memory=2GiB", "--shards=1"});
    const PlainClient plain(cluster.address());
    const grpc::ByteBuffer message(&slice, 1);
    EXPECT_ERROR(plain.Call<grpc::ByteBuffer>("Push", message), kResourceExhausted,
                 "too large: the limit is 32 MiB");
    EXPECT_ERROR(plain.Call<grpc::ByteBuffer>("/grpc.health.v1.Health/Check", message), kCancelled);
    std::cout << "peak resident memory: " << (cluster.process().PeakMemory() >> 20) << " MiB\n";
    EXPECT_LT(cluster.process().PeakMemory(), size_t{512} << 20);
  }
}

// The push has a segment for each table and shard, although it has only one row of each table.
TEST(LargeWrite, ToManyTablesOnManyShardsIsSplitToFitTheServersLimits) {
  const Cluster cluster(1, {"--shards=128", "--memory=512MiB", "--no-sync"});
  const Bank bank = cluster.Connect();
  const Ids ids = {7};
  const Floats ones = {1};
  std::vector<Table> tables;
  for (int i = 0; i < 70; ++i) {
    TableSpec spec = CountingSpec(std::to_string(i));
    spec.expire_after_steps = 100;
    tables.push_back(*bank.CreateTable(spec));
  }
  std::vector<TablePush> pushes;
  pushes.reserve(tables.size());
  for (const Table& table : tables) pushes.push_back({table, {ids, ones}});
  ASSERT_OK(bank.Push(pushes));
  for (const Table& table : tables) EXPECT_THAT(Read(table, ids), Each(-1));
}

TEST(CancelledCall, ToPruneLetsGoOfItsTable) {
  const Cluster cluster(1, {"--shards=2", "--memory=128MiB"});
  TableSpec spec = CountingSpec("t", 64);
  spec.rows = int64_t{1} << 36;  // The prune would take hours.
  const Table table = *cluster.Connect().CreateTable(spec);
  const auto push = [&](absl::Duration timeout) {
    return cluster.Connect(0, timeout).OpenTable("t")->Push({Ids{1}, Floats(64, 1)}).status();
  };
  PendingCall prune(cluster.address(), wire::kPrune.path,
                    Parse<v1::PruneRequest>("table: 't' keep_count: 10").SerializeAsString());
  EXPECT_TRUE(
      Eventually([&] { return absl::StrContains(push(absl::Seconds(1)).message(), "prune"); }));
  prune.Cancel();
  EXPECT_EQ(prune.Wait(), grpc::StatusCode::CANCELLED);
  EXPECT_OK(push(absl::Seconds(20)));
}

// The first length is refused by the handler, the second by its lane, and the third by gRPC.
TEST(LargeWrite, ThatAServerCanNeverTakeFailsWholeAndBlocksNoOther) {
  Cluster cluster(1, {"--shards=2", "--memory=2GiB"});
  const Bank bank = cluster.Connect(0, absl::Seconds(20));
  const Table other = *bank.CreateTable(CountingSpec("other"));
  std::vector<SparseVariable> variables;
  for (const int length : {300'000, 900'000, 1'100'000}) {
    // Row 0 is long, and rows 1 to 8 have one entry each.
    Ids rows(length + 8);
    Ids columns(length + 8);
    std::iota(rows.begin() + length, rows.end(), 1);
    std::iota(columns.begin(), columns.begin() + length, 0);
    TableSpec spec = CountingSpec(std::to_string(length), length);
    spec.rows = 9;
    variables.push_back(*bank.CreateSparse(spec, {rows, columns}));
  }
  cluster.Kill();
  cluster.SetFlags({"--memory=128MiB"});
  cluster.Start();
  for (const SparseVariable& w : variables) {
    EXPECT_ERROR(w.Push(PatternValues{Floats(w.nnz(), 1)}), kResourceExhausted, "not applied");
    ASSERT_OK(other.Push({Ids{1}, Floats{1}}));
    EXPECT_THAT(w.Rows(Ids{1, 2, 3, 4, 5, 6, 7, 8})->values, Each(0));
  }
  EXPECT_OK(bank.Flush());
}

TEST(LargeWrite, ThatOnlyOneServerRefusesIsIncompleteAndBlocksNoOther) {
  Cluster cluster(2, {"--shards=2", "--memory=512MiB"});
  const Bank bank = cluster.Connect(0, absl::Seconds(20));
  const Table other = *bank.CreateTable(CountingSpec("other"));
  // The longest row is on server 0, which keeps its memory.
  Ids rows;
  Ids columns;
  for (const auto& [shard, length] : {std::pair(0, 300'001), std::pair(1, 300'000)}) {
    int64_t row = 0;
    while (ShardOf(row, 2) != shard) ++row;
    rows.resize(rows.size() + length, row);
    for (int column = 0; column < length; ++column) columns.push_back(column);
  }
  TableSpec spec = CountingSpec("w", 300'001);
  spec.rows = 100;
  const SparseVariable w = *bank.CreateSparse(spec, {rows, columns});
  cluster.Kill(1);
  cluster.SetFlags({"--memory=128MiB"});
  cluster.Start(1);
  EXPECT_ERROR(w.Push(PatternValues{Floats(w.nnz(), 1)}), kResourceExhausted, "incomplete");
  EXPECT_OK(other.Push({Ids{1}, Floats{1}}));
}

}  // namespace
}  // namespace rowbank::test
