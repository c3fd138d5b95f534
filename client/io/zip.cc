#include "client/io/zip.h"

#include <zip.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "client/io/gzip.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// libzip holds the list of members in memory.
constexpr uint64_t kMaxListBytes = uint64_t{16} << 20;
constexpr zip_uint16_t kFirstDosDate = (1 << 5) | 1;  // 1 January 1980.

// What libzip calls to get at bytes. It learns only that something failed, and `failure` keeps
// what.
class Callbacks {
 public:
  virtual ~Callbacks() = default;

  zip_source_t* MakeSource() { return zip_source_function_create(&Call, this, nullptr); }

  absl::Status failure;

 protected:
  static int64_t Stat(void* data, uint64_t size) {
    auto* const stat = static_cast<zip_stat_t*>(data);
    zip_stat_init(stat);
    stat->size = size;
    stat->valid |= ZIP_STAT_SIZE;
    return sizeof(zip_stat_t);
  }

  static absl::StatusOr<int64_t> Seek(uint64_t& position, uint64_t end, void* data, uint64_t size) {
    const int64_t target = zip_source_seek_compute_offset(position, end, data, size, nullptr);
    if (target < 0) return Fault("the zip archive is damaged: it points past its end");
    position = target;
    return 0;
  }

 private:
  virtual absl::StatusOr<int64_t> Do(zip_source_cmd_t command, void* data, uint64_t size) = 0;

  static zip_int64_t Call(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    if (command == ZIP_SOURCE_ERROR) {
      const zip_error_t error = {.zip_err = ZIP_ER_INTERNAL};
      return zip_error_to_data(&error, data, size);
    }
    auto& callbacks = *static_cast<Callbacks*>(self);
    const absl::StatusOr<int64_t> result = callbacks.Do(command, data, size);
    callbacks.failure.Update(result.status());
    return result.value_or(-1);
  }
};

class Archive : public Callbacks {
 public:
  explicit Archive(std::shared_ptr<Source> source) : source_(std::move(source)) {}
  ~Archive() override { zip_discard(zip_); }

  absl::Status Open() {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* const source = MakeSource();
    zip_ = zip_open_from_source(source, ZIP_RDONLY, &error);
    if (zip_ == nullptr) zip_source_free(source);
    absl::Status status = zip_ == nullptr ? Explain(&error) : absl::OkStatus();
    zip_error_fini(&error);
    return status;
  }

  zip_t* zip() const { return zip_; }
  uint64_t size() const { return source_->max_size(); }

  absl::Status Explain(zip_error_t* error) const {
    if (!failure.ok()) return failure;
    if (zip_error_code_zip(error) == ZIP_ER_NOZIP) return Fault("the zip archive is cut short");
    return Fault("the zip archive cannot be read: %s", zip_error_strerror(error));
  }

 private:
  absl::StatusOr<int64_t> Do(zip_source_cmd_t command, void* data, uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        return Stat(data, size());
      case ZIP_SOURCE_SEEK:
        return Seek(position_, size(), data, length);
      case ZIP_SOURCE_TELL:
        return position_;
      case ZIP_SOURCE_READ: {
        if (zip_ == nullptr && (listed_ += length) > kMaxListBytes) {
          return Fault("the zip archive's list of members is over %s", FormatBytes(kMaxListBytes));
        }
        RB_ASSIGN_OR_RETURN(const size_t count,
                            source_->Read(position_, {static_cast<char*>(data), length}));
        position_ += count;
        return count;
      }
      default:
        return 0;
    }
  }

  const std::shared_ptr<Source> source_;
  zip_t* zip_ = nullptr;
  uint64_t position_ = 0;
  uint64_t listed_ = 0;
};

class ZipEntrySource : public DecodedSource {
 public:
  ZipEntrySource(std::shared_ptr<Archive> archive, uint64_t index, uint64_t size)
      : archive_(std::move(archive)), index_(index), size_(size) {}

  uint64_t max_size() const override { return size_; }

 private:
  absl::Status Restart() override {
    file_.reset(zip_fopen_index(archive_->zip(), index_, 0));
    return file_ != nullptr ? absl::OkStatus() : archive_->Explain(zip_get_error(archive_->zip()));
  }

  absl::StatusOr<size_t> Decode(std::span<char> out) override {
    const int64_t count = zip_fread(file_.get(), out.data(), out.size());
    if (count < 0) return archive_->Explain(zip_file_get_error(file_.get()));
    return count;
  }

