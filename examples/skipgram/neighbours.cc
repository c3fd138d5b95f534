#include "examples/skipgram/neighbours.h"

#include <algorithm>
#include <span>

#include "client/cli/support/output.h"
#include "core/status.h"
#include "rowbank/inspection.h"

namespace rowbank::skipgram {
namespace {

constexpr int kNeighbours = 7;
constexpr size_t kSamples = 10;

}  // namespace

absl::Status PrintNeighbours(const Table& table, const std::vector<std::string>& words) {
  cli::Lines lines;
  for (const std::string& word : words) {
    RB_ASSIGN_OR_RETURN(const std::vector<Neighbor> nearest,
                        FindNearest(table, word, {.top = kNeighbours}));
    std::string listed;
    for (const Neighbor& one : nearest)
      listed += (listed.empty() ? "" : " ") + one.key.value_or("");
    lines.push_back({"", word + ":", listed});
  }
  cli::PrintColumns(lines, "l");
  return absl::OkStatus();
}

std::vector<std::string> SampleWords(const std::vector<std::string>& words) {
  // In a short text only the most frequent words have enough uses.
  const std::span frequent =
      std::span(words).first(std::max(words.size() / 8, std::min<size_t>(words.size(), 100)));
  std::vector<std::string> samples;
  for (const char* word :
       {"king", "water", "red", "horse", "iron", "ship", "music", "disease", "anger", "three"}) {
    if (std::ranges::count(frequent, word) > 0) samples.emplace_back(word);
  }
  for (size_t i = kSamples; i > 0 && samples.size() < kSamples; --i) {
    const std::string& word = frequent[(frequent.size() - 1) * (i + 2) / (kSamples + 2)];
    if (std::ranges::count(samples, word) == 0) samples.push_back(word);
  }
  return samples;
}

}  // namespace rowbank::skipgram
