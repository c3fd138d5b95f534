#include "client/formats/npz.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "client/formats/npy.h"
#include "client/formats/scipy_sparse.h"
#include "client/io/unicode.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

constexpr char kEnding[] = ".npy";

// The members of an archive come one after another, so all of them wait for the last row.
class NpzWriter : public RowWriter {
 public:
  NpzWriter(Sink& sink, const WriteOptions& options)
      : sink_(sink),
        options_(options),
        values_(options.scratch),
        names_(std::make_shared<SpillFile>(options.scratch)),
        keys_(names_) {}

  absl::Status Write(const RowBatch& rows) override {
    count_ += std::ssize(rows.ids);
    if (options_.names == RowNames::kIds) RB_RETURN_IF_ERROR(names_->Write(AsText(rows.ids)));
    if (options_.names == RowNames::kStrings) {
      for (size_t i = 0; i < rows.ids.size(); ++i) RB_RETURN_IF_ERROR(KeepKey((*rows.keys)[i]));
    }
    return WriteNpyRows(options_, rows, values_);
  }

  absl::Status Finish() override {
    const auto whole = [](const std::string& name, std::string head, SpillFile& spill) {
      return NewZipMember{name + kEnding, std::move(head), spill.size(),
                          [&spill](std::string& piece) { return spill.Take(piece); }};
    };
    std::vector<NewZipMember> members = {
        whole(options_.tensor, NpyHeader(options_, count_), values_)};
    if (options_.names == RowNames::kIds) {
      members.push_back(whole(kIdsArray, NpyHeader("<i8", {count_}), *names_));
    } else if (options_.names == RowNames::kStrings) {
      const std::string descr =
          all_utf8_ ? "<U" + std::to_string(most_characters_) : "|S" + std::to_string(most_bytes_);
      members.push_back({std::string(kKeysArray) + kEnding, NpyHeader(descr, {count_}),
                         count_ * KeyWidth(), [this](std::string& piece) { return PadKeys(piece); },
                         /*deflated=*/true});
    }
    return WriteZip(members, sink_, options_.scratch);
  }

 private:
  size_t KeyWidth() const { return all_utf8_ ? sizeof(char32_t) * most_characters_ : most_bytes_; }

  absl::Status KeepKey(std::string_view key) {
    if (key.ends_with('\0')) {
      return Fault(
          "NumPy would drop the NUL that ends the key %s: safetensors and CSV take any key",
          Quoted(key));
    }
    all_utf8_ = all_utf8_ && IsUtf8(key);
    most_bytes_ = std::max(most_bytes_, key.size());
    if (all_utf8_ && key.size() > most_characters_) {
      most_characters_ = std::max(most_characters_, ToUtf32(key).size());
    }
    const auto size = static_cast<uint32_t>(key.size());
    RB_RETURN_IF_ERROR(names_->Write(AsText(std::span(&size, 1))));
    return names_->Write(key);
  }

  absl::Status PadKeys(std::string& piece) {
    piece.clear();
    while (piece.size() < kChunkSize && keys_.offset() < names_->size()) {
      uint32_t size = 0;
      RB_RETURN_IF_ERROR(keys_.Need(sizeof(size) + most_bytes_).status());
      std::memcpy(&size, keys_.ahead().data(), sizeof(size));
      const std::string_view key = keys_.ahead().substr(sizeof(size), size);
      keys_.Skip(sizeof(size) + size);
      const size_t end = piece.size() + KeyWidth();
      const std::u32string codes = all_utf8_ ? ToUtf32(key) : U"";
      piece.append(all_utf8_ ? AsText(std::span(codes)) : key).resize(end);
    }
    return absl::OkStatus();
  }

  Sink& sink_;
  const WriteOptions options_;
  SpillFile values_;
  const std::shared_ptr<SpillFile> names_;  // Ids, or each key after its size.
  Cursor keys_;
  int64_t count_ = 0;
  bool all_utf8_ = true;
  size_t most_bytes_ = 1;
  size_t most_characters_ = 1;
};

}  // namespace

absl::StatusOr<Reader> OpenNpz(std::span<const ZipMember> members, const ReadOptions& options) {
  std::vector<Array> arrays;
  for (const ZipMember& member : members) {
    if (!member.name.ends_with(kEnding)) continue;
    absl::StatusOr<Array> array = ReadNpyHeader(member.open());
    RB_RETURN_IF_ERROR(Prefixed(Quoted(member.name), array.status()));
    array->name = member.name.substr(0, member.name.size() - std::strlen(kEnding));
    array->source = member.open();  // One that has been read from holds buffers.
    arrays.push_back(*std::move(array));
  }
  Reader reader;
  if (options.tensor.empty() && IsScipySparse(arrays)) {
    RB_ASSIGN_OR_RETURN(reader.entries, OpenScipySparse(arrays, options.scratch));
  } else {
    RB_ASSIGN_OR_RETURN(reader.rows, OpenOneOf(arrays, FileFormat::kNpz, options));
  }
  return reader;
}

std::unique_ptr<RowWriter> MakeNpzWriter(Sink& sink, const WriteOptions& options) {
  return std::make_unique<NpzWriter>(sink, options);
}

}  // namespace rowbank::formats
