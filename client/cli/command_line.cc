#include "client/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr char kUsagePayload[] = "rowbank.cli/usage";

// Carries an action's error out through CLI11, which reports by exceptions.
struct ActionFailed {
  absl::Status status;
};

std::string Footer(const std::string& examples) { return "Examples:\n" + examples; }

template <typename T>
std::errc ParseAll(std::string_view text, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(std::to_address(text.begin()), end, value);
  return result.ptr == end ? result.ec : std::errc::invalid_argument;
}

// Says what was not understood, in preference to what is missing for that reason.
absl::Status Explain(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App* last = &app;
  while (!last->get_subcommands().empty()) last = last->get_subcommands().front();
  const bool wants_command = last->get_require_subcommand_min() > 0;
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    if (word == "--") continue;
    const char* what = word.starts_with('-') ? "unknown option"
                       : wants_command       ? "unknown command"
                                             : "unexpected argument";
    return UsageError(absl::StrFormat("%s %s", what, Quoted(word)));
  }
  const bool missing = dynamic_cast<const CLI::RequiredError*>(&error) != nullptr;
  return UsageError(missing && wants_command ? "a command is required" : error.what());
}

absl::Status ParseAndAct(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return Explain(app, error);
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
  option_->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option_->get_positional()) option_->expected(1, -1)->allow_extra_args();
  return *this;
}

Option& Option::Group(const std::string& heading) {
  option_->group(heading);
  return *this;
}

Command Command::AddCommand(const std::string& name, const std::string& summary,
                            const std::string& examples) {
  app_->require_subcommand(1);
  CLI::App* command = app_->add_subcommand(name, summary);
  command->group("Commands")->require_subcommand(0, 1)->footer(Footer(examples));
  return Command(command);
}

Option Command::Add(const std::string& usage, const std::string& help, Reader reader) {
  const size_t space = usage.find(' ');
  const std::string name = usage.substr(0, space);
  const CLI::callback_t read = [name, reader = std::move(reader)](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (const absl::Status status = reader(value); !status.ok()) {
        throw CLI::ValidationError(name, std::string(status.message()));
      }
    }
    return true;
  };
  CLI::Option* option = app_->add_option(name, read, help);
  if (space != std::string::npos) {
    option->type_name(usage.substr(space + 1));
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
  return Option(option);
}

Option Command::AddFlag(const std::string& names, const std::string& help, bool& target) {
  return Option(app_->add_flag(names, target, help));
}

void Command::SetAction(std::function<absl::Status()> action) {
  app_->callback([action = std::move(action)] {
    if (absl::Status status = action(); !status.ok()) throw ActionFailed{std::move(status)};
  });
}

Program::Program(const std::string& name, const std::string& summary, const std::string& examples)
    : Command(nullptr), owned_(std::make_unique<CLI::App>(summary, name)) {
  app_ = owned_.get();
  app_->footer(Footer(examples));
  app_->set_help_flag("-h,--help", "Show this help");
  app_->set_version_flag("--version", name + " " ROWBANK_VERSION, "Show the version");
  app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_->get_formatter()->label("Positionals", "Arguments");
  app_->get_formatter()->label("REQUIRED", "(required)");
  app_->get_formatter()->column_width(33);
}

Program::~Program() = default;

int Program::Run(int argc, char** argv) {
  const absl::Status status = ParseAndAct(*app_, argc, argv);
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "%s: %s\n", app_->get_name(), Printable(std::string(status.message())));
  if (!status.GetPayload(kUsagePayload)) return 1;
  std::string chosen = app_->get_name();
  for (const CLI::App* command = app_; !command->get_subcommands().empty();) {
    command = command->get_subcommands().front();
    chosen += " " + command->get_name();
  }
  absl::FPrintF(stderr, "Try '%s --help'.\n", chosen);
  return 2;
}

}  // namespace rowbank::cli
