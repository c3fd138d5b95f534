// A program's commands and options, as a tree of plain data. Program::Run hands the tree to CLI11,
// which no other file includes, and completion and suggestions read the same tree. Only the main
// thread may use these.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace rowbank::cli {

// Returns an error that ends the program with exit status 2.
absl::Status UsageError(std::string_view message);

// Takes the text of one value from the command line, or says what is wrong with it.
using Reader = std::function<absl::Status(std::string_view)>;

// These read decimal numbers only, so "010" is ten.
absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t low = INT64_MIN,
                                     int64_t high = INT64_MAX);
absl::StatusOr<double> ParseNumber(std::string_view text);
// Reads a positive number of seconds, or a time with a unit: "5", "500ms", "2m".
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// Returns a Reader that stores what `parse` makes of the text.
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

// Stores the text in a std::string, or in an optional one.
template <typename T>
Reader Text(T& target) {
  return Store(target, [](std::string_view text) { return absl::StatusOr<std::string>(text); });
}

// Appends each value of a repeated option.
Reader Texts(std::vector<std::string>& target);

// An option, a flag or a positional argument.
struct Option {
  Option& Required();
  // The Reader is then called once for each value. Otherwise only the last value counts.
  Option& Repeated();
  // Sets the heading above the option in the help.
  Option& Group(std::string heading);
  // Sets the values that a shell completes, and that a mistyped value is compared with.
  Option& Choices(std::vector<std::string> values);

  std::vector<std::string> names = {};  // Such as "-y" and "--yes". A positional argument has none.
  std::string value = {};               // What the help calls the value. It is empty for a flag.
  std::string help = {};
  std::string group = {};
  std::vector<std::string> choices = {};
  bool required = false;
  bool repeated = false;
  Reader reader = {};
  bool* flag = nullptr;
  std::vector<std::string> given = {};  // The values that the command line had.
};

// A program or one of its commands. It owns its options and commands, and references to them stay
// valid. What its Readers and its action refer to must last until Program::Run returns.
class Command {
 public:
  // `examples` are lines for the end of the help.
  Command(std::string name, std::string summary, std::string examples);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  Command& AddCommand(const std::string& name, const std::string& summary,
                      const std::string& examples);
  // `usage` is an option and its value, as "--dim N", or a positional argument, as "TABLE". A shell
  // completes a value called TABLE, SNAPSHOT, FILE or DIR as one, and "a|b" with those choices.
  Option& Add(const std::string& usage, const std::string& help, Reader reader);
  Option& AddFlag(const std::string& names, const std::string& help, bool& target);
  // Sets what to do if this command is chosen, once the whole command line has been read.
  void SetAction(std::function<absl::Status()> action) { action_ = std::move(action); }

  const std::string& name() const { return name_; }
  const std::string& summary() const { return summary_; }
  const std::list<Option>& options() const { return options_; }
  const std::list<Command>& commands() const { return commands_; }
  // These return null if there is none of that name.
  const Option* FindOption(const std::string& name) const;
  const Command* FindCommand(const std::string& name) const;

 private:
  friend class Program;
  friend class Parser;

  const std::string name_;
  const std::string summary_;
  const std::string examples_;
  std::list<Option> options_;
  std::list<Command> commands_;
  std::function<absl::Status()> action_;
};

// The top of a command line, which has --help, `help COMMAND` and --version.
class Program : public Command {
 public:
  // Returns the advice to append to the error of a command's action.
  using Adviser = std::function<std::string(const Command&, const absl::Status&)>;

  Program(const std::string& name, const std::string& summary, const std::string& examples);

  // Reads the command line, runs the action, and prints any error. Returns the exit status: 0, 1
  // for a failure, or 2 for wrong usage.
  int Run(int argc, char** argv, const Adviser& adviser = {});
};

}  // namespace rowbank::cli
