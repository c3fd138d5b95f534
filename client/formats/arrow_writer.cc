#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "client/formats/arrow.h"
#include "client/formats/arrow_worker.h"
#include "client/formats/key_list.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

// The worker answers each batch with the bytes of the file that it has made since. They are fetched
// only before the next batch, so that it works while the caller does.
class ArrowWriter : public RowWriter {
 public:
  ArrowWriter(FileFormat format, Sink& sink, WriteOptions options)
      : format_(format), sink_(sink), options_(std::move(options)), worker_(*options_.arrow) {}

  absl::Status Write(const RowBatch& rows) override {
    if (rows.ids.empty()) return absl::OkStatus();
    std::vector<int64_t> ends;
    std::string keys;
    for (size_t i = 0; options_.names == RowNames::kStrings && i < rows.ids.size(); ++i) {
      RB_RETURN_IF_ERROR(CheckUtf8Key((*rows.keys)[i], format_));
      ends.push_back(std::ssize(keys.append((*rows.keys)[i])));
    }
    return Exchange(options_.names == RowNames::kIds ? rows.ids : ends, keys, rows.values);
  }

  absl::Status Finish() override {
    RB_RETURN_IF_ERROR(Exchange({}, {}, {}));
    return Fetch();
  }

 private:
  absl::Status Exchange(std::span<const int64_t> numbers, std::string_view keys,
                        std::span<const float> values) {
    RB_RETURN_IF_ERROR(Fetch());
    RB_RETURN_IF_ERROR(worker_.Send(AsText(numbers)));
    RB_RETURN_IF_ERROR(worker_.Send(keys));
    return worker_.Send(AsText(values));
  }

  absl::Status Fetch() {
    RB_ASSIGN_OR_RETURN(uint64_t left, worker_.Begin());
    for (; left > 0; left -= chunk_.size()) {
      chunk_.resize(std::min<uint64_t>(left, 4 * kChunkSize));
      RB_RETURN_IF_ERROR(worker_.Continue(chunk_));
      RB_RETURN_IF_ERROR(sink_.Write(chunk_));
    }
    return absl::OkStatus();
  }

  const FileFormat format_;
  Sink& sink_;
  const WriteOptions options_;
  ArrowWorker& worker_;
  std::string chunk_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowWriter>> MakeArrowWriter(FileFormat format, Sink& sink,
                                                           const WriteOptions& options) {
  const char* const key = options.names == RowNames::kIds ? "id" : "key";
  const nlohmann::json task = {{"version", 1},
                               {"task", "write"},
                               {"format", NameOf(format)},
                               {"key", options.names == RowNames::kPositions ? "" : key},
                               {"name", options.tensor},
                               {"dim", options.dim},
                               {"half", options.dtype == Dtype::kFloat16},
                               {"fixed", options.vectors == VectorColumns::kFixedList},
                               {"columns", options.vectors == VectorColumns::kColumns}};
  RB_RETURN_IF_ERROR(options.arrow->Send(task.dump()));
  return std::make_unique<ArrowWriter>(format, sink, options);
}

}  // namespace rowbank::formats
