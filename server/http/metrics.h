#pragma once

#include <iosfwd>

namespace rowbank::v1 {
class ServerStatus;
}  // namespace rowbank::v1

namespace rowbank::server {

// In Prometheus's text format. docs/monitoring.md lists the metrics, whose names are kept for good.
void WriteMetrics(const v1::ServerStatus& status, std::ostream& out);

}  // namespace rowbank::server
