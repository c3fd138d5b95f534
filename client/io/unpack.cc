#include "client/io/unpack.h"

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/io/gzip.h"
#include "client/io/tar.h"
#include "client/io/zip.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using std::string_view_literals::operator""sv;

constexpr int kMaxNesting = 8;
constexpr size_t kStartBytes = 4096;

struct Packing {
  std::string_view name;
  std::string_view magic = {};
  std::string_view suffix = {};  // For a format whose first bytes do not always tell.
};

constexpr auto kClosedPackings = std::to_array<Packing>({
    {"7z", "7z\xbc\xaf\x27\x1c"},
    {"age", "age-encryption.org/", ".age"},
    {"Brotli", "", ".br"},
    {"compress", "\x1f\x9d\x90", ".Z"},
    {"LZ4", "\x04\x22\x4d\x18", ".lz4"},
    {"lzip", "LZIP\x01"},
    {"lzop", "\x89LZO"},
    {"OpenSSL's encryption", "Salted__", ".enc"},
    {"Orbax's OCDBT", "\x0c\xdb\x3a\x2a"},
    {"PGP", "-----BEGIN PGP MESSAGE", ".gpg"},
    {"PGP", "", ".pgp"},
    {"RAR", "Rar!\x1a\x07"},
    {"Snappy", "\xff\x06\0\0sNaPpY"sv, ".snappy"},
    {"SquashFS", "hsqs"},
    {"xz", "\xfd\x37zXZ"},
    {"Zstandard", "\x28\xb5\x2f\xfd", ".zst"},
    {"Zstandard", "\x50\x2a\x4d\x18"},
});

// Returns the name of the file's compression or encryption, if that is one which cannot be undone.
std::optional<std::string_view> ClosedPacking(std::string_view name, std::string_view start) {
  for (const Packing& packing : kClosedPackings) {
    if (!packing.magic.empty() && start.starts_with(packing.magic)) return packing.name;
    if (!packing.suffix.empty() && name.ends_with(packing.suffix)) return packing.name;
  }
  if (start.starts_with("BZh") && start.find("1AY&SY") == 4) return "bzip2";
  // LZMA has no magic number, but usual settings and an unknown size.
  const bool as_lzma = start.starts_with("\x5d\0\0"sv) && start.find(std::string(8, '\xff')) == 5;
  if (as_lzma || name.ends_with(".lzma")) return "LZMA";
  return std::nullopt;
}

// torch.save writes a zip archive without compression, and pads each member in a field called FB.
// torch.distributed.checkpoint joins many such archives into one file, which libzip cannot list.
bool IsOfTorchSave(std::string_view start) {
  constexpr size_t kHeaderBytes = 30;
  const size_t name = start.find("/data.pklFB");
  if (name == std::string_view::npos || name < kHeaderBytes) return false;
  const auto field = [&](size_t at) -> size_t {
    return static_cast<uint8_t>(start[at]) | static_cast<uint8_t>(start[at + 1]) << 8;
  };
  const bool is_stored = field(8) == 0;
  return is_stored && kHeaderBytes + field(26) == name + "/data.pkl"sv.size();
}

// Keeps the first bytes of a source, so that reading them again does not restart a decoder.
class WithStart : public Source {
 public:
  WithStart(std::string start, std::shared_ptr<Source> source)
      : start_(std::move(start)), source_(std::move(source)) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) override {
    const size_t kept = offset < start_.size() ? start_.copy(out.data(), out.size(), offset) : 0;
    if (kept == out.size() || start_.size() < kStartBytes) return kept;
    RB_ASSIGN_OR_RETURN(const size_t rest, source_->Read(offset + kept, out.subspan(kept)));
    return kept + rest;
  }
  uint64_t max_size() const override { return source_->max_size(); }
  bool seeks() const override { return source_->seeks(); }

 private:
  const std::string start_;
  const std::shared_ptr<Source> source_;
};

class Unpacker {
 public:
  Unpacker(const Scratch& scratch, absl::FunctionRef<absl::Status(Source&)> visit)
      : scratch_(scratch), visit_(visit) {}

  absl::Status Unpack(std::string_view name, std::shared_ptr<Source> source, int depth) {
    if (depth > kMaxNesting) return Fault("it is packed more than %d times", kMaxNesting);
    RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, kStartBytes));
    source = std::make_shared<WithStart>(start, std::move(source));
    if (IsTar(start)) return UnpackTar(source, depth);
    if (IsZip(start) && !IsOfTorchSave(start)) return UnpackZip(source, depth);
    if (IsGzip(start) || IsZlib(start)) {
      return Unpack(name.substr(0, name.rfind('.')), Inflate(std::move(source)), depth + 1);
    }
    if (const std::optional<std::string_view> packing = ClosedPacking(name, start)) {
      return Fault("it is packed with %s", std::string(*packing));
    }
    return visit_(*source);
  }

 private:
  absl::Status UnpackTar(const std::shared_ptr<Source>& source, int depth) {
    absl::Status first;
    RB_RETURN_IF_ERROR(WalkTar(source, [&](const std::string& name, std::shared_ptr<Source> one) {
      return UnpackMember(name, std::move(one), depth, first);
    }));
    return first;
  }

  absl::Status UnpackZip(const std::shared_ptr<Source>& source, int depth) {
    RB_ASSIGN_OR_RETURN(const std::vector<ZipMember> members, ListZip(source, scratch_));
    absl::Status first;
    for (const ZipMember& member : members) {
      RB_RETURN_IF_ERROR(UnpackMember(member.name, member.open(), depth, first));
    }
    return first;
  }

  // Keeps the member's error in `first`, and fails only if the work is interrupted.
  absl::Status UnpackMember(const std::string& name, std::shared_ptr<Source> member, int depth,
                            absl::Status& first) {
    absl::Status status = Unpack(name, std::move(member), depth + 1);
    if (absl::IsCancelled(status)) return status;
    first.Update(Prefixed("member " + Quoted(name), status));
    return absl::OkStatus();
  }

  const Scratch& scratch_;
  const absl::FunctionRef<absl::Status(Source&)> visit_;
};

}  // namespace

absl::Status VisitUnpacked(std::string_view name, std::shared_ptr<Source> source,
                           const Scratch& scratch, absl::FunctionRef<absl::Status(Source&)> visit) {
  return Unpacker(scratch, visit).Unpack(name, std::move(source), 0);
}

}  // namespace rowbank::formats
