#include "client/io/tar.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "core/status.h"

namespace rowbank::formats {
namespace {

constexpr uint64_t kMaxExtensionBytes = uint64_t{1} << 20;
constexpr uint64_t kMaxMemberBytes = uint64_t{1} << 56;

class TarMember : public Source {
 public:
  TarMember(std::shared_ptr<Source> archive, uint64_t start, uint64_t size)
      : archive_(std::move(archive)), start_(start), size_(size) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) override {
    if (offset >= size_) return 0;
    out = out.first(std::min<uint64_t>(out.size(), size_ - offset));
    RB_RETURN_IF_ERROR(archive_->ReadExactly(start_ + offset, out));
    return out.size();
  }
  uint64_t max_size() const override { return size_; }
  bool seeks() const override { return archive_->seeks(); }

 private:
  const std::shared_ptr<Source> archive_;
  const uint64_t start_;
  const uint64_t size_;
};

absl::Status DamagedTar() { return Fault("the tar archive is damaged"); }

std::string_view UpToNul(std::string_view field) { return field.substr(0, field.find('\0')); }

std::optional<uint64_t> TarNumber(std::string_view digits, int base) {
  digits.remove_prefix(std::min(digits.size(), digits.find_first_not_of(' ')));
  uint64_t number = 0;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
  return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
}

// GNU tar writes a size of 8 GiB or more in binary.
std::optional<uint64_t> SizeInHeader(std::string_view header) {
  const std::string_view field = header.substr(124, 12);
  if (field[0] != '\x80') return TarNumber(field, 8);
  uint64_t size = 0;
  for (const char byte : field.substr(4)) size = size << 8 | static_cast<uint8_t>(byte);
  return size;
}

// What extended headers say about the member that follows them.
struct TarOverrides {
  // Each record is "LENGTH KEY=VALUE\n".
  absl::Status TakePax(std::string_view records) {
    while (!records.empty()) {
      const uint64_t length = TarNumber(records, 10).value_or(0);
      if (length == 0 || length > records.size()) return DamagedTar();
      std::string_view record = records.substr(0, length - 1);
      records.remove_prefix(length);
      record.remove_prefix(record.find(' ') + 1);
      if (record.starts_with("path=")) name = record.substr(5);
      if (record.starts_with("size=")) size = TarNumber(record.substr(5), 10);
      is_sparse |= record.starts_with("GNU.sparse.");
    }
    return absl::OkStatus();
  }

  std::optional<std::string> name;
  std::optional<uint64_t> size;
  bool is_sparse = false;
};

}  // namespace

bool IsTar(std::string_view start) {
  return start.size() >= kTarBlockSize && start.substr(257).starts_with("ustar");
}

absl::Status WalkTar(const std::shared_ptr<Source>& source, TarVisitor visit) {
  TarOverrides next;
  for (uint64_t offset = 0;;) {
    RB_ASSIGN_OR_RETURN(const std::string header, source->Peek(offset, kTarBlockSize));
    if (header.empty()) return absl::OkStatus();
    offset += kTarBlockSize;
    // Zeros end an archive, but another may have been appended to it.
    if (header.find_first_not_of('\0') == std::string::npos) continue;
    if (!IsTar(header)) return DamagedTar();
    const std::optional<uint64_t> size = next.size ? next.size : SizeInHeader(header);
    if (!size || *size > std::min(kMaxMemberBytes, source->max_size())) return DamagedTar();
    const auto member = std::make_shared<TarMember>(source, offset, *size);
    offset += (*size + kTarBlockSize - 1) / kTarBlockSize * kTarBlockSize;
    const char type = header[156];
    if (type == 'x' || type == 'L') {
      if (*size > kMaxExtensionBytes) return DamagedTar();
      RB_ASSIGN_OR_RETURN(const std::string text, member->Peek(0, *size));
      if (type == 'L') next.name = UpToNul(text);
      if (type == 'x') RB_RETURN_IF_ERROR(next.TakePax(text));
      continue;
    }
    if (type == 'S' || next.is_sparse) return Fault("the tar archive has a sparse file");
    const std::string name(UpToNul(std::string_view(header).substr(0, 100)));
    RB_RETURN_IF_ERROR(visit(next.name.value_or(name), member));
    next = {};
  }
}

}  // namespace rowbank::formats
