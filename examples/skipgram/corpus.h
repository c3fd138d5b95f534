// A text with each word replaced by an id. Only the trainer uses ids; the tables' keys are words.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace rowbank::skipgram {

struct Corpus {
  // Both are indexed by id, which is the rank: the most frequent word has id 0.
  std::vector<std::string> words;
  std::vector<int64_t> counts;
  // Paragraphs, with the long ones cut up. A word's context lies within its passage.
  std::vector<std::vector<int32_t>> passages;

  int64_t length() const;
};

// Leaves out the words that occur less than `min_count` times.
Corpus MakeCorpus(std::string_view text, int64_t min_count);

// Writes a line for each word: its rank, a tab, and the word.
absl::Status SaveVocabulary(const std::vector<std::string>& words, const std::string& path);

}  // namespace rowbank::skipgram
