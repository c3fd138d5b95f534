// Sends a server any bytes, as a request of any method in the service descriptors. An input is
// the method's number and the message.
#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/client_interceptor.h"
#include "proto/protocol.h"
#include "proto/snapshot_protocol.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "tests/fuzz/sample.h"
#include "tests/fuzz/target.h"
#include "tests/support/plain_client.h"

namespace rowbank::fuzz {
namespace {

namespace pb = google::protobuf;

const std::vector<const pb::MethodDescriptor*>& Methods() {
  static const auto methods = [] {
    std::vector<const pb::MethodDescriptor*> all;
    for (const char* const name : {ROWBANK_PROTO_FILES}) {
      const pb::FileDescriptor* file = pb::DescriptorPool::generated_pool()->FindFileByName(name);
      Require(file != nullptr, std::string(name) + " is not linked in");
      for (int i = 0; i < file->service_count(); ++i) {
        const pb::ServiceDescriptor& service = *file->service(i);
        for (int k = 0; k < service.method_count(); ++k) all.push_back(service.method(k));
      }
    }
    return all;
  }();
  return methods;
}

std::string PathOf(const pb::MethodDescriptor& method) {
  return absl::StrCat("/", method.service()->full_name(), "/", method.name());
}

std::unique_ptr<pb::Message> NewRequest(const pb::MethodDescriptor& method) {
  return std::unique_ptr<pb::Message>(
      pb::MessageFactory::generated_factory()->GetPrototype(method.input_type())->New());
}

// A server that lasts for many inputs, and the random numbers that it has drawn.
class Session {
 public:
  Session() { Furnish(); }

  void Send(const pb::MethodDescriptor& method, std::string bytes) {
    if (const auto request = NewRequest(method); request->ParseFromString(bytes)) {
      FillInIds(*request);
      bytes = request->SerializeAsString();
    }
    const grpc::Slice slice(bytes);
    const absl::Status status =
        hasty_.Stream<grpc::ByteBuffer>(PathOf(method), grpc::ByteBuffer(&slice, 1)).status();
    // These would say that the server is at fault, and not the request.
    Require(!absl::IsInternal(status) && !absl::IsUnknown(status) &&
                (published_ || !absl::IsDataLoss(status)),
            PathOf(method) + ": " + status.ToString());
    published_ |= PathOf(method) == wire::kPublishDrafts.path && status.ok();
    const auto is_sample = [&](const v1::CatalogEntry& now) {
      const auto then = tables_.find(now.spec().name());
      return then != tables_.end() && then->second.SerializeAsString() == now.SerializeAsString();
    };
    if (status.ok() && std::ranges::count_if(FindTables().tables(), is_sample) != sample_count_) {
      spent_ += 50;
    }
    ++spent_;
  }

  // It is replaced the sooner for having lost its tables.
  bool is_spent() const { return spent_ >= 4000; }
  void Check() { sample_.StopAndCheck(); }

 private:
  template <typename Reply, typename Request>
  Reply Call(const std::string& method, Request request) const {
    request.set_cluster_id(sample_.bank().shard_map().cluster_id);
    return Require(patient_.Call<Reply>(method, request));
  }

  v1::FindTablesResponse FindTables() const {
    return Call<v1::FindTablesResponse>(wire::kFindTables.path, v1::FindTablesRequest());
  }

  void Furnish() {
    sample_.Furnish();
    snapshot_id_ = Require(sample_.bank().CreateSnapshot("s")).id;
    const v1::FindTablesResponse found = FindTables();
    sample_count_ = found.tables_size();
    for (const v1::CatalogEntry& table : found.tables()) {
      tables_[table.spec().name()] = table;
      v1::AddTableRequest draft;
      draft.set_id(table.id() + 1);
      *draft.mutable_spec() = table.spec();
      draft.set_draft_lease_ms(60'000);
      drafts_[table.spec().name()] =
          Call<v1::AddTableResponse>(wire::kAddTable.path, draft).table();
    }
  }

  // No fuzzer could guess these numbers, so they are filled in by name. A zero stays.
  void FillInIds(pb::Message& request) {
    std::vector<std::pair<pb::Message*, bool>> pending = {{&request, false}};
    while (!pending.empty()) {
      const auto [message, is_draft] = pending.back();
      pending.pop_back();
      FillInOwnIds(*message, is_draft);
      const pb::Reflection& reflection = *message->GetReflection();
      std::vector<const pb::FieldDescriptor*> fields;
      reflection.ListFields(*message, &fields);
      for (const pb::FieldDescriptor* field : fields) {
        if (field->name() == "cluster_id") {
          reflection.SetUInt64(message, field, sample_.bank().shard_map().cluster_id);
        }
        if (field->message_type() == nullptr) continue;
        const bool draft =
            is_draft || field->name().starts_with("draft") || field->name() == "holder";
        if (!field->is_repeated()) {
          pending.emplace_back(reflection.MutableMessage(message, field), draft);
          continue;
        }
        for (int i = 0; i < reflection.FieldSize(*message, field); ++i) {
          pending.emplace_back(reflection.MutableRepeatedMessage(message, field, i), draft);
        }
      }
    }
  }

  void FillInOwnIds(pb::Message& message, bool is_draft) {
    if (auto* table = dynamic_cast<v1::TableRef*>(&message); table != nullptr && table->id() != 0) {
      const auto& entries = is_draft || table->id() % 8 == 0 ? drafts_ : tables_;
      const auto entry = entries.find(table->name());
      if (entry == entries.end()) return;
      table->set_id(entry->second.id());
      table->set_generation(entry->second.generation());
    } else if (auto* snapshot = dynamic_cast<v1::SnapshotRef*>(&message)) {
      if (snapshot->name() == "s") snapshot->set_id(snapshot_id_);
    } else if (auto* stamp = dynamic_cast<v1::WriteStamp*>(&message)) {
      // Otherwise nearly every write would be a repeat.
      if (stamp->client() % 4 != 0) stamp->set_client(spent_);
    }
  }

  Sample sample_;
  const test::PlainClient patient_{sample_.address()};
  // A request may well close a gate that others then wait at.
  const test::PlainClient hasty_{sample_.address(), absl::Milliseconds(200)};
  std::map<std::string, v1::CatalogEntry> tables_;
  std::map<std::string, v1::CatalogEntry> drafts_;
  int sample_count_ = 0;
  uint64_t snapshot_id_ = 0;
  int spent_ = 0;
  // A sparse draft that is published before it is full lacks rows, which is rightly called damage.
  bool published_ = false;
};

void RunRequest(std::string_view input) {
  // Stopped at exit, before the statics of RocksDB that its threads use.
  static auto session = std::make_unique<Session>();
  const pb::MethodDescriptor& method = *Methods()[Take<uint8_t>(input) % Methods().size()];
  session->Send(method, std::string(input));
  if (!session->is_spent()) return;
  session->Check();
  session.reset();
  session = std::make_unique<Session>();
}

// Notes each request that any channel of this process sends, as an input.
class Recorder : public grpc::experimental::ClientInterceptorFactoryInterface {
 public:
  std::vector<std::string> Finish() {
    const std::scoped_lock lock(mutex_);
    finished_ = true;
    return {inputs_.begin(), inputs_.end()};
  }

