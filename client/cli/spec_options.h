// Options that describe a table.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/command_line.h"
#include "rowbank/spec.h"

namespace rowbank::cli {

// The argument TABLE, and an option for each field of a TableSpec and each setting in
// core/settings.h. It must outlive the command that it is added to.
class SpecOptions {
 public:
  void AddTo(Command& command);

  // The valid spec that was typed, or else a UsageError.
  absl::StatusOr<TableSpec> Spec() const;

  // The settings that were typed, by their names in core/settings.h.
  struct Typed {
    std::map<std::string_view, double> numbers;
    std::map<std::string_view, bool> flags;
  };

 private:
  TableSpec spec_;
  Typed optimizer_;
  Typed init_;
};

// These add an option that picks one by its name. What `target` holds now is the default.
void AddOptimizerOption(Command& command, Optimizer& target);
void AddDtypeOption(Command& command, const std::string& name, const std::string& what,
                    Dtype& target);

}  // namespace rowbank::cli
