"""rb.spmm and rb.SparseMatrix, beside the same computation on dense tensors."""

import numpy as np
import pytest
import torch
from torch.autograd.functional import jacobian
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import rowbank
import rowbank.torch as rb
from rowbank.torch import _kernels
from support import peak_growth
from torch_tests.helpers import assert_close, reference_for, rows_of, wavy

SHAPE = (6, 5)
# Unsorted and with repeats. The last row and the last column are empty.
INDICES = torch.tensor([[3, 0, 4, 3, 1, 0, 3, 2, 0], [1, 2, 0, 1, 3, 0, 2, 2, 2]])
NNZ = INDICES.shape[1]


def densified(values, indices=INDICES, shape=SHAPE):
    places = torch.eye(shape[0] * shape[1], dtype=values.dtype)[indices[0] * shape[1] + indices[1]]
    return (values @ places).unflatten(-1, shape)


def sparse(values, dense):
    return rb.spmm(INDICES, values, SHAPE, dense)


def reference(values, dense):
    return densified(values) @ dense


def assert_same(ours, theirs, *inputs):
    """Compares two functions' results and gradients."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    found, expected = ours(*inputs), theirs(*inputs)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(wavy(result), inputs) for result in (found, expected)))


@pytest.fixture(params=[torch.float32, torch.float64])
def randn(request, monkeypatch):
    """Float32 takes the C++ kernels. Float64 takes PyTorch's, here a few entries at a time."""
    monkeypatch.setattr(_kernels, "_CHUNK", 8)
    return lambda *shape: torch.randn(shape, dtype=request.param)


@pytest.mark.parametrize("batch", [(), (2,), (4, 1)])
@pytest.mark.parametrize("dense", [(5,), (5, 3), (2, 5, 3), (5, 0)])
def test_it_follows_matmul(randn, batch, dense):
    assert_same(sparse, reference, randn(*batch, NNZ), randn(*dense))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("dense", [(6,), (3, 6), (2, 3, 6)])
def test_the_dense_side_may_come_first(randn, batch, dense):
    assert_same(
        lambda values, x: x @ rb.SparseMatrix(INDICES, values, SHAPE),
        lambda values, x: x @ densified(values),
        randn(*batch, NNZ),
        randn(*dense),
    )


def test_no_entries_give_zeros(randn):
    assert_same(
        lambda values, x: rb.spmm([[], []], values, SHAPE, x),
        lambda values, x: densified(values, INDICES[:, :0]) @ x,
        randn(0),
        randn(5, 2),
    )


def test_it_passes_gradcheck_in_every_mode():
    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in (NNZ, (5, 2))]
    modes = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(sparse, inputs, check_batched_grad=True, **modes)
    assert torch.autograd.gradgradcheck(
        sparse, inputs, check_batched_grad=True, check_fwd_over_rev=True
    )


