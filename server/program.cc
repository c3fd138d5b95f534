#include "server/program.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "server/config/machine_limits.h"
#include "server/library_logs.h"
#include "server/server.h"

// Null with any allocator but jemalloc.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int mallctl(const char*, void*, size_t*, void*, size_t);

namespace rowbank::server {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

struct Flags {
  ServerOptions server;
  bool exit_with_parent = false;
};

// Not a validator, because from CLI11 2.3 on a variable that fails one is silently ignored.
template <typename Bytes>
void TakeSize(const char* flag, const std::optional<std::string>& text, Bytes& bytes) {
  if (!text) return;
  const absl::StatusOr<uint64_t> parsed = ParseBytes(*text);
  if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(parsed.status().message()));
  bytes = *parsed;
}

void TakeDuration(const char* flag, const std::optional<std::string>& text, absl::Duration& time) {
  if (text && !absl::ParseDuration(*text, &time) && !absl::ParseDuration(*text + "s", &time)) {
    throw CLI::ValidationError(flag, Quoted(*text) + " is no time, such as 5s or 10m");
  }
}

// CLI11's errors name a flag even where the value came from its variable.
std::string WithVariables(const CLI::App* app, const CLI::Error& error) {
  const std::string cause = error.what();
  std::string message = cause + "\n";
  for (const CLI::Option* option : app->get_options()) {
    const char* const value = std::getenv(option->get_envname().c_str());
    if (value == nullptr || cause.find(option->get_name()) == std::string::npos) continue;
    message += option->get_envname() + " is " + Quoted(value) + ".\n";
  }
  return message + "Run with --help for more information.\n";
}

std::string VariableOf(const std::string& flag) {
  return "ROWBANK_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.substr(2), {{"-", "_"}}));
}

bool HasArgument(int argc, char** argv, std::string_view word) {
  return std::find(argv + 1, argv + argc, word) != argv + argc;
}

// Returns an exit status if there is nothing to run.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  ServerOptions& options = flags.server;
  std::optional<std::string> memory;
  std::optional<std::string> log_size;
  std::optional<std::string> failover_after;
  std::optional<std::string> rebuild_after;
  std::string peers;
  std::string etcd;
  bool no_sync = false;
  CLI::App app(
      "A parameter server for embedding tables. With no flags it is a complete, durable "
      "service.",
      "rowbank-server");
  app.get_formatter()->column_width(28);
  app.failure_message(WithVariables);
  app.set_version_flag("--version", "rowbank-server " ROWBANK_VERSION);
  const auto add = [&](const std::string& name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->envname(VariableOf(name))->option_text(type);
  };
  const auto add_flag = [&](const std::string& name, bool& value, const char* help) {
    return app.add_flag(name, value, help)->envname(VariableOf(name));
  };
  add("--listen", options.listen, "HOST:PORT", "Where to listen (127.0.0.1:7420)");
  add("--data", options.data, "DIR", "Where to keep the tables (rowbank-data)");
  add("--memory", memory, "SIZE", "The budget for all memory, from 128MiB (2GiB, if that fits)");
  add("--log-size", log_size, "SIZE", "Disk for the redo logs (1.5 times --memory, up to 6GiB)");
  add("--shards", options.shards, "N", "The cluster's shards, fixed at its first start (16)");
  add_flag("--sync", options.sync, "Acknowledge a write once it is on disk (the default)");
  add_flag("--no-sync", no_sync, "Acknowledge it sooner; a loss of power may then take it");
  add_flag("--direct-reads", options.direct_reads, "Read stored rows around the page cache");
  add_flag("--no-shared-memory", options.no_shared_memory, "Use TCP for clients on this host too");
  add("--peers", peers, "HOST:PORT,...", "Every server of the cluster, in the same order on each");
  add("--advertise", options.advertise, "HOST:PORT", "Where others reach this server (--listen)");
  add("--http", options.http, "HOST:PORT", "Where to serve the status page and /metrics (nowhere)");
  for (CLI::Option* const option : {
           add("--etcd", etcd, "HOST:PORT,...", "Be a member of the cluster that this etcd keeps"),
           add("--replicas", options.etcd.replicas, "N",
               "Copies of each shard of a new cluster (2)"),
           add("--failover-after", failover_after, "TIME", "How long a server may be silent (2s)"),
           add("--rebuild-after", rebuild_after, "TIME",
               "When a lost server's copies are made anew (1m)"),
           add("--etcd-prefix", options.etcd.prefix, "KEY",
               "Prefix for this cluster's keys in etcd (/rowbank/)"),
           add("--etcd-ca", options.etcd.ca, "FILE", "Who signs etcd's certificate. Turns TLS on"),
           add("--etcd-cert", options.etcd.cert, "FILE", "The certificate to show to etcd"),
           add("--etcd-key", options.etcd.key, "FILE", "Its private key"),
           add_flag("--restore-etcd", options.etcd.restore,
                    "Give an etcd that lost data the state in --data"),
       }) {
    option->group("Replication");
  }
  SecurityOptions& security = options.security;
  for (CLI::Option* const option : {
           add("--tls-cert", security.tls_cert, "FILE",
               "This server's certificate chain, in PEM. It turns TLS on"),
           add("--tls-key", security.tls_key, "FILE", "The certificate's private key"),
           add("--tls-ca", security.tls_ca, "FILE",
               "Who signs other servers' and clients' certificates"),
           add("--tls-server-name", security.tls_server_name, "NAME",
               "The name in other servers' certificates (their hosts)"),
           add_flag("--tls-require-client-cert", security.tls_require_client_cert,
                    "Take only clients with a certificate from --tls-ca"),
           add("--tokens", security.tokens, "FILE",
               "Take only calls with a token from these lines of ROLE TOKEN"),
           add_flag("--insecure", security.insecure,
                    "Admit anyone who can connect, without TLS or credentials"),
       }) {
    option->group("Security");
  }
  // For a program that runs a server of its own.
  app.add_flag("--exit-with-parent", flags.exit_with_parent)->group("");
  app.add_option("--test-cache-per-shard", options.test_cache_per_shard)->group("");
  app.footer(
      "Each flag has a variable: ROWBANK_LISTEN, ROWBANK_LOG_SIZE and so on.\n"
      "Without TLS or --insecure, a peer on loopback must run as this user, as root, under the\n"
      "account of a service, or as a user whom ROWBANK_SERVER_USER names.\n\n"
      "Examples:\n"
      "  rowbank-server --data /var/lib/rowbank --memory 16GiB --http 127.0.0.1:7421\n"
      "  rowbank-server --listen 127.0.0.1:7420 --data a --peers 127.0.0.1:7420,127.0.0.1:7422\n"
      "  rowbank-server --listen 127.0.0.1:7422 --data b --peers 127.0.0.1:7420,127.0.0.1:7422\n"
      "  rowbank-server --listen 127.0.0.1:7424 --data c --etcd 127.0.0.1:2379 --replicas 2");
  try {
    app.parse(argc, argv);
    std::optional<uint64_t> wanted_memory;
    TakeSize("--memory", memory, wanted_memory);
    const absl::StatusOr<uint64_t> fitting = ChooseMemory(wanted_memory);
    if (!fitting.ok()) throw CLI::ValidationError(std::string(fitting.status().message()));
    options.memory = *fitting;
    TakeSize("--log-size", log_size, options.log_size);
    TakeDuration("--failover-after", failover_after, options.etcd.failover_after);
    TakeDuration("--rebuild-after", rebuild_after, options.etcd.rebuild_after);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  // A flag outranks the other's variable.
  if (no_sync && !(HasArgument(argc, argv, "--sync") && !HasArgument(argc, argv, "--no-sync"))) {
    options.sync = false;
  }
  options.peers = absl::StrSplit(peers, absl::ByAnyChar(", "), absl::SkipEmpty());
  options.etcd.endpoints = absl::StrSplit(etcd, absl::ByAnyChar(", "), absl::SkipEmpty());
  return std::nullopt;
}

