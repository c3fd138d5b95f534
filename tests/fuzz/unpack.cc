// Reads any bytes as a file that may hold a checkpoint.
#include "client/io/unpack.h"

#include "tests/fuzz/target.h"
#include "tests/support/files_in_memory.h"

namespace rowbank::fuzz {
namespace {

void RunUnpack(std::string_view input) {
  const auto read = [](formats::Source& part) { return part.Peek(0, 1 << 16).status(); };
  const absl::Status status = formats::VisitUnpacked("", formats::MemorySource(input), {}, read);
  Require(status.ok() || absl::IsInvalidArgument(status),
          "a file is refused with another code: " + status.ToString());
}

std::string TarEntry(char type, const std::string& content) {
  std::string entry(512, '\0');
  entry.replace(124, 11, absl::StrFormat("%011o", content.size()));
  entry[156] = type;
  entry.replace(257, 5, "ustar");
  return entry + content + std::string((512 - content.size() % 512) % 512, '\0');
}

std::vector<std::string> UnpackSeeds() {
  const std::string tar = TarEntry('x', "10 size=3\n9 path=a\n") + TarEntry('0', "abc") +
                          TarEntry('L', "b.gz") + TarEntry('0', test::Gzipped("abc"));
  return {tar, test::Gzipped(tar)};
}

const bool kUnpackRegistered = Register({"unpack", RunUnpack, UnpackSeeds});

}  // namespace
}  // namespace rowbank::fuzz
