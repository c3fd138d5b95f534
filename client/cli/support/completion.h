// What may come next in a command line that is being typed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/cli/support/command_line.h"

namespace rowbank::cli {

// A line as a shell would split it, with the quoting taken off. Nothing is expanded.
struct TypedLine {
  std::vector<std::string> words;  // The last is the one being typed, and may be empty.
  char open_quote = 0;
};
TypedLine SplitLine(std::string_view line);

struct Candidate {
  std::string text;
  std::string help = {};
};

struct Completion {
  std::vector<Candidate> candidates;  // Not yet narrowed down to what has been typed.
  // If the word is a value, what the help calls it, as "TABLE". The caller knows where to find
  // those.
  std::string value;
  std::string prefix;  // What stands before the value in its word: "--table=".
  // The values of --server and --namespace, if the line has them.
  std::string server;
  std::string namespace_name;
};

// Completes the last of `words`. The first word is the program's name.
Completion Complete(const Command& program, const std::vector<std::string>& words);

}  // namespace rowbank::cli
