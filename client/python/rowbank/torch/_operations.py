"""The operations on a table's weight that need less than all of its rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rowbank import _limits
from rowbank._arrays import Ids
from rowbank._contents import CopiedRows, InitialRows
from rowbank._errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from rowbank._spec import Constant, Initializer, Normal, Uniform, Zeros
from rowbank.torch._grad_tensor import TableGradient
from rowbank.torch._lookup import look_up
from rowbank.torch._proxy import Call, View, run_on_copies
from rowbank.torch._requests import bags_request, rows_request
from rowbank.torch._rows import RowsCopy, write_all, write_rows

# Each takes a TableWeight and a call that has it among its arguments, and may decline.
Operation = Callable[[Any, Call], Any]


def refuse_options(name: str, max_norm: float | None, scale_grad_by_freq: bool) -> None:
    if max_norm is not None or scale_grad_by_freq:
        option = "scale_grad_by_freq" if max_norm is None else "max_norm"
        raise InvalidArgumentError(
            f"{name} has {option}, which a Rowbank table cannot do as PyTorch does. Turn it off, "
            "or leave that layer out of convert() with filter="
        )


def _embedding(weight: Any, call: Call) -> Any:
    if call.function not in (nn.functional.embedding, nn.functional.embedding_bag):
        return NotImplemented
    bound = inspect.signature(call.function).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if given["weight"] is not weight:
        return NotImplemented
    refuse_options(
        f"the lookup in table {weight.table.name!r}", given["max_norm"], given["scale_grad_by_freq"]
    )
    if call.name == "embedding":
        return look_up([rows_request(weight, given["input"], given["padding_idx"])])[0]
    arguments = given["input"], given["offsets"], given["per_sample_weights"]
    options = {"mode": given["mode"], "include_last_offset": given["include_last_offset"]}
    return look_up([bags_request(weight, *arguments, **options, padding=given["padding_idx"])])[0]


def _index(weight: Any, call: Call) -> Any:
    """Runs `weight[index]`, or an assignment to it, on a copy of the rows that the index names."""
    target, index, *value = call.args
    first, *rest = index if isinstance(index, tuple) and index else (index,)
    if target is not weight or (chosen := _rows_named(weight, first)) is None:
        return NotImplemented
    ids, places = chosen
    copy = RowsCopy.of(weight, ids, "this index")
    return run_on_copies(call._replace(args=(View.of(copy.tensor, copy), (places, *rest), *value)))


def _index_along(weight: Any, call: Call) -> Any:
    """Does the same for index_select() and its relatives."""
    if len(call.args) < 3 or call.args[0] is not weight or call.args[1] not in (0, -2):
        return NotImplemented
    chosen = _rows_named(weight, call.args[2])
    assert chosen is not None
    copy = RowsCopy.of(weight, chosen[0], call.name)
    result = run_on_copies(
        call._replace(args=(View.of(copy.tensor, copy), 0, chosen[1], *call.args[3:]))
    )
    return weight if call.is_in_place else result


def _rows_named(weight: Any, index: Any) -> tuple[Ids, Any] | None:
    """Returns the distinct ids that an index names, and the same index among just those."""
    table = weight.table
    if isinstance(index, slice):
        named = range(table.rows or 0)[index]
        _limits.check_fetch(table, None if table.rows is None else len(named), "this slice")
        return np.arange(named.start, named.stop, named.step, dtype=np.int64), slice(None)
    if isinstance(index, bool) or not isinstance(
        index, int | np.integer | list | np.ndarray | Tensor
    ):
        return None
    ids = index.numpy(force=True) if isinstance(index, Tensor) else np.asarray(index)
    if ids.dtype == bool and ids.shape == (table.rows,):
        ids = np.flatnonzero(ids)
    if ids.dtype.kind != "i":
        return None
    if table.rows is not None:
        if len(outside := ids[(ids < -table.rows) | (ids >= table.rows)]):
            raise OutOfRangeError(
                f"table {table.name!r}: id {outside[0]} is out of range [0, {table.rows})"
            )
        ids = ids.astype(np.int64) % table.rows
    distinct, places = np.unique(ids.astype(np.int64), return_inverse=True)
    return distinct, 0 if ids.ndim == 0 else torch.from_numpy(places.reshape(ids.shape)).to(
        weight.device
    )


def _overwrite(weight: Any, call: Call) -> Any:
    """Runs an operation that sets every number, and so needs none of the old ones."""
    is_init = getattr(call.function, "__module__", None) == "torch.nn.init"
    target: Any = call.kwargs["tensor"] if is_init and not call.args else call.args[0]
    if target is not weight:
        return NotImplemented
    source: Any = call.args[1] if call.name == "copy_" and len(call.args) > 1 else None
    if getattr(source, "_placement", None) is weight._placement:
        return weight
    if not is_init:
        _check_not_recorded(weight)
    table = weight.table
    if _limits.fits(table, table.rows):
        values = torch.empty(weight.shape, dtype=weight.dtype, device=weight.device)
        with torch.no_grad():
            call.replacing(weight, values).run()
        write_all(weight._placement, values)
    elif (
        type(source) is type(weight)
        and source.shape == weight.shape
        and source.table.bank is table.bank
    ):
        weight._placement.initialize(CopiedRows(source.table, takes_rule=False))
    elif isinstance(source, Tensor) and table.rows is not None:
        write_all(weight._placement, source.expand(weight.shape))
    else:
        seed = torch.randint(2**62, (), device="cpu", generator=call.kwargs.get("generator"))
        weight._placement.initialize(InitialRows(_initializer_of(weight, call), int(seed)))
    return weight


def _initializer_of(weight: Any, call: Call) -> Initializer:
    numbers = [
        *call.args[1:],
        *(v for k, v in call.kwargs.items() if k not in ("tensor", "generator")),
    ]
    by_name = call.kwargs
    if call.name == "zero_":
        return Zeros()
    if call.name in ("fill_", "constant_"):
        return Constant(numbers[0])
    if call.name == "normal_":
        given = dict(zip(("mean", "std"), call.args[1:], strict=False)) | by_name
        return Normal(given.get("mean", 0), given.get("std", 1))
    if call.name == "uniform_":
        given = dict(zip(("a", "b"), call.args[1:], strict=False)) | by_name
        return Uniform(given.get("a", given.get("from", 0)), given.get("b", given.get("to", 1)))
    raise FailedPreconditionError(
        f"table {weight.table.name!r} is open or larger than rowbank.max_tensor_bytes(), so "
        f"{call.name} cannot set its rows. Use normal_, uniform_, constant_ or zeros_, which the "
        "servers do"
    )


def _add(weight: Any, call: Call) -> Any:
    """Adds a table's gradient, as an adversarial step or a hand-written optimizer does."""
    target, other = call.args[0], call.args[-1]
    table = weight.table
    if target is not weight or not isinstance(other, TableGradient) or other.shape != weight.shape:
        return NotImplemented
    sparse = other.coalesce()
    if sparse.sparse_dim() != 1 or table.keys == "string":
        return NotImplemented
    _check_not_recorded(weight)
    factor = call.kwargs.get("alpha", 1) * (-1 if "sub" in call.name else 1)
    write_rows(
        weight._placement,
        sparse._indices()[0].numpy(),
        (sparse._values() * factor).numpy(),
        add=True,
    )
    return weight


