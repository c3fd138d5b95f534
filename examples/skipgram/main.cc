// rowbank-skipgram: trains word vectors on a Rowbank cluster. scripts/demo builds and starts it.
#include "absl/strings/str_format.h"
#include "client/cli/support/context.h"
#include "client/cli/support/output.h"
#include "core/status.h"
#include "core/text.h"
#include "examples/skipgram/dictionary.h"
#include "examples/skipgram/neighbours.h"
#include "examples/skipgram/text_file.h"
#include "examples/skipgram/trainer.h"

namespace rowbank::skipgram {
namespace {

constexpr size_t kMinVocabulary = 10;

struct Options {
  std::string text;
  std::string vocabulary;
  int64_t min_count = 5;
  TrainOptions train;
  std::vector<std::string> queries;
};

absl::StatusOr<Corpus> ReadCorpus(const Options& options) {
  RB_ASSIGN_OR_RETURN(TextFile file, ReadTextFile(options.text));
  if (file.cut_short) absl::PrintF("Using only the first %s.\n", FormatBytes(kMaxTextBytes));
  if (IsDictionary(file.text)) file.text = StripMarkup(file.text);
  Corpus corpus = MakeCorpus(file.text, options.min_count);
  if (corpus.words.size() < kMinVocabulary) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is too short: %d of its words occur at least %d times (--min-count), and %d must",
        Quoted(options.text), corpus.words.size(), options.min_count, kMinVocabulary));
  }
  if (corpus.passages.empty()) {
    return absl::InvalidArgumentError(Quoted(options.text) + " has no paragraph of two words");
  }
  absl::PrintF("Read %s words, with a vocabulary of %s.\n", cli::WithCommas(corpus.length()),
               cli::WithCommas(std::ssize(corpus.words)));
  return corpus;
}

absl::Status TrainCommand(const cli::Context& context, const Options& options) {
  RB_ASSIGN_OR_RETURN(const Corpus corpus, ReadCorpus(options));
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  if (!options.vocabulary.empty())
    RB_RETURN_IF_ERROR(SaveVocabulary(corpus.words, options.vocabulary));
  RB_RETURN_IF_ERROR(Train(bank, corpus, options.train));
  RB_ASSIGN_OR_RETURN(const Table table, bank.OpenTable(kWordTable));
  absl::PrintF("\nNearest neighbours:\n");
  return PrintNeighbours(table, SampleWords(corpus.words));
}

absl::Status NearestCommand(const cli::Context& context, const Options& options) {
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(kWordTable));
  return PrintNeighbours(table, options.queries);
}

int Main(int argc, char** argv) {
  const std::string train_example = "  rowbank-skipgram train /usr/share/dictd/gcide.dict.dz";
  const std::string nearest_example = "  rowbank-skipgram nearest king water";
  cli::Context context;
  Options options;
  cli::Program program("rowbank-skipgram", "Train word vectors on a Rowbank cluster.",
                       train_example + "\n" + nearest_example);

  cli::Command& train = program.AddCommand(
      "train", absl::StrFormat("Train tables %s and %s afresh", kWordTable, kContextTable),
      train_example);
  train.Add("FILE", "UTF-8 text or a dictd dictionary, perhaps gzipped", cli::Text(options.text))
      .Required();
  train.Add("--dim N", absl::StrFormat("Floats in a vector (default %d)", options.train.dim),
            cli::Integer(options.train.dim, 1, 4096));
  train.Add("--epochs N", "Passes over the text (default 1 to 30, by its length)",
            cli::Integer(options.train.epochs, 1, 1'000'000));
  train.Add("--time-limit TIME", "When to stop, if the epochs are not done (default 100s)",
            cli::Store(options.train.time_limit, cli::ParseDuration));
  train.Add("--min-count N", "Skip words with fewer uses (default 5)",
            cli::Integer(options.min_count, 1));
  train.Add("--vocabulary FILE", "Also list the words there, the most frequent first",
            cli::Text(options.vocabulary));
  train.SetAction([&] { return TrainCommand(context, options); });

  cli::Command& nearest =
      program.AddCommand("nearest", "Show the nearest neighbours of words", nearest_example);
  const cli::Reader add_words = [&](std::string_view text) {
    const size_t before = options.queries.size();
    ForEachWord(text, [&](const std::string& word) { options.queries.push_back(word); });
    if (options.queries.size() > before) return absl::OkStatus();
    return cli::UsageError(Quoted(text) + " is not a word");
  };
  nearest.Add("WORD", "Words of the vocabulary", add_words).Required().Repeated();
  nearest.SetAction([&] { return NearestCommand(context, options); });

  context.AddConnectionOptions(train);
  context.AddConnectionOptions(nearest);
  return program.Run(argc, argv);
}

}  // namespace
}  // namespace rowbank::skipgram

int main(int argc, char** argv) { return rowbank::skipgram::Main(argc, argv); }
