"""The Jacobian of c = a * f[0] + b * f[1] by f, for sparse a and b, in PyTorch."""

import torch
from torch import Tensor

import rowbank.torch as rb

# The indices are the rows, then the columns.
a = rb.SparseMatrix([[0, 1], [0, 1]], [1.0, 1.0], (2, 2))
b = rb.SparseMatrix([[0, 1], [1, 0]], [-1.0, -1.0], (2, 2))


def c(f: Tensor) -> rb.SparseMatrix:
    return a * f[0] + b * f[1]  # Still sparse: the entries of a, and then those of b.


def jacobians(f: Tensor) -> tuple[Tensor, Tensor]:
    """Of c's values, as (entries, 2), and of all of c, as (2, 2, 2)."""
    of_values = torch.func.jacrev(lambda f: c(f).values)(f)
    of_matrix = torch.func.jacrev(lambda f: c(f).to_dense())(f)
    return of_values, of_matrix


def main() -> None:
    of_values, of_matrix = jacobians(torch.tensor([1.0, 1.0]))
    print("of the values:", of_values.tolist())
    print("of the matrix:", of_matrix.tolist())


if __name__ == "__main__":
    main()