def _check_not_recorded(weight: Any) -> None:
    if weight.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            f"table {weight.table.name!r}: a leaf Variable that requires grad is being used in an "
            "in-place operation. Change its weight under torch.no_grad()"
        )


def _like(weight: Any, call: Call) -> Any:
    """Makes zeros_like() and its relatives, which for a large table take no memory."""
    table = weight.table
    options = {"dtype": weight.dtype, "device": weight.device}
    one = torch.empty((), **options)
    if call.name in ("rand_like", "randn_like") or _limits.fits(table, table.rows):
        _limits.check_fetch(table, table.rows, call.name)
        if call.name == "empty_like":  # Module.to_empty() assigns it, and a table takes no NaN.
            call = call._replace(function=torch.zeros_like)
        formatted = call._replace(kwargs=call.kwargs | {"memory_format": torch.contiguous_format})
        return formatted.replacing(weight, one.expand(weight.shape)).run()
    # torch.optim.Adagrad makes its state so, before any step. PyTorch refuses to write to it.
    return call.replacing(weight, one).run().expand(weight.shape)


OPERATIONS: dict[str, Operation] = {
    name: operation
    for names, operation in {
        "embedding embedding_bag": _embedding,
        "__getitem__ __setitem__": _index,
        "index_select index_add_ index_copy_ index_fill_": _index_along,
        "constant_ copy_ fill_ kaiming_uniform_ normal_ uniform_ zero_": _overwrite,
        "add_ sub_ __iadd__ __isub__": _add,
        "empty_like full_like ones_like rand_like randn_like zeros_like": _like,
    }.items()
    for name in names.split()
}