  grpc::experimental::Interceptor* CreateClientInterceptor(
      grpc::experimental::ClientRpcInfo* info) override {
    if (finished_) return new Tap(*this, 0);  // gRPC cannot be told to stop asking.
    const auto method = std::ranges::find(Methods(), std::string(info->method()),
                                          [](const auto* one) { return PathOf(*one); });
    return new Tap(*this, static_cast<char>(method - Methods().begin()));
  }

 private:
  class Tap : public grpc::experimental::Interceptor {
   public:
    Tap(Recorder& recorder, char method) : recorder_(recorder), method_(method) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      if (!recorder_.finished_ &&
          batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::PRE_SEND_MESSAGE)) {
        grpc::Slice whole;
        batch->GetSerializedSendMessage()->DumpToSingleSlice(&whole);
        const std::scoped_lock lock(recorder_.mutex_);
        recorder_.inputs_.insert(method_ + std::string(whole.begin(), whole.end()));
      }
      batch->Proceed();
    }

   private:
    Recorder& recorder_;
    const char method_;
  };

  std::mutex mutex_;
  std::set<std::string> inputs_;
  std::atomic<bool> finished_ = false;
};

// The fields that the plain calls share. Each method takes those that it has.
constexpr std::array kPlainRequests = {
    "table: 'dense' snapshot: 's' name: 'other' keep_count: 3 top: 2",
    "table: 'sparse' rows {table: 'sparse' ids: 1} keep_share: 0.5 as_bytes: true",
    "tables {table: 'dense' ids: [1, 2] indices: [1, 2] values: [1, 2, 3, 4] lr: 1 step: 9} "
    "write_id {client: 'c' sequence: 1}",
    "tables {table: 'half' ids_bytes: '12345678' indices_bytes: '12345678' "
    "values_bytes: 'abcd' dtype: DTYPE_FLOAT16} as_bytes: true dtype: DTYPE_BFLOAT16",
    "tables {table: 'sparse' ids: 1 indices: [1, 3] columns: [0, 1] values: [1, 2]}",
    "spec {name: 'new' dim: 2 rows: 4 optimizer {ftrl {l1: 1}} init {uniform {low: -1}}} "
    "entries {rows: [0, 1] columns: [1, 1] values: [1, 2]} reset: true",
    "table: 'words' key: 'a' keys: 'a' vector: [1, 2] "
    "tables {table: 'words' keys: ['a', 'z'] values: [1, 2, 3, 4]}",
    "snapshot: 's' tables {name: 'dense' new_name: 'fork'}",
};

std::vector<std::string> RequestSeeds() {
  static auto* const recorder = new Recorder();
  grpc::experimental::RegisterGlobalClientInterceptorFactory(recorder);
  Sample sample;
  sample.Furnish();
  sample.Exercise();
  sample.StopAndCheck();
  std::vector<std::string> seeds = recorder->Finish();

  struct Silence : pb::io::ErrorCollector {
    void AddError(int, int, const std::string&) override {}
  } silence;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&silence);
  parser.AllowUnknownField(true);
  for (size_t number = 0; number < Methods().size(); ++number) {
    const auto request = NewRequest(*Methods()[number]);
    for (const char* const text : kPlainRequests) {
      if (!parser.ParseFromString(text, request.get())) continue;
      seeds.push_back(static_cast<char>(number) + request->SerializeAsString());
    }
    // A cluster id, in whichever field holds it.
    for (const char* const tag : {"\x09", "\x11"}) {
      seeds.push_back(static_cast<char>(number) + std::string(tag) + "12345678");
    }
  }
  return seeds;
}

const bool kRequestRegistered = Register({"request", RunRequest, RequestSeeds});

}  // namespace
}  // namespace rowbank::fuzz