  const std::shared_ptr<Archive> archive_;
  const uint64_t index_;
  const uint64_t size_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, zip_fclose};
};

class NewArchive : public Callbacks {
 public:
  explicit NewArchive(Sink& sink) : sink_(sink) {}

 private:
  absl::StatusOr<int64_t> Do(zip_source_cmd_t command, void* data, uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        return Stat(data, 0);
      case ZIP_SOURCE_SEEK_WRITE:
        return Seek(position_, end_, data, size);
      case ZIP_SOURCE_TELL_WRITE:
        return position_;
      case ZIP_SOURCE_WRITE: {
        const std::string_view bytes(static_cast<const char*>(data), size);
        const size_t old = std::min(size, end_ - position_);
        if (old > 0) RB_RETURN_IF_ERROR(sink_.Overwrite(position_, bytes.substr(0, old)));
        RB_RETURN_IF_ERROR(sink_.Write(bytes.substr(old)));
        position_ += size;
        end_ = std::max(end_, position_);
        return size;
      }
      default:
        return 0;
    }
  }

  Sink& sink_;
  uint64_t position_ = 0;
  uint64_t end_ = 0;
};

class Feed : public Callbacks {
 public:
  explicit Feed(const NewZipMember& member) : member_(member), piece_(member.head) {}

 private:
  absl::StatusOr<int64_t> Do(zip_source_cmd_t command, void* data, uint64_t size) override {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) return Stat(data, member_.head.size() + member_.body_size);
    if (command != ZIP_SOURCE_READ) return 0;
    if (given_ == piece_.size()) {
      RB_RETURN_IF_ERROR(member_.next(piece_));
      given_ = 0;
    }
    const size_t count = piece_.copy(static_cast<char*>(data), size, given_);
    given_ += count;
    return count;
  }

  const NewZipMember& member_;
  std::string piece_;
  size_t given_ = 0;
};

bool AddMember(zip_t* zip, const NewZipMember& member, Feed& feed) {
  zip_source_t* const source = feed.MakeSource();
  const int64_t index = zip_file_add(zip, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  const int32_t method = member.deflated ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
  // With one date, the same table always gives the same bytes.
  return index >= 0 && zip_set_file_compression(zip, index, method, member.deflated ? 1 : 0) == 0 &&
         zip_file_set_dostime(zip, index, 0, kFirstDosDate, 0) == 0;
}

}  // namespace

bool IsZip(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
}

absl::StatusOr<std::vector<ZipMember>> ListZip(std::shared_ptr<Source> source,
                                               const Scratch& scratch) {
  RB_ASSIGN_OR_RETURN(source, SpillFile::Seekable(std::move(source), scratch));
  const auto archive = std::make_shared<Archive>(std::move(source));
  RB_RETURN_IF_ERROR(archive->Open());
  std::vector<ZipMember> members;
  for (int64_t index = 0; index < zip_get_num_entries(archive->zip(), 0); ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive->zip(), index, 0, &stat) != 0) {
      return archive->Explain(zip_get_error(archive->zip()));
    }
    const std::string_view name = stat.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store"))
      continue;
    const uint64_t size = std::min<uint64_t>(stat.size, archive->size() * kMaxInflation);
    members.push_back(
        {stat.name, [=] { return std::make_shared<ZipEntrySource>(archive, index, size); }});
  }
  return members;
}

absl::Status WriteZip(std::span<const NewZipMember> members, Sink& sink, const Scratch& scratch) {
  if (!sink.seeks()) {
    SpillFile spill(scratch);
    RB_RETURN_IF_ERROR(WriteZip(members, spill, scratch));
    return spill.MoveTo(sink);
  }
  NewArchive archive(sink);
  zip_source_t* const source = archive.MakeSource();
  zip_t* const zip = zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (zip == nullptr) {
    zip_source_free(source);
    return absl::InternalError("libzip cannot begin an archive");
  }
  std::deque<Feed> feeds;
  const auto add = [&](const NewZipMember& one) {
    return AddMember(zip, one, feeds.emplace_back(one));
  };
  if (std::ranges::all_of(members, add) && zip_close(zip) == 0) return absl::OkStatus();
  absl::Status status = archive.failure;
  for (const Feed& feed : feeds) status.Update(feed.failure);
  status.Update(Fault("the zip archive cannot be written: %s", zip_strerror(zip)));
  zip_discard(zip);
  return status;
}

}  // namespace rowbank::formats
