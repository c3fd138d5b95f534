#include "client/cli/support/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/support/suggestion.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr char kUsagePayload[] = "rowbank.cli/usage";

// Carries an action's error out through CLI11, which reports by exceptions.
struct ActionFailed {
  absl::Status status;
};

OptionSyntax HelpOption() { return {.names = {"-h", "--help"}, .help = "Show this help"}; }

std::string Footer(const std::string& examples) { return "Examples:\n" + examples; }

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
int EndOfOptions(const CommandSyntax& program, int argc, char** argv) {
  const CommandSyntax* command = &program;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--" && command->commands.empty()) return i;
    const auto takes_value = [&](const OptionSyntax& option) {
      return !option.value.empty() && std::ranges::count(option.names, word) > 0;
    };
    if (std::ranges::any_of(command->options, takes_value)) ++i;
    const auto chosen = std::ranges::find(command->commands, word, &CommandSyntax::name);
    if (chosen != command->commands.end()) command = &*chosen;
  }
  return argc;
}

// The arguments as CLI11 takes them: the last one first.
std::vector<std::string> WordsOf(const CommandSyntax& program, int argc, char** argv) {
  // To CLI11, a "--" that follows the first of several keys would end the command itself.
  const int end = EndOfOptions(program, argc, argv);
  std::vector<std::string> words;
  for (int i = argc - 1; i > end; --i) words.push_back('\0' + std::string(argv[i]));
  for (int i = end - 1; i > 0; --i) words.push_back(Shielded(argv[i]));
  if (!program.commands.empty() && !words.empty() && words.back() == "help") {
    words.pop_back();
    words.insert(words.begin(), "--help");
  }
  return words;
}

// The program, and then the commands that the line has chosen.
std::vector<const CommandSyntax*> Chosen(const CLI::App& app, const CommandSyntax& program) {
  std::vector<const CommandSyntax*> path = {&program};
  for (const CLI::App* command = &app; !command->get_subcommands().empty();) {
    command = command->get_subcommands().front();
    path.push_back(
        &*std::ranges::find(path.back()->commands, command->get_name(), &CommandSyntax::name));
  }
  return path;
}

absl::Status UnknownOption(const CommandSyntax& command, const std::string& word) {
  std::vector<std::string> names;
  bool takes_text = false;
  for (const OptionSyntax& option : command.options) {
    if (!option.names.empty()) names.push_back(option.names.back());
    takes_text |= option.names.empty() && option.value == "KEY";
  }
  const std::string name = word.substr(0, word.find('='));  // The value may be a secret.
  std::string advice = DidYouMean(name, names);
  if (advice.empty() && takes_text) advice = "; put -- before a key that begins with a dash";
  return UsageError("unknown option " + Quoted(name) + advice);
}

absl::Status UnknownCommand(const CommandSyntax& parent, const std::string& word) {
  std::vector<std::string> names;
  for (const CommandSyntax& command : parent.commands) names.push_back(command.name);
  return UsageError("unknown command " + Quoted(word) + DidYouMean(word, names));
}

// Says what was not understood, in preference to what is missing for that reason.
absl::Status Explain(const CLI::App& app, const CommandSyntax& program,
                     const CLI::ParseError& error) {
  const CommandSyntax& last = *Chosen(app, program).back();
  const bool wants_command = !last.commands.empty();
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    if (word == "--") continue;
    if (word.starts_with('-')) return UnknownOption(last, word);
    if (wants_command) return UnknownCommand(last, Unshielded(word));
    return UsageError("unexpected argument " + Quoted(Unshielded(word)));
  }
  if (!wants_command || dynamic_cast<const CLI::RequiredError*>(&error) == nullptr) {
    return UsageError(error.what());
  }
  return UsageError("a command is required: " +
                    absl::StrJoin(last.commands, ", ", [](std::string* out, const auto& command) {
                      *out += command.name;
                    }));
}

// A message may end in a list, with each item on an indented line.
std::string PrintableMessage(const absl::Status& status) {
  constexpr char kItem[] = "\n  ";
  std::vector<std::string> lines = absl::StrSplit(status.message(), kItem);
  for (std::string& line : lines) line = Printable(line);
  return absl::StrJoin(lines, kItem);
}

