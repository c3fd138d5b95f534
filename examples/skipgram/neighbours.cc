#include "examples/skipgram/neighbours.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "core/status.h"

namespace rowbank::skipgram {
namespace {

constexpr size_t kNeighbours = 7;
constexpr size_t kSamples = 10;
// Rarer words have too few uses for their vectors to mean much.
constexpr size_t kCandidates = 20'000;

double Dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

absl::Status PrintNeighbours(const Table& table, const std::vector<std::string>& words,
                             const std::vector<int64_t>& ids) {
  const size_t dim = table.dim();
  std::vector<int64_t> candidates(std::min(words.size(), kCandidates));
  std::iota(candidates.begin(), candidates.end(), 0);
  std::vector<float> vectors(candidates.size() * dim);
  RB_RETURN_IF_ERROR(table.Lookup(candidates, vectors));

  cli::Lines lines;
  std::vector<float> query(dim);
  for (const int64_t id : ids) {
    RB_RETURN_IF_ERROR(table.Lookup({&id, 1}, query));
    std::vector<std::pair<double, int64_t>> ranked;
    for (const int64_t other : candidates) {
      const std::span vector = std::span(vectors).subspan(other * dim, dim);
      const double norm = std::sqrt(Dot(vector, vector));
      if (other != id && norm > 0) ranked.emplace_back(Dot(query, vector) / norm, other);
    }
    std::ranges::sort(ranked, std::greater());
    std::vector<std::string> nearest(std::min(ranked.size(), kNeighbours));
    for (size_t i = 0; i < nearest.size(); ++i) nearest[i] = words[ranked[i].second];
    lines.push_back({"", words[id] + ":", absl::StrJoin(nearest, " ")});
  }
  cli::PrintColumns(lines, "l");
  return absl::OkStatus();
}

std::vector<int64_t> SampleIds(const std::vector<std::string>& words) {
  // In a short text only the most frequent words have enough uses.
  const size_t frequent = std::max(words.size() / 8, std::min<size_t>(words.size(), 100));
  std::vector<int64_t> ids;
  for (const char* word :
       {"king", "water", "red", "horse", "iron", "ship", "music", "disease", "anger", "three"}) {
    const int64_t id = std::ranges::find(words, word) - words.begin();
    if (id < frequent) ids.push_back(id);
  }
  for (size_t i = kSamples; i > 0 && ids.size() < kSamples; --i) {
    const int64_t id = (frequent - 1) * (i + 2) / (kSamples + 2);
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace rowbank::skipgram
