#include "client/cli/support/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/support/suggestion.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr char kUsagePayload[] = "rowbank.cli/usage";

constexpr char kHelpHelp[] = "Show this help";
constexpr char kVersionHelp[] = "Show the version";

template <typename T>
std::errc ParseAll(std::string_view text, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(std::to_address(text.begin()), end, value);
  return result.ptr == end ? result.ec : std::errc::invalid_argument;
}

// CLI11 gives some words a meaning of its own: it would make "CLS" of the key "[CLS]". They pass
// through it behind a NUL, which no argument can have.
std::string Shielded(const std::string& word) {
  const bool special =
      word.empty() || word.starts_with('[') || word == "{}" || word == "++" || word == "%%";
  return special ? '\0' + word : word;
}

std::string Unshielded(const std::string& word) {
  return word.substr(word.starts_with('\0') ? 1 : 0);
}

// The index of the "--" that ends the command's options, or else `argc`.
int EndOfOptions(const Command& program, int argc, char** argv) {
  const Command* command = &program;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--" && command->commands().empty()) return i;
    const Option* const option = command->FindOption(word);
    if (option != nullptr && !option->value.empty()) ++i;
    if (const Command* const chosen = command->FindCommand(word)) command = chosen;
  }
  return argc;
}

// The arguments as CLI11 takes them: the last one first.
std::vector<std::string> WordsOf(const Command& program, int argc, char** argv) {
  // To CLI11, a "--" that follows the first of several keys would end the command itself.
  const int end = EndOfOptions(program, argc, argv);
  std::vector<std::string> words;
  for (int i = argc - 1; i > end; --i) words.push_back('\0' + std::string(argv[i]));
  for (int i = end - 1; i > 0; --i) words.push_back(Shielded(argv[i]));
  if (!program.commands().empty() && !words.empty() && words.back() == "help") {
    words.pop_back();
    words.insert(words.begin(), "--help");
  }
  return words;
}

absl::Status UnknownOption(const Command& command, const std::string& word) {
  std::vector<std::string> names;
  bool takes_text = false;
  for (const Option& option : command.options()) {
    if (!option.names.empty()) names.push_back(option.names.back());
    takes_text |= option.names.empty() && option.value == "KEY";
  }
  const std::string name = word.substr(0, word.find('='));  // The value may be a secret.
  std::string advice = DidYouMean(name, names);
  if (advice.empty() && takes_text) advice = "; put -- before a key that begins with a dash";
  return UsageError("unknown option " + Quoted(name) + advice);
}

// A message may end in a list, with each item on an indented line.
std::string PrintableMessage(const absl::Status& status) {
  constexpr char kItem[] = "\n  ";
  std::vector<std::string> lines = absl::StrSplit(status.message(), kItem);
  for (std::string& line : lines) line = Printable(line);
  return absl::StrJoin(lines, kItem);
}

void AddToApp(Option& option, CLI::App& app) {
  const std::string name = option.names.empty() ? option.value : absl::StrJoin(option.names, ",");
  const CLI::callback_t read = [name, &option](const CLI::results_t& values) {
    for (const std::string& word : values) {
      const std::string& value = option.given.emplace_back(Unshielded(word));
      if (const absl::Status status = option.reader(value); !status.ok()) {
        throw CLI::ValidationError(
            name, std::string(status.message()) + DidYouMean(value, option.choices));
      }
    }
    return true;
  };
  CLI::Option& added = option.flag != nullptr
                           ? *app.add_flag(name, *option.flag, std::as_const(option.help))
                           : *app.add_option(name, read, option.help);
  if (option.flag == nullptr && !option.names.empty()) {
    added.type_name(option.value)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
  if (option.required) added.required();
  if (option.repeated) added.multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option.repeated && option.names.empty()) added.expected(1, -1)->allow_extra_args();
  if (!option.group.empty()) added.group(option.group);
}

}  // namespace

// Builds CLI11's parser from a tree of commands, and turns its exceptions into statuses.
class Parser {
 public:
  explicit Parser(Command& program) : program_(program), app_(program.summary_, program.name_) {
    app_.set_help_flag("-h,--help", kHelpHelp);
    app_.set_version_flag("--version", program.name_ + " " ROWBANK_VERSION, kVersionHelp);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.get_formatter()->label("Positionals", "Arguments");
    app_.get_formatter()->label("REQUIRED", "(required)");
    app_.get_formatter()->column_width(33);
    Build(program, app_);
  }

