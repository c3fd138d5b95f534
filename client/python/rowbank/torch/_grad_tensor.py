"""TableGradient, the `.grad` of a table's weight."""

from __future__ import annotations

import enum
from typing import Any

import torch
from torch import Tensor

from rowbank import _limits
from rowbank._errors import FailedPreconditionError
from rowbank.torch import _internals
from rowbank.torch._gradient import Gradient
from rowbank.torch._parts import shape_of
from rowbank.torch._proxy import Call, Copy, Hollow, Proxy, run_on_copies
from rowbank.torch._sum import Sum
from rowbank.torch._synchronous import average

_SCALINGS = {"mul", "multiply", "div", "divide", "true_divide", "truediv"}
_CLAMPS = {"clamp", "clamp_min", "clamp_max", "clip"}
# With scalar arguments, these work on each number alone. Most of them leave a zero as it is.
_ELEMENTWISE = {
    *_SCALINGS,
    *_CLAMPS,
    "abs",
    "clone",
    "nan_to_num",
    "neg",
    "pow",
    "sign",
    "sqrt",
    "square",
}
_NORMS = {"norm", "linalg_vector_norm", "linalg_norm"}
_OF_SLICES = {"_indices", "_nnz", "_values", "dense_dim", "is_coalesced", "sparse_dim"}
_OF_SPARSE = {"indices", "to_sparse", "values"}
_OF_DENSE = {"__getitem__", "__setitem__", "flatten", "numpy", "reshape", "tolist", "view"}


class Access(enum.Enum):
    """Who holds a weight that a rowbank.torch.Optimizer may have, and so reaches its gradient."""

    MODEL = enum.auto()
    OWNER = enum.auto()  # That optimizer.
    OTHER = enum.auto()  # Another optimizer, which has the weight among all of a model's.


class TableGradient(Hollow):
    """Acts as the gradient that nn.Embedding would have, and holds only the rows that it touches.

    Scaling, clamping and norms work on those rows. Other operations expand it to the whole matrix,
    or use a sparse tensor if the layer is sparse.
    """

    _sum: Sum
    _gradient: Gradient | None  # That which it is the present value of.
    _access: Access
    _form: tuple[torch.device, torch.dtype] | None  # None if it is sparse.

    @staticmethod
    def of(
        total: Sum,
        form: tuple[torch.device, torch.dtype] | None,
        gradient: Gradient | None = None,
        access: Access = Access.MODEL,
    ) -> TableGradient:
        made = _internals.without_storage(TableGradient, shape_of(total.table), total.table.name)
        made._sum, made._form, made._gradient, made._access = total, form, gradient, access
        return made

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return shape_of(self._sum.table)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cpu") if self._form is None else self._form[0]

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return torch.float32 if self._form is None else self._form[1]

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self._form is None

    @property
    def layout(self) -> torch.layout:  # type: ignore[override]
        return torch.sparse_coo if self._form is None else torch.strided

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        if not (isinstance(value, TableGradient) and value._sum is self._sum):
            self._sum.parts = sum_of(value, self._sum.placement, self._sum.keys).parts

    def __repr__(self) -> str:  # type: ignore[override]
        return f"TableGradient({self._sum.table.name!r}, {self._sum.for_reading().as_sparse()!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def _shortcut(self, call: Call) -> Any:
        if (result := super()._shortcut(call)) is not NotImplemented:
            return result
        if call.name == _internals.UNSCALE:
            return _unscale_each(*call.args)
        if call.name.startswith("_foreach_") and any(one is self for one in call.args[0]):
            return _for_each(call)
        verb = call.name.strip("_")
        if verb in ("rmul", "imul", "idiv", "itruediv"):
            verb = verb[1:]
        operands = [one for one in call.tensors() if one is not self]
        is_first = bool(call.args) and (call.args[0] is self or verb in ("mul", "multiply"))
        if not is_first or any(one.numel() != 1 for one in operands):
            return NotImplemented
        if verb == "detach" or (
            verb in ("to", "cpu", "float", "contiguous") and self._is_unchanged_by(call)
        ):
            return self
        if verb == "coalesce":
            return self._sum.for_reading().as_sparse()
        if verb == "zero":
            return self._zero()
        if verb in _NORMS or verb == "sum":
            return self._reduce(call, verb)
        if verb in _ELEMENTWISE and "out" not in call.kwargs:
            return self._map(call, verb)
        if (
            call.name == "_values"
            and self._is_present()
            and self._gradient
            and self._gradient.is_owned
        ):
            return _OwnedValues.of(self)
        return NotImplemented

    def _open(self, call: Call) -> tuple[Tensor, Copy | None]:
        table = self._sum.table
        has_dense = any(
            one.layout == torch.strided and one.numel() > 1
            for one in call.tensors()
            if one is not self
        )
        can_be_sparse = self.is_sparse and call.name not in _OF_DENSE
        if call.name in _OF_SLICES:
            return self._sum.as_slices(), None
        if call.name in _OF_SPARSE or (
            can_be_sparse
            and not (has_dense and _limits.fits(table, table.rows))
            and self._works_if_sparse(call)
        ):
            changes = call.is_in_place or call.name == "values"
            return (self._sum if changes else self._sum.for_reading()).as_sparse(), None
        _limits.check_fetch(table, table.rows, f"{call.name} on its gradient")
        return self._sum.as_dense(self.device, self.dtype), None

    def _works_if_sparse(self, call: Call) -> bool:
        """Tries an operation that has no other tensor on a small one, as PyTorch lacks many."""
        if any(one is not self for one in call.tensors()):
            return True
        try:
            call.replacing(self, torch.eye(2).to_sparse(1)).run()
        except (NotImplementedError, RuntimeError):
            return False
        except IndexError:
            pass
        return True

    def _unreachable(self, operation: object) -> Exception:
        return FailedPreconditionError(
            f"table {self._sum.table.name!r}: {operation} cannot reach a Rowbank table's gradient "
            "from where it was called. Pass it grad.coalesce(), which is a plain sparse tensor"
        )

    def _as_plain(self) -> Tensor:
        table = self._sum.table
        if self.is_sparse or not _limits.fits(table, table.rows):
            return self._sum.as_sparse()
        return self._sum.as_dense(self.device, self.dtype)

    def _is_present(self) -> bool:
        return self._gradient is not None and self._gradient.sum is self._sum

    def _is_unchanged_by(self, call: Call) -> bool:
        probe = self._typed_alike()
        return call.replacing(self, probe).run() is probe

    def _zero(self) -> Tensor:
        if self._gradient is None or not self._is_present():
            self._sum.parts = []
        elif self._access is Access.OTHER and self._gradient.is_owned:
            self._gradient.clear_for_other(set_to_none=False)
        else:
            self._gradient.clear(set_to_none=False)
        return self

    def _make_whole(self) -> None:
        """Clipping must see what the step applies: the sum over layers, the mean over ranks."""
        if self._gradient is not None and self._is_present():
            self._gradient.join_siblings()
            if not self._sum.averaged and (ranks := self._gradient.ranks()) is not None:
                average(ranks, [self._gradient])

    def _reduce(self, call: Call, verb: str) -> Any:
        names = ("p" if verb == "norm" else "ord", "dim", "keepdim") if verb != "sum" else ("dim",)
        given = dict(zip(names, call.args[1:], strict=False)) | call.kwargs
        order = given.get(names[0]) if verb != "sum" else None
        is_vector_norm = order in (None, "fro") or (
            verb != "linalg_norm" and not isinstance(order, str) and order >= 0
        )
        if (
            given.get("dim") is not None
            or given.get("keepdim")
            or given.get("out") is not None
            or not is_vector_norm
        ):
            return NotImplemented
        if verb == "linalg_vector_norm":
            self._make_whole()
        values = self._sum.for_reading().values()
        values = values if values.numel() else values.new_zeros(1)
        if verb == "sum":
            result = values.sum(dtype=given.get("dtype"))
        else:
            result = torch.linalg.vector_norm(
                values, 2 if order in (None, "fro") else order, dtype=given.get("dtype")
            )
        return result.to(self.device, given.get("dtype") or self.dtype)

    def _map(self, call: Call, verb: str) -> Any:
        if verb in _CLAMPS and call.is_in_place:
            self._make_whole()
        total = self._sum if call.is_in_place else self._sum.for_reading()
        values = total.values()
        call = call.mapped(lambda one: one if one is self else one.reshape(()).to(values.device))
        if verb not in _SCALINGS and call.replacing(self, values.new_zeros(1)).run().item() != 0:
            return NotImplemented
        result = call.replacing(self, values).run()
        if call.is_in_place:
            return self
        copy = total.copy()
        copy.values().copy_(result)
        return TableGradient.of(copy, self._form)

    def _unscale(self, inverse_scale: Tensor) -> Tensor | None:
        """Does a GradScaler's work, unless that is for the table's own optimizer to ask for."""
        if self._gradient is not None and self._gradient.is_owned:
            self._gradient.note_unscaling(by_owner=self._access is Access.OWNER)
            if self._access is not Access.OWNER:
                return None
        return _internals.unscale(self._sum.values(), inverse_scale)


