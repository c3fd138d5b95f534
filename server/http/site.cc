#include "server/http/site.h"

#include <optional>
#include <ostream>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/ops/activity_meter.h"
#include "client/ops/inspector.h"
#include "core/clock.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/json.h"
#include "server/http/metrics.h"
#include "server/http/page_files.h"

namespace rowbank::server {
namespace {

constexpr char kJson[] = "application/json";
constexpr absl::Duration kSampleInterval = absl::Milliseconds(900);
// Rates since an older sample would not be those of now.
constexpr absl::Duration kOldestSample = absl::Seconds(10);
constexpr size_t kMostRowBytes = size_t{2} << 20;

template <typename Message>
absl::StatusOr<HttpReply> JsonReply(const absl::StatusOr<Message>& message) {
  RB_RETURN_IF_ERROR(message.status());
  return HttpReply::Of(kJson, wire::ToJson(*message));
}

absl::StatusOr<std::string> Required(const HttpRequest& request, const char* name) {
  if (std::optional<std::string> value = request.Parameter(name)) return *std::move(value);
  return absl::InvalidArgumentError(std::string("the parameter ") + name + " is missing");
}

// The row that the parameter `key` names.
absl::StatusOr<v1::InspectRowsRequest> RowOf(const HttpRequest& request, const TableSpec& spec) {
  RB_ASSIGN_OR_RETURN(const std::string key, Required(request, "key"));
  v1::InspectRowsRequest row;
  if (int64_t id = 0; spec.keys == KeyType::kString) {
    row.add_keys(key);
  } else if (absl::SimpleAtoi(key, &id)) {
    row.add_ids(id);
  } else {
    return absl::InvalidArgumentError("table " + Quoted(spec.name) + " has integer ids, and " +
                                      Quoted(key) + " is not one");
  }
  return row;
}

}  // namespace

Site::Site(Options options) : options_(std::move(options)) {}

Site::~Site() { stopping_ = true; }

absl::StatusOr<std::unique_ptr<Site>> Site::Start(Options options) {
  std::unique_ptr<Site> site(new Site(std::move(options)));
  RB_ASSIGN_OR_RETURN(site->http_, HttpServer::Start(site->options_.listen, site->options_.memory,
                                                     site->options_.security,
                                                     std::bind_front(&Site::Answer, site.get())));
  return site;
}

absl::StatusOr<HttpReply> Site::Answer(const HttpRequest& request) {
  const std::string_view path =
      request.path == "/" ? "/index.html" : std::string_view(request.path);
  for (const PageFile& file : PageFiles()) {
    if (path == file.path) {
      return HttpReply{file.type, 0, [&file](std::ostream& out) { out << file.content; }};
    }
  }
  if (path == "/metrics") return Metrics(request.caller);
  if (path == "/api/activity") return Activity(request.caller);
  if (path == "/api/stats" || path == "/api/row" || path == "/api/nearest") return Inspect(request);
  return absl::NotFoundError("there is no " + Quoted(path) + " here: try / or /metrics");
}

absl::StatusOr<HttpReply> Site::Metrics(const Caller& caller) const {
  RB_ASSIGN_OR_RETURN(v1::ServerStatus status, options_.status(caller));
  const size_t bytes = 2 * status.SpaceUsedLong();  // With the largest family.
  return HttpReply{"text/plain; version=0.0.4; charset=utf-8", bytes,
                   [status = std::move(status)](std::ostream& out) { WriteMetrics(status, out); }};
}

net::CallContext Site::ContextFor(absl::Duration timeout) const {
  return {timeout, [this] { return stopping_.load(); }};
}

absl::StatusOr<client::Cluster*> Site::Connect() {
  const absl::MutexLock lock(&connect_mutex_);
  if (cluster_ == nullptr) {
    RB_RETURN_IF_ERROR(options_.status({}).status());
    RB_ASSIGN_OR_RETURN(cluster_, client::Cluster::Connect(options_.own_address, options_.dialer,
                                                           ContextFor(absl::Seconds(5))));
  }
  return cluster_.get();
}

absl::StatusOr<HttpReply> Site::Activity(const Caller& caller) {
  RB_ASSIGN_OR_RETURN(const client::Cluster* const cluster, Connect());
  const net::CallContext context = ContextFor(absl::Seconds(2));
  const absl::MutexLock lock(&activity_mutex_);
  if (meter_ == nullptr) {
    meter_ = std::make_unique<client::ActivityMeter>(cluster->map(), options_.dialer);
  }
  if (SteadyNow() - sampled_ > kOldestSample) {
    meter_->Sample(context);
    absl::SleepFor(kSampleInterval / 3);
  }
  if (SteadyNow() - sampled_ > kSampleInterval) {
    activity_ = meter_->Sample(context);
    sampled_ = SteadyNow();
  }
  return HttpReply::Of(
      kJson, caller.confined ? wire::ToJson(client::ConfinedTo(NamespaceName(caller.ns), activity_))
                             : wire::ToJson(activity_));
}

absl::StatusOr<HttpReply> Site::Inspect(const HttpRequest& request) {
  RB_ASSIGN_OR_RETURN(const std::string name, Required(request, "table"));
  if (!IsUtf8(name)) return absl::NotFoundError("there is no table " + Quoted(name));
  Caller caller = request.caller;
  RB_RETURN_IF_ERROR(EnterNamespace(request.Parameter("namespace").value_or(""), caller));
  RB_ASSIGN_OR_RETURN(const client::Cluster* const connection, Connect());
  const std::unique_ptr<client::Cluster> cluster = connection->InNamespace(caller.ns);
  const std::optional<Budget::Lease> turn = inspections_.TryAcquire(1);
  if (!turn) return absl::UnavailableError("other pages are reading tables: try again");
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      cluster->FindTable(name, ContextFor(absl::Seconds(10))));
  const client::Inspector inspector = {
      *cluster, std::move(found), {absl::Seconds(20), request.is_abandoned}, kMostRowBytes};
  if (request.path == "/api/stats") {
    v1::GetTableStatsRequest stats;
    stats.set_bins(40);
    return JsonReply(inspector.Stats(stats));
  }
  RB_ASSIGN_OR_RETURN(const v1::InspectRowsRequest row, RowOf(request, inspector.table.info.spec));
  if (request.path == "/api/row") return JsonReply(inspector.Rows(row));
  v1::FindNearestRequest nearest;
  nearest.set_top(5);
  row.keys().empty() ? nearest.set_id(row.ids(0)) : nearest.set_key(row.keys(0));
  return JsonReply(inspector.Nearest(nearest));
}

}  // namespace rowbank::server
