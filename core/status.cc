#include "core/status.h"

#include <string>

#include "absl/strings/cord.h"

namespace rowbank {

absl::Status Prefixed(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status result(status.code(), std::string(context) + ": " + std::string(status.message()));
  status.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& payload) { result.SetPayload(url, payload); });
  return result;
}

}  // namespace rowbank
