// The training loop, which is where the example uses Rowbank's client.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "examples/skipgram/corpus.h"
#include "rowbank/bank.h"

namespace rowbank::skipgram {

inline constexpr char kWordTable[] = "skipgram.words";
inline constexpr char kContextTable[] = "skipgram.contexts";

struct TrainOptions {
  int dim = 96;
  std::optional<int> epochs = {};  // By default, more for a short text than for a long one.
  absl::Duration time_limit = absl::Seconds(100);
};

// Replaces the two tables with empty ones, trains them, and prints its progress.
absl::Status Train(const Bank& bank, const Corpus& corpus, const TrainOptions& options);

}  // namespace rowbank::skipgram
