// Whole files of the formats in client/formats/, as strings. The fuzzer uses it too.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/reader.h"
#include "client/formats/writer.h"
#include "client/io/gzip.h"
#include "core/status.h"

namespace rowbank::test {

struct WholeFile {
  formats::Contents contents = {};
  std::vector<std::string> keys = {};  // Ids too, as text.
  std::vector<float> values = {};
  std::vector<int64_t> places = {};
  std::vector<formats::Entry> entries = {};
};

inline absl::StatusOr<WholeFile> ReadWhole(formats::RowReader& reader, size_t rows_at_once) {
  WholeFile file;
  formats::Rows rows;
  do {
    rows.clear();
    RB_RETURN_IF_ERROR(reader.Read(rows_at_once, rows));
    for (size_t i = 0; i < rows.keys.size(); ++i) file.keys.emplace_back(rows.keys[i]);
    for (const int64_t id : rows.ids) file.keys.push_back(std::to_string(id));
    file.values.insert(file.values.end(), rows.values.begin(), rows.values.end());
    file.places.insert(file.places.end(), rows.places.begin(), rows.places.end());
  } while (rows.size() > 0);
  file.contents = reader.contents();
  return file;
}

inline absl::StatusOr<WholeFile> ReadWhole(std::string_view bytes,
                                           const formats::ReadOptions& options = {},
                                           size_t rows_at_once = 3) {
  RB_ASSIGN_OR_RETURN(const formats::Reader reader,
                      formats::OpenReader(formats::MemorySource(bytes), options));
  if (reader.rows != nullptr) return ReadWhole(*reader.rows, rows_at_once);
  WholeFile file = {reader.entries->contents()};
  std::vector<formats::Entry> some;
  do {
    some.clear();
    RB_RETURN_IF_ERROR(reader.entries->Read(some));
    file.entries.insert(file.entries.end(), some.begin(), some.end());
  } while (!some.empty());
  return file;
}

struct StringSink : formats::Sink {
  absl::Status Write(std::string_view bytes) override {
    text.append(bytes);
    return absl::OkStatus();
  }

  std::string text;
};

// With RowNames::kIds, `names` are integers. It writes a row at a time.
inline absl::StatusOr<std::string> WriteWhole(FileFormat format,
                                              const formats::WriteOptions& options,
                                              const std::vector<std::string>& names,
                                              std::span<const float> values) {
  StringSink sink;
  RB_ASSIGN_OR_RETURN(const auto writer, formats::MakeWriter(format, sink, options));
  const bool by_key = options.names == formats::RowNames::kStrings;
  for (size_t i = 0; i < values.size() / options.dim; ++i) {
    const Keys keys = {by_key ? std::string_view(names[i]) : ""};
    const int64_t id = options.names == formats::RowNames::kIds ? std::stoll(names[i]) : 0;
    RB_RETURN_IF_ERROR(writer->Write(
        {{&id, 1}, values.subspan(i * options.dim, options.dim), by_key ? &keys : nullptr}));
  }
  RB_RETURN_IF_ERROR(writer->Finish());
  return sink.text;
}

inline std::string Gzipped(std::string_view bytes) {
  StringSink sink;
  formats::GzipSink gzip(sink);
  gzip.Write(bytes).IgnoreError();
  gzip.Finish().IgnoreError();
  return sink.text;
}

}  // namespace rowbank::test
