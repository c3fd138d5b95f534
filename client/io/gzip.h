// Reads and writes gzip, which may wrap any other format, and reads zlib streams.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/io/bytes.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace rowbank::formats {

// Inflating multiplies a stream's size by at most this.
inline constexpr uint64_t kMaxInflation = 1032;

bool IsGzip(std::string_view start);
// The header of a zlib stream has only two bytes, so this inflates `start` to be sure.
bool IsZlib(std::string_view start);
// Returns a gzip or zlib source inflated, with its members joined.
std::shared_ptr<Source> Inflate(std::shared_ptr<Source> source);

// Returns `source` inflated, with its members joined, or `source` itself if it is not gzip.
absl::StatusOr<std::shared_ptr<Source>> WithoutGzip(std::shared_ptr<Source> source);

class GzipSink : public Sink {
 public:
  // `sink` must outlive it.
  explicit GzipSink(Sink& sink);
  ~GzipSink() override;

  absl::Status Write(std::string_view bytes) override;
  absl::Status Finish();

 private:
  absl::Status Deflate(std::string_view bytes, int flush);

  Sink& sink_;
  const std::unique_ptr<z_stream_s> stream_;
  std::string buffer_;
};

}  // namespace rowbank::formats
