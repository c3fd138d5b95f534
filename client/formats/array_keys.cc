// The part of array.h that reads keys.
#include <cstring>
#include <optional>

#include "client/formats/array.h"
#include "client/formats/array_items.h"
#include "client/io/unicode.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using Kind = Element::Kind;

// Python's way of keeping bytes that are not UTF-8 in a string is undone.
std::optional<std::string> FromUtf32(std::string_view bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += sizeof(char32_t)) {
    char32_t code = 0;
    std::memcpy(&code, &bytes[at], sizeof(code));
    if (code >= 0xdc80 && code <= 0xdcff) {
      text += static_cast<char>(code & 0xff);
    } else if (!AppendUtf8(code, text)) {
      return std::nullopt;
    }
  }
  return text;
}

class ArrayKeys : public KeyReader {
 public:
  ArrayKeys(const Array& keys, const Array* offsets) : keys_(keys) {
    if (offsets != nullptr) offsets_.emplace(*offsets);
  }

  RowNames names() const override {
    return !offsets_ && keys_.array().element.IsInteger() ? RowNames::kIds : RowNames::kStrings;
  }
  std::string Describe() const override { return "the array " + Quoted(keys_.array().name); }
  int64_t size() const override {
    return static_cast<int64_t>(offsets_ ? offsets_->array().shape[0] - 1 : keys_.array().shape[0]);
  }

  absl::Status Next(Rows& rows) override {
    rows.places.push_back(next_++);
    RB_RETURN_IF_ERROR(offsets_ ? NextJoined(rows) : NextItem(rows));
    return next_ == size() ? keys_.End() : absl::OkStatus();
  }

 private:
  absl::Status NextJoined(Rows& rows) {
    if (next_ == 1) {
      RB_ASSIGN_OR_RETURN(const int64_t first, offsets_->TakeInteger());
      if (first != 0) return Fault("%s does not start at 0", offsets_->array().Describe());
    }
    RB_ASSIGN_OR_RETURN(const int64_t end, offsets_->TakeInteger());
    if (end < start_ || end - start_ > kMaxKeyBytes) {
      return Fault("%s gives row %d a key that is not of 0 to %d bytes",
                   offsets_->array().Describe(), next_ - 1, kMaxKeyBytes);
    }
    RB_ASSIGN_OR_RETURN(const std::string_view key, keys_.Take(end - start_));
    start_ = end;
    rows.keys.Add(key);
    return absl::OkStatus();
  }

  absl::Status NextItem(Rows& rows) {
    if (names() == RowNames::kIds) {
      RB_ASSIGN_OR_RETURN(rows.ids.emplace_back(), keys_.TakeInteger());
      return absl::OkStatus();
    }
    RB_ASSIGN_OR_RETURN(const std::string_view padded, keys_.Take(1));
    const size_t size = padded.find_last_not_of('\0') + 1;
    if (keys_.array().element.kind == Kind::kBytes) {
      rows.keys.Add(padded.substr(0, size));
      return absl::OkStatus();
    }
    const std::optional<std::string> key = FromUtf32(padded.substr(0, (size + 3) / 4 * 4));
    if (!key) return Fault("row %d: its key in %s is not Unicode", next_ - 1, Describe());
    rows.keys.Add(*key);
    return absl::OkStatus();
  }

  ArrayItems keys_;
  std::optional<ArrayItems> offsets_;
  int64_t next_ = 0;
  int64_t start_ = 0;
};

bool IsVector(const Array& array) {
  return array.shape.size() == 1 && array.shape[0] <= array.source->max_size();
}

}  // namespace

absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyArray(const Array& keys, const Array* offsets) {
  const Element& element = keys.element;
  const bool is_text = element.kind == Kind::kBytes || element.kind == Kind::kUnicode;
  if (!IsVector(keys) || (!is_text && !element.IsInteger())) {
    return Fault(
        "%s is of %s, but keys must be a vector of integers or strings: save it as that, or give "
        "--key-column=none",
        keys.Describe(), element.name);
  }
  if (element.size > sizeof(char32_t) * kMaxKeyBytes) {
    return Fault("%s is wider than a key may be, which is %d bytes", keys.Describe(), kMaxKeyBytes);
  }
  if (offsets != nullptr && (!IsVector(*offsets) || offsets->shape[0] == 0 ||
                             !offsets->element.IsInteger() || element.size != 1)) {
    return Fault("%s is not a vector of offsets into the bytes of %s", offsets->Describe(),
                 keys.Describe());
  }
  return std::make_unique<ArrayKeys>(keys, offsets);
}

}  // namespace rowbank::formats
