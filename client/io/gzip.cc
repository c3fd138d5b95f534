#include "client/io/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/status.h"

namespace rowbank::formats {
namespace {

constexpr int kGzipWindow = MAX_WBITS + 16;
constexpr int kGzipOrZlibWindow = MAX_WBITS + 32;

class Inflated : public DecodedSource {
 public:
  explicit Inflated(std::shared_ptr<Source> source) : source_(std::move(source)), cursor_(source_) {
    inflateInit2(&stream_, kGzipOrZlibWindow);
  }
  ~Inflated() override { inflateEnd(&stream_); }

  // The limit keeps streams within streams from overflowing.
  uint64_t max_size() const override {
    return std::min(source_->max_size(), uint64_t{1} << 52) * kMaxInflation;
  }

 private:
  absl::Status Restart() override {
    cursor_ = Cursor(source_);
    between_members_ = true;
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Decode(std::span<char> out) override {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    while (stream_.avail_out == out.size()) {
      RB_ASSIGN_OR_RETURN(const bool more, cursor_.Need(1));
      const std::string_view input = cursor_.ahead();
      if (between_members_) {
        if (!more) break;
        if (input[0] == '\0') {  // Padding.
          cursor_.Skip(1);
          continue;
        }
        inflateReset(&stream_);
      }
      stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
      stream_.avail_in = input.size();
      const int result = inflate(&stream_, Z_NO_FLUSH);
      cursor_.Skip(input.size() - stream_.avail_in);
      between_members_ = result == Z_STREAM_END;
      if (result == Z_BUF_ERROR) return Fault("the gzip data is cut short");
      if (result != Z_OK && result != Z_STREAM_END) {
        return Fault("the gzip data is damaged: %s",
                     stream_.msg != nullptr ? stream_.msg : zError(result));
      }
    }
    return out.size() - stream_.avail_out;
  }

  const std::shared_ptr<Source> source_;
  Cursor cursor_;
  z_stream stream_ = {};
  bool between_members_ = true;
};

}  // namespace

bool IsGzip(std::string_view start) { return start.starts_with("\x1f\x8b\x08"); }

bool IsZlib(std::string_view start) {
  if (!start.starts_with('\x78')) return false;
  z_stream stream = {.next_in = reinterpret_cast<const Bytef*>(start.data()),
                     .avail_in = static_cast<uInt>(start.size())};
  int result = inflateInit(&stream);
  for (std::array<Bytef, 4096> unwanted = {}; result == Z_OK;) {
    stream.next_out = unwanted.data();
    stream.avail_out = unwanted.size();
    result = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return result == Z_STREAM_END || (result == Z_BUF_ERROR && stream.total_out > 0);
}

std::shared_ptr<Source> Inflate(std::shared_ptr<Source> source) {
  return std::make_shared<Inflated>(std::move(source));
}

absl::StatusOr<std::shared_ptr<Source>> WithoutGzip(std::shared_ptr<Source> source) {
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 3));
  return IsGzip(start) ? Inflate(std::move(source)) : source;
}

GzipSink::GzipSink(Sink& sink)
    : sink_(sink), stream_(std::make_unique<z_stream>()), buffer_(kChunkSize, '\0') {
  // Digits hardly shrink more at the higher levels, which take several times as long.
  deflateInit2(stream_.get(), Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY);
}

GzipSink::~GzipSink() { deflateEnd(stream_.get()); }

absl::Status GzipSink::Write(std::string_view bytes) { return Deflate(bytes, Z_NO_FLUSH); }

absl::Status GzipSink::Finish() { return Deflate({}, Z_FINISH); }

absl::Status GzipSink::Deflate(std::string_view bytes, int flush) {
  stream_->next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream_->avail_in = bytes.size();
  do {
    stream_->next_out = reinterpret_cast<Bytef*>(buffer_.data());
    stream_->avail_out = buffer_.size();
    if (deflate(stream_.get(), flush) == Z_STREAM_ERROR) return absl::InternalError("zlib failed");
    RB_RETURN_IF_ERROR(sink_.Write({buffer_.data(), buffer_.size() - stream_->avail_out}));
  } while (stream_->avail_out == 0);
  return absl::OkStatus();
}

}  // namespace rowbank::formats
