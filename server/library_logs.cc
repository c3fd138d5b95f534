#include "server/library_logs.h"

#include <string>
#include <string_view>

#include "core/log.h"
#include "google/protobuf/stubs/common.h"
#include "grpc/support/log.h"

// Later releases of both log through Abseil, in its format.
#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#endif

namespace rowbank::server {

void AdoptLibraryLogs() {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  // What is an error to them, such as a malformed request, the server gets over.
  gpr_set_log_function([](gpr_log_func_args* event) {
    // It is for the client to judge the certificate's names, and the server itself needs none.
    if (std::string_view(event->message).starts_with("No match found for server name")) return;
    LogLine(event->severity == GPR_LOG_SEVERITY_ERROR ? "warning" : "info",
            std::string("gRPC: ") + event->message);
  });
  using google::protobuf::LogLevel;
  google::protobuf::SetLogHandler([](LogLevel level, const char*, int, const std::string& message) {
    LogLine(level == LogLevel::LOGLEVEL_INFO ? "info" : "warning", "protobuf: " + message);
  });
#endif
}

}  // namespace rowbank::server