absl::Status ParseAndAct(CLI::App& app, const CommandSyntax& program,
                         std::vector<std::string> words) {
  try {
    app.parse(words);
  } catch (const CLI::Success& help_or_version) {
    // Such as `help tabels`.
    if (!Chosen(app, program).back()->commands.empty() && app.remaining_size(true) > 0) {
      return Explain(app, program, help_or_version);
    }
    app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return Explain(app, program, error);
  } catch (const ActionFailed& failure) {
    return failure.status;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return absl::UnavailableError("cannot write to standard output");
  }
  return absl::OkStatus();
}

}  // namespace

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

Reader Text(std::string& target) {
  return [&target](std::string_view text) {
    target = text;
    return absl::OkStatus();
  };
}

Option& Option::Required() {
  option_->required();
  return *this;
}

Option& Option::Repeated() {
  syntax_->repeated = true;
  option_->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option_->get_positional()) option_->expected(1, -1)->allow_extra_args();
  return *this;
}

Option& Option::Group(const std::string& heading) {
  option_->group(heading);
  return *this;
}

Option& Option::Choices(std::vector<std::string> choices) {
  syntax_->choices = std::move(choices);
  return *this;
}

Command Command::AddCommand(const std::string& name, const std::string& summary,
                            const std::string& examples) {
  app_->require_subcommand(1);
  CLI::App* command = app_->add_subcommand(name, summary);
  command->group("Commands")->require_subcommand(0, 1)->footer(Footer(examples));
  syntax_->commands.push_back({name, summary, {HelpOption()}});
  return Command(command, &syntax_->commands.back());
}

Option Command::Add(const std::string& usage, const std::string& help, Reader reader) {
  const size_t space = usage.find(' ');
  const std::string name = usage.substr(0, space);
  OptionSyntax& syntax = syntax_->options.emplace_back();
  syntax.value = space == std::string::npos ? name : usage.substr(space + 1);
  syntax.help = help;
  if (name.starts_with('-')) syntax.names = absl::StrSplit(name, ',');
  if (syntax.value.find('|') != std::string::npos)
    syntax.choices = absl::StrSplit(syntax.value, '|');
  const CLI::callback_t read = [name, &syntax,
                                reader = std::move(reader)](const CLI::results_t& values) {
    for (const std::string& word : values) {
      const std::string& value = syntax.given.emplace_back(Unshielded(word));
      if (const absl::Status status = reader(value); !status.ok()) {
        throw CLI::ValidationError(
            name, std::string(status.message()) + DidYouMean(value, syntax.choices));
      }
    }
    return true;
  };
  CLI::Option* option = app_->add_option(name, read, help);
  if (space != std::string::npos) {
    option->type_name(usage.substr(space + 1));
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
  return Option(option, &syntax);
}

Option Command::AddFlag(const std::string& names, const std::string& help, bool& target) {
  syntax_->options.push_back({.names = absl::StrSplit(names, ','), .help = help});
  return Option(app_->add_flag(names, target, help), &syntax_->options.back());
}

void Command::SetAction(std::function<absl::Status()> action) {
  app_->callback([action = std::move(action)] {
    if (absl::Status status = action(); !status.ok()) throw ActionFailed{std::move(status)};
  });
}

Program::Program(const std::string& name, const std::string& summary, const std::string& examples)
    : Command(nullptr, nullptr),
      owned_(std::make_unique<CLI::App>(summary, name)),
      owned_syntax_{
          name, summary, {HelpOption(), {.names = {"--version"}, .help = "Show the version"}}} {
  app_ = owned_.get();
  syntax_ = &owned_syntax_;
  app_->footer(Footer(examples));
  app_->set_help_flag("-h,--help", HelpOption().help);
  app_->set_version_flag("--version", name + " " ROWBANK_VERSION,
                         owned_syntax_.options.back().help);
  app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_->get_formatter()->label("Positionals", "Arguments");
  app_->get_formatter()->label("REQUIRED", "(required)");
  app_->get_formatter()->column_width(33);
}

Program::~Program() = default;

int Program::Run(int argc, char** argv, const Adviser& adviser) {
  const absl::Status status = ParseAndAct(*app_, *syntax_, WordsOf(*syntax_, argc, argv));
  if (status.ok()) return 0;
  const std::vector<const CommandSyntax*> chosen = Chosen(*app_, *syntax_);
  absl::FPrintF(stderr, "%s: %s%s\n", syntax_->name, PrintableMessage(status),
                adviser ? adviser(*chosen.back(), status) : "");
  if (!status.GetPayload(kUsagePayload)) return 1;
  std::string path;
  for (const CommandSyntax* command : chosen) path += command->name + " ";
  absl::FPrintF(stderr, "Try '%s--help'.\n", path);
  return 2;
}

}  // namespace rowbank::cli