class _OwnedValues(Proxy):
    """The `_values()` of a sparse gradient, by which a GradScaler reaches it."""

    _of: TableGradient

    @staticmethod
    def of(gradient: TableGradient) -> _OwnedValues:
        made = gradient._sum.as_slices()._values().as_subclass(_OwnedValues)
        made._of = gradient
        return made

    def _shortcut(self, call: Call) -> Any:
        return _unscale_each(*call.args) if call.name == _internals.UNSCALE else NotImplemented

    def _open(self, call: Call) -> tuple[Tensor, Copy | None]:
        with _internals.as_plain_tensors():
            return self.as_subclass(Tensor), None


def sum_of(value: Tensor, placement: Any, keys: Any) -> Sum:
    """Returns the sum for a tensor that is assigned as a gradient."""
    if isinstance(value, TableGradient) and value._sum.placement is placement:
        return value._sum
    if isinstance(value, TableGradient):
        return Sum.of(placement, value._sum.as_sparse().clone(), value._sum.keys)
    return Sum.of(placement, value.clone() if isinstance(value, Proxy) else value, keys)


def _unscale_each(gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for one in gradients:
        one = one._of if isinstance(one, _OwnedValues) else one
        found = (
            one._unscale(inverse_scale)
            if isinstance(one, TableGradient)
            else _internals.unscale(one, inverse_scale)
        )
        if found is not None:
            found_inf.copy_(torch.maximum(found_inf, found.to(found_inf.device)))


def _for_each(call: Call) -> Any:
    """Runs one of PyTorch's operations on lists as an operation on each tensor."""
    name = call.name.removeprefix("_foreach_")
    single = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, name, None)
    if single is None:
        return run_on_copies(call)
    results = [
        single(
            *(arg[i] if isinstance(arg, list | tuple) else arg for arg in call.args), **call.kwargs
        )
        for i in range(len(call.args[0]))
    ]
    return results
