"""The Jacobian of c = a * f[0] + b * f[1] by f, for sparse a and b, in TensorFlow."""

import tensorflow as tf

import rowbank.keras as rb

a = tf.SparseTensor([[0, 0], [1, 1]], [1.0, 1.0], (2, 2))
b = tf.SparseTensor([[0, 1], [1, 0]], [-1.0, -1.0], (2, 2))


def c(f: tf.Tensor) -> rb.SparseMatrix:
    # Convert before scaling: TensorFlow cannot differentiate a tf.SparseTensor times a scalar.
    first, second = rb.SparseMatrix.from_tensorflow(a), rb.SparseMatrix.from_tensorflow(b)
    total: rb.SparseMatrix = first * f[0] + second * f[1]  # The entries of a, and then those of b.
    return total


def jacobians(f: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of c's values, as (entries, 2), and of all of c, as (2, 2, 2)."""
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(f)
        total = c(f)
        matrix = total.to_dense()
    return tape.jacobian(total.values, f), tape.jacobian(matrix, f)


def main() -> None:
    of_values, of_matrix = jacobians(tf.constant([1.0, 1.0]))
    print("of the values:", of_values.numpy().tolist())
    print("of the matrix:", of_matrix.numpy().tolist())


if __name__ == "__main__":
    main()
