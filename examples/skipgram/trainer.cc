#include "examples/skipgram/trainer.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/support/output.h"
#include "core/status.h"
#include "examples/skipgram/model.h"

namespace rowbank::skipgram {
namespace {

constexpr double kRate = 0.2;
constexpr int kReports = 20;

Keys KeysOf(const Corpus& corpus, const std::vector<int64_t>& ranks) {
  Keys keys;
  for (const int64_t rank : ranks) keys.Add(corpus.words[rank]);
  return keys;
}

// The two tables of the model. Their keys are the words. The optimizer runs on the servers, and
// keeps its state there.
class Model {
 public:
  static absl::StatusOr<Model> Create(const Bank& bank, int dim) {
    TableSpec spec = {.name = kWordTable,
                      .dim = dim,
                      .optimizer = RowwiseAdagrad{.lr = kRate, .initial_accumulator_value = 0.1},
                      .init = Normal{.std = 0.01},
                      .keys = KeyType::kString};
    RB_ASSIGN_OR_RETURN(const Table words, bank.CreateTable(spec, {.reset = true}));
    spec.name = kContextTable;
    RB_ASSIGN_OR_RETURN(const Table contexts, bank.CreateTable(spec, {.reset = true}));
    return Model(bank, words, contexts);
  }

  // One round trip reads both tables, and one more updates both.
  absl::StatusOr<Loss> Step(const Corpus& corpus, const Batch& batch, double rate) {
    const Keys words = KeysOf(corpus, batch.words);
    const Keys contexts = KeysOf(corpus, batch.contexts);
    const int dim = word_table_.dim();
    words_.values.resize(batch.words.size() * dim);
    contexts_.values.resize(batch.contexts.size() * dim);
    const TableLookup lookups[] = {
        {.table = word_table_, .out = words_.values, .keys = &words},
        {.table = context_table_, .out = contexts_.values, .keys = &contexts}};
    RB_RETURN_IF_ERROR(bank_.Lookup(lookups));

    const Loss loss = Backpropagate(batch, dim, words_, contexts_);

    const TablePush pushes[] = {{.table = word_table_,
                                 .gradient = {.values = words_.gradients, .keys = &words},
                                 .options = {rate}},
                                {.table = context_table_,
                                 .gradient = {.values = contexts_.gradients, .keys = &contexts},
                                 .options = {rate}}};
    RB_RETURN_IF_ERROR(bank_.Push(pushes).status());
    return loss;
  }

 private:
  Model(Bank bank, Table words, Table contexts)
      : bank_(std::move(bank)),
        word_table_(std::move(words)),
        context_table_(std::move(contexts)) {}

  Bank bank_;
  Table word_table_;
  Table context_table_;
  Rows words_;
  Rows contexts_;
};

}  // namespace

absl::Status Train(const Bank& bank, const Corpus& corpus, const TrainOptions& options) {
  RB_ASSIGN_OR_RETURN(Model model, Model::Create(bank, options.dim));
  const int64_t length = corpus.length();
  const int epochs = options.epochs.value_or(std::clamp<int64_t>(30'000'000 / length, 1, 30));
  absl::PrintF("Training for %d epochs, or %s if that is sooner.\n\n", epochs,
               absl::FormatDuration(options.time_limit));
  absl::PrintF("  done  seconds  epoch    step   loss  words a second\n");

  BatchSource source(corpus);
  Batch batch;
  Loss recent;
  int reported = 0;
  const absl::Time start = absl::Now();
  double done = 0;
  for (int64_t step = 1; done < 1; ++step) {
    source.Next(batch);
    RB_ASSIGN_OR_RETURN(const Loss loss, model.Step(corpus, batch, kRate * (1 - 0.9 * done)));
    recent.sum += loss.sum;
    recent.pairs += loss.pairs;

    const absl::Duration elapsed = absl::Now() - start;
    done = std::max(source.epochs() / epochs, absl::FDivDuration(elapsed, options.time_limit));
    if (done * kReports < reported + 1 && step > 1) continue;
    reported = static_cast<int>(done * kReports);
    const double seconds = absl::ToDoubleSeconds(elapsed);
    absl::PrintF("  %3.0f%%  %7.1f  %5.1f  %6d  %5.3f  %14s\n", 100 * std::min(done, 1.0), seconds,
                 source.epochs(), step, recent.sum / std::max<int64_t>(recent.pairs, 1),
                 cli::WithCommas(static_cast<int64_t>(source.epochs() * length / seconds)));
    std::fflush(stdout);
    recent = {};
  }
  return absl::OkStatus();
}

}  // namespace rowbank::skipgram
