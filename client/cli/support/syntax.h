// What a program's command line may hold, as plain data: for completion and for suggestions.
#pragma once

#include <list>
#include <string>
#include <vector>

namespace rowbank::cli {

// An option or a positional argument.
struct OptionSyntax {
  std::vector<std::string> names = {};  // Such as "-y" and "--yes". None for a positional one.
  std::string value = {};               // What the help calls it, as "TABLE". Empty for a flag.
  std::string help = {};
  std::vector<std::string> choices = {};
  bool repeated = false;
  std::vector<std::string> given = {};  // The values that this run has had.
};

// Lists keep their elements in place, which lets handles point at them.
struct CommandSyntax {
  std::string name = {};
  std::string summary = {};
  std::list<OptionSyntax> options = {};
  std::list<CommandSyntax> commands = {};
};

}  // namespace rowbank::cli
