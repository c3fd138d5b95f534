#include "storage/disk_trouble.h"

#include <cerrno>
#include <string>

#include "storage/files.h"

namespace rowbank::storage {

absl::Status DiskTrouble::Note(absl::Status result) {
  if (result.ok()) {
    if (!begun_ || !begun_.exchange(false)) return result;
    for (Trouble* const trouble : {&full_, &file_limit_, &error_}) trouble->End();
    return result;
  }
  const std::string cause(result.message());
  Trouble& trouble = absl::IsResourceExhausted(result)     ? full_
                     : NamesError(cause, {EMFILE, ENFILE}) ? file_limit_
                                                           : error_;
  trouble.Begin(cause);
  begun_ = true;
  return result;
}

}  // namespace rowbank::storage