// Tells when to stop. Make it before any thread, so that they all inherit its signal mask.
class StopSignal {
 public:
  explicit StopSignal(bool with_parent) : parent_(with_parent ? getppid() : 0) {
    // Both are reported by the write that causes them.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  bool Wait(absl::Duration timeout) {
    const timespec wait = absl::ToTimespec(timeout);
    return sigtimedwait(&signals_, nullptr, &wait) > 0 || (parent_ != 0 && getppid() != parent_);
  }

 private:
  const pid_t parent_;
  sigset_t signals_ = {};
};

// Table files are read fastest if they stay open, and each client is a socket.
void RaiseFileLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Freed memory is returned little by little, and what is needed again has to be faulted in. So it
// is kept for long if the budget is large: a busy server frees more than a small one has to spare.
void LimitFreedMemory(uint64_t budget) {
  if (mallctl == nullptr) return;
  auto milliseconds = static_cast<ssize_t>(budget >> 30 >= 2 ? 20'000 : budget >> 21);
  for (const char* setting : {"arenas.dirty_decay_ms", "arena.0.dirty_decay_ms"}) {
    mallctl(setting, nullptr, nullptr, &milliseconds, sizeof(milliseconds));
  }
}

absl::Status Serve(const Flags& flags) {
  StopSignal stop(flags.exit_with_parent);
  umask(S_IRWXG | S_IRWXO);  // Also for the files that RocksDB creates.
  AdoptLibraryLogs();
  RaiseFileLimit();
  // Some builds of Abseil check the order of all locks, at every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  LimitFreedMemory(flags.server.memory);
  RB_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(flags.server));
  const absl::Status joined = server->Join([&] { return stop.Wait(absl::ZeroDuration()); });
  if (!absl::IsCancelled(joined)) {
    RB_RETURN_IF_ERROR(joined);
    std::printf("listening on %s\n", server->address().c_str());
    // A parent that had ended before this process looked shows by its closed pipe.
    const bool orphaned = std::fflush(stdout) != 0 && flags.exit_with_parent;
    while (!orphaned && server->failure().ok() && !stop.Wait(absl::Milliseconds(100))) {
    }
  }
  LogInfo("stopping");
  RB_RETURN_IF_ERROR(server->Stop());
  LogInfo("stopped, with everything checkpointed");
  return server->failure();
}

}  // namespace

int RunProgram(int argc, char** argv, const std::function<void(ServerOptions&)>& adjust) {
  Flags flags;
  if (const std::optional<int> status = ParseFlags(argc, argv, flags)) return *status;
  if (adjust) adjust(flags.server);
  const absl::Status served = Serve(flags);
  if (served.ok()) return 0;
  LogLine("error", std::string(served.message()));
  return absl::IsInvalidArgument(served) ? kWrongUsage : kFailure;
}

}  // namespace rowbank::server
