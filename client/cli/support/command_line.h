// A program's commands and options. This is CLI11 behind a header that is quick to compile, with
// absl::Status for errors and with numbers read strictly. For the main thread only.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/support/syntax.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace rowbank::cli {

// An error that ends the program with exit status 2.
absl::Status UsageError(std::string_view message);

// Takes the text of one value from the command line, or says what is wrong with it.
using Reader = std::function<absl::Status(std::string_view)>;

// These read decimal numbers only, so "010" is ten.
absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t low = INT64_MIN,
                                     int64_t high = INT64_MAX);
absl::StatusOr<double> ParseNumber(std::string_view text);
// A positive number of seconds, or one with a unit: "5", "500ms", "2m".
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// A Reader that stores what `parse` makes of the text.
template <typename T, typename Parse>
Reader Store(T& target, Parse parse) {
  return [&target, parse](std::string_view text) {
    auto value = parse(text);
    if (!value.ok()) return value.status();
    target = *std::move(value);
    return absl::OkStatus();
  };
}

template <typename T>
Reader Integer(T& target, int64_t low = INT64_MIN, int64_t high = INT64_MAX) {
  return Store(target, [=](std::string_view text) { return ParseInteger(text, low, high); });
}

Reader Text(std::string& target);

// A handle to an option or a positional argument, through which to refine it.
class Option {
 public:
  Option(CLI::Option* option, OptionSyntax* syntax) : option_(option), syntax_(syntax) {}

  Option& Required();
  // Its Reader is called once for each value. Otherwise only the last value counts.
  Option& Repeated();
  // The heading above it in the help.
  Option& Group(const std::string& heading);
  // The values that a shell completes, and that a mistyped one is compared with.
  Option& Choices(std::vector<std::string> choices);

 private:
  CLI::Option* option_;
  OptionSyntax* syntax_;
};

// A handle to a program or one of its commands. What its Readers and its action refer to must last
// until Program::Run returns.
class Command {
 public:
  // `examples` are lines for the end of the help.
  Command AddCommand(const std::string& name, const std::string& summary,
                     const std::string& examples);

  // `usage` is an option and its value, as "--dim N", or a positional argument, as "TABLE". A shell
  // completes a value called TABLE, SNAPSHOT, FILE or DIR as one, and "a|b" with those choices.
  Option Add(const std::string& usage, const std::string& help, Reader reader);
  Option AddFlag(const std::string& names, const std::string& help, bool& target);

  // What to do if this command is chosen, once the whole command line has been read.
  void SetAction(std::function<absl::Status()> action);

 protected:
  Command(CLI::App* app, CommandSyntax* syntax) : app_(app), syntax_(syntax) {}

  CLI::App* app_;
  CommandSyntax* syntax_;
};

// The top of a command line, which has --help, `help COMMAND` and --version.
class Program : public Command {
 public:
  // Gives what to append to the error of a command's action.
  using Adviser = std::function<std::string(const CommandSyntax&, const absl::Status&)>;

  Program(const std::string& name, const std::string& summary, const std::string& examples);
  ~Program();

  // Reads the command line, runs the action, and prints any error. Returns the exit status: 0, 1
  // for a failure, or 2 for wrong usage.
  int Run(int argc, char** argv, const Adviser& adviser = {});

  const CommandSyntax& syntax() const { return owned_syntax_; }

 private:
  std::unique_ptr<CLI::App> owned_;
  CommandSyntax owned_syntax_;
};

}  // namespace rowbank::cli
