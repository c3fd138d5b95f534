#include "server/security/caller.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::server {

absl::Status EnterNamespace(std::string_view asked, Caller& caller) {
  if (asked.empty()) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(std::string ns, ParseNamespace(asked));
  if (caller.confined && ns != caller.ns) {
    return absl::PermissionDeniedError(
        absl::StrFormat("this token is confined to namespace %s, and cannot use %s",
                        Quoted(NamespaceName(caller.ns)), Quoted(asked)));
  }
  caller.ns = std::move(ns);
  caller.chose_namespace = true;
  return absl::OkStatus();
}

}  // namespace rowbank::server
