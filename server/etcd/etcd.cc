#include "server/etcd/etcd.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/security/credentials.h"
#include "net/channels.h"
#include "net/deadline.h"
#include "net/renewing_channel.h"
#include "net/tls.h"
#include "proto/frame.h"
#include "server/etcd/etcd.pb.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kReadTimeout = absl::Seconds(1);
constexpr absl::Duration kWriteTimeout = absl::Seconds(3);
constexpr int kCompareLastChange = 2;
constexpr int kCompareValue = 3;

void Prepare(grpc::ClientContext& context, absl::Duration timeout) {
  context.set_deadline(net::DeadlineAfter(timeout));
  context.AddMetadata("hasleader", "true");  // A member without one then fails at once.
}

// Waits for the one operation that is under way, and returns whether it succeeded.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

Etcd::Entry EntryOf(const etcd::KeyValue& pair) {
  return {pair.key(), pair.value(), pair.create_revision(), pair.mod_revision()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Etcd>> Etcd::Open(const EtcdOptions& options) {
  net::StartGrpc();
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (!options.ca.empty() || !options.cert.empty() || !options.key.empty()) {
    auto secure = net::ReloadingChannelCredentials({options.ca, options.cert, options.key});
    RB_RETURN_IF_ERROR(Prefixed("--etcd-ca, --etcd-cert and --etcd-key", secure.status()));
    credentials = *std::move(secure);
  }
  grpc::ChannelArguments arguments;
  // etcd hangs up on pings that come less than 5 seconds apart.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5'000);
  std::unique_ptr<Etcd> etcd(new Etcd);
  for (const std::string& endpoint : options.endpoints) {
    if (endpoint.find("://") != std::string::npos) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--etcd takes HOST:PORT, not a URL such as %s. For TLS, give --etcd-ca",
                          Quoted(endpoint.substr(0, endpoint.find("://") + 3) + "...")));
    }
    RB_RETURN_IF_ERROR(Prefixed("--etcd", ParseHostPort(endpoint).status()));
    etcd->endpoints_.push_back(endpoint);
    etcd->channels_.push_back(
        std::make_shared<net::RenewingChannel>(endpoint, credentials, arguments));
  }
  return etcd;
}

absl::Status Etcd::Failed(size_t endpoint, const std::string& cause) {
  size_t used = endpoint;
  current_.compare_exchange_strong(used, (endpoint + 1) % channels_.size());
  return absl::UnavailableError(absl::StrFormat("etcd at %s: %s", endpoints_[endpoint], cause));
}

absl::Status Etcd::Call(const char* method, const google::protobuf::MessageLite& request,
                        google::protobuf::MessageLite& reply, absl::Duration timeout) {
  const size_t used = current_;
  grpc::ClientContext context;
  Prepare(context, timeout);
  grpc::CompletionQueue queue;
  grpc::ByteBuffer bytes;
  grpc::Status status;
  const auto call = grpc::GenericStub(channels_[used]->Get())
                        .PrepareUnaryCall(&context, method, wire::Encode(request), &queue);
  call->StartCall();
  call->Finish(&bytes, &status, this);
  Await(queue);
  return status.ok() ? wire::Decode(bytes, reply) : Failed(used, status.error_message());
}

absl::StatusOr<std::optional<Etcd::Entry>> Etcd::Get(const std::string& key) {
  etcd::RangeRequest request;
  request.set_key(key);
  etcd::RangeResponse reply;
  RB_RETURN_IF_ERROR(Call("/etcdserverpb.KV/Range", request, reply, kReadTimeout));
  return reply.kvs().empty() ? std::nullopt : std::optional(EntryOf(reply.kvs(0)));
}

absl::StatusOr<std::vector<Etcd::Entry>> Etcd::List(const std::string& prefix) {
  etcd::RangeRequest request;
  request.set_key(prefix);
  request.set_range_end(prefix);
  ++request.mutable_range_end()->back();
  request.set_keys_only(true);
  etcd::RangeResponse reply;
  RB_RETURN_IF_ERROR(Call("/etcdserverpb.KV/Range", request, reply, kReadTimeout));
  std::vector<Entry> entries;
  for (const etcd::KeyValue& pair : reply.kvs()) entries.push_back(EntryOf(pair));
  return entries;
}

absl::StatusOr<std::optional<int64_t>> Etcd::Swap(const std::string& key,
                                                  const std::optional<std::string>& expected,
                                                  const std::string& value, int64_t lease) {
  etcd::TxnRequest request;
  etcd::Compare& compare = *request.add_compare();
  compare.set_target(expected ? kCompareValue : kCompareLastChange);
  compare.set_key(key);
  expected ? compare.set_value(*expected) : compare.set_mod_revision(0);
  etcd::PutRequest& put = *request.add_success()->mutable_put();
  put.set_key(key);
  put.set_value(value);
  put.set_lease(lease);
  etcd::TxnResponse reply;
  RB_RETURN_IF_ERROR(Call("/etcdserverpb.KV/Txn", request, reply, kWriteTimeout));
  return reply.succeeded() ? std::optional(reply.header().revision()) : std::nullopt;
}

absl::Status Etcd::Compact(int64_t revision) {
  etcd::CompactionRequest request;
  request.set_revision(revision);
  etcd::CompactionResponse reply;
  return Call("/etcdserverpb.KV/Compact", request, reply, kReadTimeout);
}

absl::StatusOr<int64_t> Etcd::Hold(const std::string& key, absl::Duration lease) {
  etcd::LeaseGrantRequest grant;
  grant.set_ttl(absl::ToInt64Seconds(absl::Ceil(lease, absl::Seconds(1))));
  etcd::LeaseResponse granted;
  RB_RETURN_IF_ERROR(Call("/etcdserverpb.Lease/LeaseGrant", grant, granted, kWriteTimeout));
  etcd::PutRequest put;
  put.set_key(key);
  put.set_lease(granted.id());
  etcd::PutResponse reply;
  RB_RETURN_IF_ERROR(Call("/etcdserverpb.KV/Put", put, reply, kWriteTimeout));
  return granted.id();
}

// The stream stays open until the reply has come, since etcd's grpc-proxy drops a renewal whose
// stream has been half-closed.
absl::StatusOr<bool> Etcd::Renew(int64_t lease, absl::Duration timeout) {
  etcd::LeaseKeepAliveRequest request;
  request.set_id(lease);
  const size_t used = current_;
  grpc::ClientContext context;
  Prepare(context, timeout);
  grpc::CompletionQueue queue;
  const auto stream = grpc::GenericStub(channels_[used]->Get())
                          .PrepareCall(&context, "/etcdserverpb.Lease/LeaseKeepAlive", &queue);
  grpc::ByteBuffer bytes;
  stream->StartCall(this);
  bool answered = Await(queue);
  if (answered) {
    stream->Write(wire::Encode(request), this);
    answered = Await(queue);
  }
  if (answered) {
    stream->Read(&bytes, this);
    answered = Await(queue);
  }
  if (answered) context.TryCancel();
  grpc::Status status;
  stream->Finish(&status, this);
  Await(queue);
  if (!answered) return Failed(used, "cannot renew the lease: " + status.error_message());
  etcd::LeaseResponse reply;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
  return reply.ttl() > 0;
}

}  // namespace rowbank::server
