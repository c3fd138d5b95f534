// Skip-gram with negative sampling (Mikolov and others, 2013): a word's vector learns to score
// high against the context vectors of the words near it, and low against those of random words.
// Nothing here knows where the vectors are kept.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "absl/random/discrete_distribution.h"
#include "examples/skipgram/corpus.h"

namespace rowbank::skipgram {

// Each word is set against this many random ones, which it shares with kSharers - 1 others.
inline constexpr int kNegatives = 8;
inline constexpr int kSharers = 4;

// A stretch of text. Ids repeat freely; Rowbank's client sends each once, and sums its gradients.
struct Batch {
  struct Window {
    int begin = 0;
    int end = 0;
  };

  std::vector<int64_t> words;
  std::vector<Window> windows;    // For each word, the positions near it, and its own.
  std::vector<int64_t> contexts;  // The words again, then kNegatives ids for each kSharers words.
};

// Cuts a corpus, which must outlive it, into batches. It shuffles the passages for each epoch and
// thins out frequent words. For one thread.
class BatchSource {
 public:
  explicit BatchSource(const Corpus& corpus);

  void Next(Batch& batch);

  // How many times the corpus has been gone through.
  double epochs() const { return static_cast<double>(passages_read_) / order_.size(); }

 private:
  void AddPassage(Batch& batch);

  const Corpus& corpus_;
  const size_t batch_size_;
  std::mt19937_64 random_{1};
  std::vector<float> keep_;  // For each id, the chance that it is not skipped.
  absl::discrete_distribution<int> noise_;
  std::vector<int32_t> order_;
  size_t passages_read_ = 0;
};

struct Loss {
  double sum = 0;
  int64_t pairs = 0;  // The number of pairs of a word and one near it.
};

// The vectors of some ids, and the gradient of the loss for each.
struct Rows {
  std::vector<float> values;
  std::vector<float> gradients;
};

// From the vectors of batch.words and batch.contexts, fills in their gradients.
Loss Backpropagate(const Batch& batch, int dim, Rows& words, Rows& contexts);

}  // namespace rowbank::skipgram