BOTH = (0, 1)
TRANSFORMS = {
    "jacrev": lambda f: jacrev(f, BOTH),
    "jacfwd": lambda f: jacfwd(f, BOTH),
    "hessian": lambda f: hessian(f, BOTH),
    "jacrev_of_jacrev": lambda f: jacrev(jacrev(f, BOTH), BOTH),
    "jacrev_of_jacfwd": lambda f: jacrev(jacfwd(f, BOTH), BOTH),
    "jacfwd_of_jacfwd": lambda f: jacfwd(jacfwd(f, BOTH), BOTH),
    "jacobian": lambda f: lambda *x: jacobian(f, x),
    "vectorized": lambda f: lambda *x: jacobian(f, x, vectorize=True),
    "forward_mode": lambda f: lambda *x: jacobian(f, x, vectorize=True, strategy="forward-mode"),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_derivatives_are_the_dense_ones(randn, transform):
    inputs = randn(NNZ), randn(5, 2)
    found = transform(lambda *x: sparse(*x).sin())(*inputs)
    assert_close(found, transform(lambda *x: reference(*x).sin())(*inputs))


@pytest.mark.parametrize("axes", [(1, None), (None, 2), (1, 2)])
def test_vmap_gives_each_examples_result_and_gradients(randn, axes):
    values, dense = randn(NNZ, 4), randn(5, 2, 4)
    inputs = values if axes[0] else values[:, 0], dense if axes[1] else dense[..., 0]
    for over in (lambda f: f), (lambda f: grad(lambda *x: f(*x).sin().sum(), BOTH)):
        assert_close(vmap(over(sparse), axes)(*inputs), vmap(over(reference), axes)(*inputs))


@pytest.mark.parametrize("factor", [(), (5,), (6, 1), (1, 1), (6, 5), (2, 1, 1)])
def test_scaling_and_adding_follow_the_dense_matrices(randn, factor):
    other = torch.tensor([[4, 1, 4], [5, 3, 0]])

    def formula(a, b, f):
        return sum([f * a, -b.T / (2 + f * f), a * 0.5]) - a

    def ours(a, b, f):
        total = formula(rb.SparseMatrix(INDICES, a, SHAPE), rb.SparseMatrix(other, b, (5, 6)), f)
        assert total.values.shape[-1] <= 3 * NNZ + 3
        return total.to_dense() + total.coalesce() @ torch.eye(5, dtype=a.dtype)

    def theirs(a, b, f):
        return 2 * formula(densified(a), densified(b, other, (5, 6)), f)

    assert_same(ours, theirs, randn(NNZ), randn(3), randn(*factor))


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_it_converts_from_and_to_pytorchs_sparse_tensors():
    values = torch.randn(NNZ)
    theirs = torch.sparse_coo_tensor(INDICES, values, SHAPE).coalesce()
    ours = rb.SparseMatrix(INDICES, values, SHAPE)
    assert_close(ours.coalesce().indices, theirs.indices())
    assert_close(ours.T.to_torch().to_dense(), theirs.to_dense().T)
    assert_close(rb.SparseMatrix.from_torch(theirs.to_sparse_csr()).to_dense(), theirs.to_dense())
    assert_same(
        lambda v, x: rb.SparseMatrix.from_torch(ours.with_values(v).to_torch()) @ x,
        reference,
        values,
        torch.randn(5),
    )


def test_operands_without_a_type_take_the_tensors():
    one = torch.ones(1, requires_grad=True)
    assert rb.spmm(np.zeros((2, 1), np.int32), np.ones(1), (1, 1), one).dtype == torch.float32
    assert rb.spmm([[0], [0]], [0.1], (1, 1), one.double()).item() == 0.1
    assert rb.spmm([[0], [0]], torch.tensor([3]), (1, 1), [2]).tolist() == [6]
    rb.spmm([[0, 0], [0, 0]], [one[0], 2], (1, 1), [5.0]).backward()
    assert one.grad == 5


def test_halves_are_summed_as_float32():
    ones = torch.ones(1024, dtype=torch.bfloat16)
    result = rb.spmm(torch.zeros(2, 1024, dtype=torch.int64), ones, (1, 1), ones[:1])
    assert (result.dtype, result.item()) == (torch.bfloat16, 1024)


def test_it_runs_under_compile_and_autocast():
    compiled = torch.compile(lambda *x: sparse(*x).sin(), backend="aot_eager")
    inputs = torch.randn(NNZ), torch.randn(5, 2)
    assert_same(compiled, lambda *x: reference(*x).sin(), *inputs)
    assert_same(torch.autocast("cpu")(sparse), reference, *inputs)


def test_a_table_is_read_and_trained_only_where_the_columns_lead(random_table, calls):
    table = random_table(rows=5, padding_id=3)
    ours, theirs = rb.Embedding(table), reference_for(table, sparse=False)
    optimizers = rb.Optimizer(ours), torch.optim.SGD(theirs.parameters(), 1)
    ids = torch.arange(5)
    assert_same(lambda v: sparse(v, ours), lambda v: reference(v, theirs(ids)), torch.randn(NNZ))
    calls.clear()
    values = torch.randn(NNZ)
    wavy(sparse(values, ours) + ours(ids[:1])).backward()
    wavy(reference(values, theirs(ids)) + theirs(ids[:1])).backward()
    for optimizer in optimizers:
        optimizer.step()
    assert [kind for kind, _ in calls] == ["lookup", "lookup", "push"]
    assert calls[0][1][0][1].tolist() == [0, 1, 2, 3]
    assert_close(rows_of(ours), rows_of(theirs))


def test_transforms_take_a_table_as_a_constant(random_table):
    layer = rb.Embedding(random_table(rows=5))
    values, rows = torch.randn(NNZ), rows_of(layer)
    for transform in jacrev, jacfwd:
        found = transform(lambda v: rb.spmm(INDICES.tolist(), v, SHAPE, layer).sin())(values)
        assert_close(found, transform(lambda v: reference(v, rows).sin())(values))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_memory_follows_the_entries_and_not_the_shape_or_a_row_for_each(dtype):
    size, entries, width = 20_000, 400_000, 128
    indices = torch.randint(size, (2, entries))
    values = torch.ones(entries, dtype=dtype, requires_grad=True)
    dense = torch.ones(size, width, dtype=dtype, requires_grad=True)
    with peak_growth() as growth:
        rb.spmm(indices, values, (size, size), dense).sum().backward()
    assert growth() < 0.7 * entries * width * dtype.itemsize
    assert (values.grad == width).all()
    assert (dense.grad[:, 0] == indices[1].bincount(minlength=size)).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indices": torch.zeros(2, 2)}, TypeError, "indices must be integers, not torch.float32"),
        ({"indices": [[0.5, 1], [0, 1]]}, TypeError, "indices must be integers"),
        ({"indices": [[0, 1], [0, 3]]}, IndexError, r"entry 1 is in column 3, .* \(2, 3\)"),
        ({"indices": [[0, -1], [0, 1]]}, IndexError, "entry 1 is in row -1"),
        ({"indices": [[0, 1], [0]]}, ValueError, r"columns of shape \(1,\)"),
        ({"indices": [[0, 0], [0, 1], [1, 1]]}, ValueError, "transpose them"),
        ({"values": torch.ones(3)}, ValueError, r"shape \(3,\), but the indices name 2 entries"),
        ({"values": torch.ones(2, dtype=torch.cfloat)}, TypeError, "values must be real"),
        ({"values": "ab"}, TypeError, "values must be a rectangular array"),
        ({"shape": (2, -3)}, ValueError, r"shape must be \(rows, columns\)"),
        ({"dense": torch.ones(2, 4)}, ValueError, r"\(2, 3\) by a dense one of shape \(2, 4\)"),
        ({"dense": torch.ones(3, 3).to_sparse()}, TypeError, "must be dense"),
        ({"values": torch.ones(2, 2), "dense": torch.ones(3, 3, 1)}, ValueError, "broadcast"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"indices": [[0, 1], [0, 2]], "values": [1, 2], "shape": (2, 3), "dense": torch.ones(3)}
    with pytest.raises(error, match=message) as raised:
        rb.spmm(**{**good, **change})
    assert isinstance(raised.value, rowbank.Error)


def test_what_has_no_sparse_result_is_refused(make_table):
    matrix = rb.SparseMatrix(INDICES, torch.ones(NNZ), SHAPE)
    for call, message in [
        (lambda: matrix + 1, "the sum would be dense"),
        (lambda: torch.ones(SHAPE) + matrix, "the sum would be dense"),
        (lambda: matrix + matrix.T, r"shapes \(6, 5\) and \(5, 6\)"),
        (lambda: matrix * torch.ones(6), "does not broadcast"),
        (lambda: matrix @ matrix.T, "must be dense"),
        (lambda: torch.ones(5) @ matrix, r"dense one of shape \(5,\) by a sparse"),
        (lambda: matrix @ make_table(rows=5), "an Embedding"),
        (lambda: matrix @ rb.Embedding(make_table(rows=4)), "which has 4 rows"),
    ]:
        with pytest.raises(rowbank.InvalidArgumentError, match=message):
            call()
