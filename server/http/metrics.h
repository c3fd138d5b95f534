#pragma once

#include <iosfwd>

namespace rowbank::v1 {
class ServerStatus;
}  // namespace rowbank::v1

namespace rowbank::server {

// Writes the status in Prometheus's text format. docs/reference/metrics.md lists the metrics, whose
// names must not change.
void WriteMetrics(const v1::ServerStatus& status, std::ostream& out);

}  // namespace rowbank::server
