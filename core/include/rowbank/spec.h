// What a table is: its shape, how its rows start, and how they learn.
// docs/reference/optimizers.md gives the formulas.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace rowbank {

inline constexpr int kMaxDim = 65'536;
inline constexpr int kMaxTableNameBytes = 255;

// An optimizer moves only the rows that a push names, after summing the gradients of duplicate
// ids. Names and defaults are PyTorch's where PyTorch has the optimizer. All of them take:
//   weight_decay            adds weight_decay * row to the gradient (L2), or
//   decoupled_weight_decay  if set, shrinks the row by lr * weight_decay instead (as AdamW);
//   max_norm                if above zero, rescales an updated row to at most this L2 norm.

// Stochastic gradient descent, with momentum on the touched rows.
struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  double max_norm = 0;
  bool operator==(const Sgd&) const = default;
};

// Adagrad with one accumulator for each element.
struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  double max_norm = 0;
  bool operator==(const Adagrad&) const = default;
};

// Adagrad with one accumulator for each row, as in FBGEMM.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  double max_norm = 0;
  bool operator==(const RowwiseAdagrad&) const = default;
};

// Lazy Adam, as torch.optim.SparseAdam. Bias correction uses the table's step.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  double max_norm = 0;
  bool operator==(const Adam&) const = default;
};

// Adam with one second moment for each row, as FBGEMM's partial row-wise Adam.
struct RowwiseAdam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  double max_norm = 0;
  bool operator==(const RowwiseAdam&) const = default;
};

// Follow the regularized leader, as TensorFlow's kernel and with Keras's defaults.
struct Ftrl {
  double lr = 1e-3;
  double lr_power = -0.5;
  double initial_accumulator_value = 0.1;
  double l1 = 0;
  double l2 = 0;
  double l2_shrinkage = 0;
  double beta = 0;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  double max_norm = 0;
  bool operator==(const Ftrl&) const = default;
};

using Optimizer = std::variant<Sgd, Adagrad, RowwiseAdagrad, Adam, RowwiseAdam, Ftrl>;

// An initializer gives the value of a row that was never written, as a function of the table's
// seed, the id and the column. Such a row takes no space.

struct Zeros {
  bool operator==(const Zeros&) const = default;
};

struct Constant {
  double value = 0;
  bool operator==(const Constant&) const = default;
};

struct Uniform {
  double low = -0.05;
  double high = 0.05;
  bool operator==(const Uniform&) const = default;
};

struct Normal {
  double mean = 0;
  double std = 0.01;
  bool operator==(const Normal&) const = default;
};

// A normal distribution cut off at two deviations from its mean, as TensorFlow's.
struct TruncatedNormal {
  double mean = 0;
  double std = 0.01;
  bool operator==(const TruncatedNormal&) const = default;
};

using Initializer = std::variant<Zeros, Constant, Uniform, Normal, TruncatedNormal>;

// How values are stored or sent. Calls always take and give float32, and so is all arithmetic
// done. See docs/guides/precision.md.
enum class Dtype {
  kFloat32,
  kFloat16,   // 11 significant bits, up to 65,504.
  kBfloat16,  // 8 significant bits, and nearly the range of float32.
};

// What names a table's rows. See docs/guides/keys.md.
enum class KeyType {
  kInteger,  // An int64 id.
  kString,   // Any bytes: see rowbank/keys.h.
};

// Identifies a sparse variable's pattern in its spec.
struct PatternSummary {
  int64_t nnz = 0;           // The entries of the pattern, whatever their values.
  uint64_t fingerprint = 0;  // A hash of their coordinates.
  bool operator==(const PatternSummary&) const = default;
};

struct TableSpec {
  // UTF-8 text of 1 to kMaxTableNameBytes bytes, without control characters.
  std::string name = {};
  // Floats in a row, from 1 to kMaxDim. For a sparse variable, its columns: any positive int.
  int dim = 0;
  // If set, ids lie in [0, rows). Otherwise every int64 is an id.
  std::optional<int64_t> rows = {};
  // This id reads as zeros, and writes to it are ignored.
  std::optional<int64_t> padding_id = {};
  Optimizer optimizer = Adagrad{};
  Initializer init = Normal{};
  // If unset, it is derived from the name, so that two tables do not start alike.
  std::optional<uint64_t> seed = {};
  // The type of the stored values. In 16 bits, updates are rounded stochastically. The optimizer's
  // state is always float32.
  Dtype dtype = Dtype::kFloat32;
  // Rowbank sets it, for a sparse variable only.
  std::optional<PatternSummary> pattern = {};
  // A table of string keys takes no `rows`.
  KeyType keys = KeyType::kInteger;
  // In such a table, this key reads as zeros and ignores writes. Rowbank sets padding_id to its id.
  std::optional<std::string> padding_key = {};

  // The policies, which can change on a live table. See docs/guides/policies.md.

  // A push stores a new row only once its id has been pushed so many times, from 1 to 1,000.
  int64_t admit_after = 1;
  // Pushes are counted for about this many ids that have no row yet. The least recently pushed ids
  // are forgotten first.
  int64_t admit_window = 4'194'304;
  // Unless zero, a row is deleted once it has not been written for more than this.
  int64_t expire_after_steps = 0;
  int64_t expire_after_seconds = 0;
  // Unless zero, the table remembers for so long which rows have changed.
  int64_t keep_changes_seconds = 0;
  // A frozen table refuses every write, and no row expires.
  bool frozen = false;
  // Rowbank sets it: the names of the settings that an Alteration has changed. Creating the table
  // again does not compare those, and leaves them as they are.
  std::vector<std::string> altered = {};

  bool operator==(const TableSpec&) const = default;
};

// A change to a live table. What is unset stays as it is.
struct Alteration {
  // These two belong to the table's optimizer.
  std::optional<double> lr = {};
  std::optional<double> weight_decay = {};
  // As in TableSpec.
  std::optional<int64_t> admit_after = {};
  std::optional<int64_t> admit_window = {};
  std::optional<int64_t> expire_after_steps = {};
  std::optional<int64_t> expire_after_seconds = {};
  std::optional<int64_t> keep_changes_seconds = {};
  std::optional<bool> frozen = {};
  // A bounded table may grow.
  std::optional<int64_t> rows = {};
  // Another rule, with fresh state and a step of zero.
  std::optional<Optimizer> optimizer = {};

  bool operator==(const Alteration&) const = default;
};

// InvalidArgument, naming the table and the field, unless a table can be made from `spec`.
absl::Status Validate(const TableSpec& spec);

// A call as it would be typed, such as "adagrad(lr=0.05, eps=1e-06)": the name, then the rate and
// whatever else differs from its default. An initializer shows all of its settings.
std::string ToString(const Optimizer& optimizer);
std::string ToString(const Initializer& init);

}  // namespace rowbank
