// Zip archives, through libzip.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/io/bytes.h"
#include "client/io/spill_file.h"

namespace rowbank::formats {

bool IsZip(std::string_view start);

struct ZipMember {
  std::string name;
  // Each source keeps the archive open, and checks the member's checksum at its end.
  std::function<std::shared_ptr<Source>()> open;
};

// Returns the files of an archive, without its directories and the metadata that macOS adds.
absl::StatusOr<std::vector<ZipMember>> ListZip(std::shared_ptr<Source> source,
                                               const Scratch& scratch);

struct NewZipMember {
  std::string name;
  std::string head;    // The member's first bytes, which its body follows.
  uint64_t body_size;  // The size of the body.
  // Sets its argument to the next piece of the body.
  std::function<absl::Status(std::string&)> next;
  bool deflated = false;
};

absl::Status WriteZip(std::span<const NewZipMember> members, Sink& sink, const Scratch& scratch);

}  // namespace rowbank::formats
