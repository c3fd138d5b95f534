#include "examples/skipgram/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/random/distributions.h"

namespace rowbank::skipgram {
namespace {

constexpr int kMaxReach = 8;
// A pair of near words weighs as much as this many random ones.
constexpr float kNoisePerPair = 5;
// Words more frequent than about this share of the text, or this count, are thinned out.
constexpr double kCommonShare = 1e-4;
constexpr double kCommonCount = 100;

absl::discrete_distribution<int> NoiseOf(const Corpus& corpus) {
  std::vector<double> weights(corpus.counts.size());
  std::ranges::transform(corpus.counts, weights.begin(),
                         [](int64_t count) { return std::pow(count, 0.75); });
  return absl::discrete_distribution<int>(weights.begin(), weights.end());
}

// Adds the gradients of the logistic loss of one pair, and returns that loss. `sign` is 1 for near
// words and -1 for random ones.
float AddPair(int dim, float sign, float weight, const float* word, const float* context,
              float* word_gradient, float* context_gradient) {
  float score = 0;
#pragma omp simd reduction(+ : score)
  for (int i = 0; i < dim; ++i) score += word[i] * context[i];
  const float odds_against = std::exp(std::min(-sign * score, 80.0F));
  const float slope = -sign * weight * odds_against / (1 + odds_against);
#pragma omp simd
  for (int i = 0; i < dim; ++i) {
    word_gradient[i] += slope * context[i];
    context_gradient[i] += slope * word[i];
  }
  return weight * std::log(1 + odds_against);
}

}  // namespace

BatchSource::BatchSource(const Corpus& corpus)
    : corpus_(corpus),
      batch_size_(std::clamp<int64_t>(corpus.length() / 200, 256, 16'384)),
      noise_(NoiseOf(corpus)),
      order_(corpus.passages.size()) {
  const double common = std::max(kCommonShare * corpus.length(), kCommonCount);
  for (const int64_t count : corpus.counts) {
    keep_.push_back(std::sqrt(common / count) + common / count);
  }
  std::iota(order_.begin(), order_.end(), 0);
}

void BatchSource::Next(Batch& batch) {
  batch.words.clear();
  batch.windows.clear();
  while (batch.words.size() < batch_size_) AddPassage(batch);
  batch.contexts = batch.words;
  const size_t groups = (batch.words.size() + kSharers - 1) / kSharers;
  for (size_t i = 0; i < groups * kNegatives; ++i) batch.contexts.push_back(noise_(random_));
}

void BatchSource::AddPassage(Batch& batch) {
  const size_t place = passages_read_++ % order_.size();
  if (place == 0) std::ranges::shuffle(order_, random_);
  const int begin = static_cast<int>(batch.words.size());
  for (const int32_t id : corpus_.passages[order_[place]]) {
    if (absl::Uniform(random_, 0.0F, 1.0F) < keep_[id]) batch.words.push_back(id);
  }
  const int end = static_cast<int>(batch.words.size());
  for (int i = begin; i < end; ++i) {
    const int reach = absl::Uniform(absl::IntervalClosed, random_, 1, kMaxReach);
    batch.windows.push_back({std::max(begin, i - reach), std::min(end, i + reach + 1)});
  }
}

Loss Backpropagate(const Batch& batch, int dim, Rows& words, Rows& contexts) {
  words.gradients.assign(words.values.size(), 0);
  contexts.gradients.assign(contexts.values.size(), 0);
  Loss loss;
  const auto add = [&](size_t word, size_t context, float sign, float weight) {
    loss.sum +=
        AddPair(dim, sign, weight, &words.values[word * dim], &contexts.values[context * dim],
                &words.gradients[word * dim], &contexts.gradients[context * dim]);
  };
  for (size_t word = 0; word < batch.words.size(); ++word) {
    const auto [begin, end] = batch.windows[word];
    for (size_t near = begin; near < end; ++near) {
      if (near != word) add(word, near, 1, 1);
    }
    // All pairs of a word share its random words, which count that much more.
    const int pairs = end - begin - 1;
    const size_t noise = batch.words.size() + word / kSharers * kNegatives;
    for (int i = 0; i < kNegatives; ++i) {
      add(word, noise + i, -1, pairs * kNoisePerPair / kNegatives);
    }
    loss.pairs += pairs;
  }
  return loss;
}

}  // namespace rowbank::skipgram
