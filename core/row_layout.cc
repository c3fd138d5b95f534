#include "core/row_layout.h"

#include <variant>

namespace rowbank {
namespace {

int StateOf(const Sgd& sgd, int dim) { return sgd.momentum == 0 ? 0 : dim; }
int StateOf(const Adagrad& /*optimizer*/, int dim) { return dim; }
int StateOf(const RowwiseAdagrad& /*optimizer*/, int /*dim*/) { return 1; }
int StateOf(const Adam& /*optimizer*/, int dim) { return 2 * dim; }
int StateOf(const RowwiseAdam& /*optimizer*/, int dim) { return dim + 1; }
int StateOf(const Ftrl& /*optimizer*/, int dim) { return 2 * dim; }

}  // namespace

int StateFloats(const Optimizer& optimizer, int dim) {
  return std::visit([dim](const auto& kind) { return StateOf(kind, dim); }, optimizer);
}

}  // namespace rowbank
