// Options that describe a table.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/support/command_line.h"
#include "rowbank/spec.h"

namespace rowbank::cli {

// The argument TABLE, and an option for each field of a TableSpec and each setting in
// core/settings.h. It must outlive the command that it is added to.
class SpecOptions {
 public:
  enum class Shape {
    kTyped,     // The command line gives the table's shape.
    kFromFile,  // Spec() then has a dim of 0 unless one is typed.
  };

  void AddTo(Command& command, Shape shape = Shape::kTyped);

  // Returns the spec that was typed, or a UsageError if it is not valid.
  absl::StatusOr<TableSpec> Spec() const;

  // With kFromFile, these two are not in the spec.
  std::optional<Dtype> dtype() const { return dtype_; }
  std::optional<KeyType> keys() const { return keys_; }

  // The settings that were typed, by their names in core/settings.h.
  struct Typed {
    std::map<std::string_view, double> numbers;
    std::map<std::string_view, bool> flags;
  };

 private:
  Shape shape_ = Shape::kTyped;
  TableSpec spec_;
  std::optional<Dtype> dtype_;
  std::optional<KeyType> keys_;
  Typed optimizer_;
  Typed init_;
  Alteration policies_;
};

// These add an option that picks one by its name. What `target` holds now is the default.
void AddOptimizerOption(Command& command, Optimizer& target);
void AddDtypeOption(Command& command, const std::string& name, const std::string& what,
                    Dtype& target);

}  // namespace rowbank::cli
