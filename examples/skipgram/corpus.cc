#include "examples/skipgram/corpus.h"

#include <algorithm>
#include <fstream>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "core/text.h"
#include "examples/skipgram/text_file.h"

namespace rowbank::skipgram {
namespace {

constexpr size_t kMaxPassage = 500;

// Numbers the words in the order of their first use.
Corpus Tokenize(std::string_view text) {
  Corpus corpus;
  absl::flat_hash_map<std::string, int32_t> ids;
  bool in_passage = false;
  const auto add = [&](const std::string& word) {
    const auto [entry, is_new] = ids.try_emplace(word, ids.size());
    if (is_new) {
      corpus.words.push_back(word);
      corpus.counts.push_back(0);
    }
    ++corpus.counts[entry->second];
    if (!in_passage) corpus.passages.emplace_back();
    corpus.passages.back().push_back(entry->second);
    in_passage = corpus.passages.back().size() < kMaxPassage;
  };
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    if (line.find_first_not_of(" \t") == absl::string_view::npos) in_passage = false;
    ForEachWord({line.data(), line.size()}, add);
  }
  return corpus;
}

}  // namespace

int64_t Corpus::length() const { return std::reduce(counts.begin(), counts.end()); }

Corpus MakeCorpus(std::string_view text, int64_t min_count) {
  Corpus all = Tokenize(text);
  std::vector<int32_t> by_rank(all.words.size());
  std::iota(by_rank.begin(), by_rank.end(), 0);
  std::ranges::stable_sort(by_rank, std::greater(), [&](int32_t id) { return all.counts[id]; });

  Corpus corpus = {.passages = std::move(all.passages)};
  std::vector<int32_t> rank(all.words.size(), -1);
  for (const int32_t id : by_rank) {
    if (all.counts[id] < min_count) break;
    rank[id] = static_cast<int32_t>(corpus.words.size());
    corpus.words.push_back(std::move(all.words[id]));
    corpus.counts.push_back(all.counts[id]);
  }
  for (std::vector<int32_t>& passage : corpus.passages) {
    for (int32_t& id : passage) id = rank[id];
    std::erase(passage, -1);
  }
  std::erase_if(corpus.passages, [](const auto& passage) { return passage.size() < 2; });
  return corpus;
}

absl::Status SaveVocabulary(const std::vector<std::string>& words, const std::string& path) {
  std::ofstream file(path);
  for (size_t id = 0; id < words.size(); ++id) file << id << '\t' << words[id] << '\n';
  file.close();
  return file ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write " + Quoted(path));
}

}  // namespace rowbank::skipgram