  absl::Status ParseAndAct(std::vector<std::string> words) {
    try {
      app_.parse(words);
      if (absl::Status status = Chosen().back()->action_(); !status.ok()) return status;
    } catch (const CLI::Success& help_or_version) {
      // Such as `help tabels`.
      if (!Chosen().back()->commands_.empty() && app_.remaining_size(true) > 0) {
        return Explain(help_or_version);
      }
      app_.exit(help_or_version);
    } catch (const CLI::ParseError& error) {
      return Explain(error);
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("out of memory");
    }
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      return absl::UnavailableError("cannot write to standard output");
    }
    return absl::OkStatus();
  }

  // Returns the program, and then the commands that the line has chosen.
  std::vector<const Command*> Chosen() const {
    std::vector<const Command*> path = {&program_};
    for (const CLI::App* command = &app_; !command->get_subcommands().empty();) {
      command = command->get_subcommands().front();
      path.push_back(path.back()->FindCommand(command->get_name()));
    }
    return path;
  }

 private:
  static void Build(Command& command, CLI::App& app) {
    app.footer("Examples:\n" + command.examples_);
    for (Option& option : command.options_) {
      // CLI11 handles --help and --version itself.
      if (option.reader || option.flag != nullptr) AddToApp(option, app);
    }
    for (Command& child : command.commands_) {
      CLI::App* const added =
          app.require_subcommand(1)->add_subcommand(child.name_, child.summary_);
      Build(child, *added->group("Commands")->require_subcommand(0, 1));
    }
  }

  // Says what was not understood, in preference to what is missing for that reason.
  absl::Status Explain(const CLI::ParseError& error) const {
    const Command& last = *Chosen().back();
    std::vector<std::string> commands;
    for (const Command& command : last.commands_) commands.push_back(command.name_);
    for (const std::string& word : app_.remaining(/*recurse=*/true)) {
      if (word == "--") continue;
      if (word.starts_with('-')) return UnknownOption(last, word);
      const std::string typed = Unshielded(word);
      if (commands.empty()) return UsageError("unexpected argument " + Quoted(typed));
      return UsageError("unknown command " + Quoted(typed) + DidYouMean(typed, commands));
    }
    if (commands.empty() || dynamic_cast<const CLI::RequiredError*>(&error) == nullptr) {
      return UsageError(error.what());
    }
    return UsageError("a command is required: " + absl::StrJoin(commands, ", "));
  }

  const Command& program_;
  CLI::App app_;
};

absl::Status UsageError(std::string_view message) {
  absl::Status status = absl::InvalidArgumentError(std::string(message));
  status.SetPayload(kUsagePayload, absl::Cord());
  return status;
}

absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t low, int64_t high) {
  int64_t value = 0;
  const std::errc error = ParseAll(text, value);
  if (error == std::errc::invalid_argument) {
    return UsageError(Quoted(text) + " is not a whole number");
  }
  if (error != std::errc() || value < low || value > high) {
    return UsageError(absl::StrFormat("%s is not between %d and %d", Quoted(text), low, high));
  }
  return value;
}

absl::StatusOr<double> ParseNumber(std::string_view text) {
  double value = 0;
  if (ParseAll(text, value) != std::errc() || !std::isfinite(value)) {
    return UsageError(Quoted(text) + " is not a finite number, such as 0.05 or 1e-8");
  }
  return value;
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  absl::Duration duration;
  if (const absl::StatusOr<double> seconds = ParseNumber(text); seconds.ok()) {
    duration = absl::Seconds(*seconds);
  } else if (!absl::ParseDuration(std::string(text), &duration)) {
    duration = absl::ZeroDuration();
  }
  if (duration <= absl::ZeroDuration() || duration == absl::InfiniteDuration()) {
    return UsageError(Quoted(text) + " is not a positive time, such as 5, 500ms or 2m");
  }
  return duration;
}

Reader Texts(std::vector<std::string>& target) {
  return [&target](std::string_view text) { return Text(target.emplace_back())(text); };
}

Option& Option::Required() {
  required = true;
  return *this;
}

Option& Option::Repeated() {
  repeated = true;
  return *this;
}

Option& Option::Group(std::string heading) {
  group = std::move(heading);
  return *this;
}

Option& Option::Choices(std::vector<std::string> values) {
  choices = std::move(values);
  return *this;
}

Command::Command(std::string name, std::string summary, std::string examples)
    : name_(std::move(name)), summary_(std::move(summary)), examples_(std::move(examples)) {
  options_.push_back({.names = {"-h", "--help"}, .help = kHelpHelp});
}

Command& Command::AddCommand(const std::string& name, const std::string& summary,
                             const std::string& examples) {
  return commands_.emplace_back(name, summary, examples);
}

Option& Command::Add(const std::string& usage, const std::string& help, Reader reader) {
  const size_t space = usage.find(' ');
  Option& option = options_.emplace_back(Option{.help = help, .reader = std::move(reader)});
  option.value = space == std::string::npos ? usage : usage.substr(space + 1);
  if (usage.starts_with('-')) option.names = absl::StrSplit(usage.substr(0, space), ',');
  if (absl::StrContains(option.value, '|')) option.choices = absl::StrSplit(option.value, '|');
  return option;
}

Option& Command::AddFlag(const std::string& names, const std::string& help, bool& target) {
  return options_.emplace_back(
      Option{.names = absl::StrSplit(names, ','), .help = help, .flag = &target});
}

const Option* Command::FindOption(const std::string& name) const {
  for (const Option& option : options_) {
    if (std::ranges::count(option.names, name) > 0) return &option;
  }
  return nullptr;
}

const Command* Command::FindCommand(const std::string& name) const {
  const auto found = std::ranges::find(commands_, name, &Command::name_);
  return found != commands_.end() ? &*found : nullptr;
}

Program::Program(const std::string& name, const std::string& summary, const std::string& examples)
    : Command(name, summary, examples) {
  options_.push_back({.names = {"--version"}, .help = kVersionHelp});
}

int Program::Run(int argc, char** argv, const Adviser& adviser) {
  Parser parser(*this);
  const absl::Status status = parser.ParseAndAct(WordsOf(*this, argc, argv));
  if (status.ok()) return 0;
  const std::vector<const Command*> chosen = parser.Chosen();
  absl::FPrintF(stderr, "%s: %s%s\n", name(), PrintableMessage(status),
                adviser ? adviser(*chosen.back(), status) : "");
  if (!status.GetPayload(kUsagePayload)) return 1;
  std::string path;
  for (const Command* command : chosen) path += command->name() + " ";
  absl::FPrintF(stderr, "Try '%s--help'.\n", path);
  return 2;
}

}  // namespace rowbank::cli
