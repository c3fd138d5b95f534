"""TableWeight, the parameter that stands for a table."""

from __future__ import annotations

import copy
import functools
import multiprocessing.reduction
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from rowbank import _limits
from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from rowbank._placement import Placement
from rowbank.torch import _autograd, _internals, _pickles
from rowbank.torch._grad_tensor import Access, TableGradient, sum_of
from rowbank.torch._gradient import Gradient
from rowbank.torch._operations import OPERATIONS
from rowbank.torch._parts import shape_of
from rowbank.torch._proxy import Call, Copy, Hollow
from rowbank.torch._rows import RowsCopy, write_all
from rowbank.torch._tensors import eager
from rowbank.torch._tracing import refuse_tracing, traced_error

_CONVERSIONS = {
    "bfloat16",
    "contiguous",
    "cpu",
    "cuda",
    "double",
    "float",
    "half",
    "to",
    "type",
    "type_as",
}


class TableWeight(Hollow):
    """A layer's `weight`: a parameter of shape (rows, dim), whose numbers are on the servers.

    Lookups and indexing fetch the rows that they name. Most other operations fetch all rows, and
    are refused for an open table and above `rowbank.max_tensor_bytes()`. Changes in place are
    written back, also through `data` and through views.
    """

    # What has to be done once there is a weight. The package fills it in.
    _on_creation: ClassVar[list[Callable[[], None]]] = []

    _placement: Placement
    _form: tuple[torch.device, torch.dtype]
    _sparse: bool  # Whether its gradient says that it is.
    _access = Access.MODEL
    _original: TableWeight | None = None  # The model's weight, if this is an optimizer's.
    _hooks: _autograd.Hooks

    def __new__(cls, table: Table | None = None) -> Any:
        if table is None:
            return _pickles.OldWeight(cls)
        if not isinstance(table, Table):
            raise InvalidTypeError(
                f"expected a rowbank.Table, as from bank.create_table(), not {type(table).__name__}"
            )
        device = torch.get_default_device()
        return cls._parameter(
            Placement(table),
            (torch.device("cpu") if device.type == "meta" else device, torch.float32),
        )

    def __init__(self, table: Table) -> None:
        pass

    @classmethod
    def _parameter(
        cls,
        placement: Placement,
        form: tuple[torch.device, torch.dtype],
        sparse: bool = True,
        requires_grad: bool = True,
        in_place_of: Tensor | None = None,
    ) -> TableWeight:
        """Makes a weight. `in_place_of` is a plain parameter, which becomes that weight."""
        for function in cls._on_creation:
            function()
        weight = cls._detached(placement, form, sparse)
        _internals.mark_as_parameter(weight)
        if in_place_of is not None:
            vars(weight).update(vars(in_place_of) | vars(weight))
            with _internals.as_plain_tensors():
                torch.utils.swap_tensors(in_place_of, weight)  # type: ignore[no-untyped-call]
            assert isinstance(in_place_of, cls)
            weight = in_place_of
        return weight.requires_grad_(requires_grad)

    @classmethod
    def _detached(
        cls, placement: Placement, form: tuple[torch.device, torch.dtype], sparse: bool
    ) -> TableWeight:
        weight = _internals.without_storage(cls, shape_of(placement.table), placement.name)
        weight._placement, weight._form, weight._sparse = placement, form, sparse
        return weight

    def _for_optimizer(self, access: Access) -> TableWeight:
        """Returns a weight with the same rows and gradient, by which an optimizer is recognized."""
        original = self._of_model
        weight = self._detached(self._placement, self._form, self._sparse)
        weight._original, weight._access = original, access
        vars(weight)["_gradient"] = original._gradient
        return weight

    @property
    def _of_model(self) -> TableWeight:
        return self if self._original is None else self._original

    @functools.cached_property
    def _gradient(self) -> Gradient:
        return Gradient(self._placement)

    @property
    def _gradient_form(self) -> tuple[torch.device, torch.dtype] | None:
        return None if self._sparse else self._of_model._form

    @property
    def table(self) -> Table:
        """The table that holds the rows now. After a load or a copy it may be a temporary one."""
        return self._placement.table

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        """(rows, dim). An open table has the most rows that PyTorch can count."""
        return shape_of(self.table)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        """Where its numbers are put when they are fetched. `model.to(device)` sets it."""
        return self._of_model._form[0]

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        """The type of the layer's results, which `model.to(dtype)` sets. Rows stay float32."""
        return self._of_model._form[1]

    @property
    def requires_grad(self) -> bool:
        """False also while the table is frozen."""
        # PyTorch asks while the hooks are being registered, which a frozen table needs as well.
        return self._wants_grad and not (self.table.frozen and "_hooks" in vars(self._of_model))

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        weight = self._of_model
        with _internals.as_plain_tensors():
            Tensor.requires_grad_(weight, value)
        if value and "_hooks" not in vars(weight):
            weight._hooks = _autograd.Hooks(weight)

    @property
    def _wants_grad(self) -> bool:
        with _internals.as_plain_tensors():
            return bool(Tensor.requires_grad.__get__(self._of_model))  # type: ignore[attr-defined]

    def requires_grad_(
        self, mode: bool = True, *, requires_grad: bool | None = None
    ) -> TableWeight:
        self.requires_grad = mode if requires_grad is None else requires_grad
        return self

    @property
    @eager
    def grad(self) -> Tensor | None:
        gradient = self._gradient
        if gradient.hidden_by is not None or (total := gradient.sum) is None:
            return None
        return TableGradient.of(total, self._gradient_form, gradient, self._access)

    @grad.setter
    @eager
    def grad(self, value: Tensor | None) -> None:
        gradient = self._gradient
        if value is not None:
            gradient.replace(sum_of(value, self._placement, gradient.keys()))
        elif self._access is Access.OTHER and gradient.is_owned:
            gradient.clear_for_other(set_to_none=True)
        else:
            gradient.clear(set_to_none=True)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        table, form = self.table, (value.device, value.dtype)
        if not (getattr(value, "_placement", None) is self._placement or value.is_meta):
            resizes = value.shape != self.shape
            if value.ndim != 2 or (resizes and (table.rows is None or table._info.nnz is not None)):
                raise InvalidArgumentError(
                    f"table {table.name!r} cannot take data of shape {tuple(value.shape)}"
                )
            self._take_data(value, resizes)
            if type(value) in (Tensor, nn.Parameter):
                self._gradient.data_source = weakref.ref(value.untyped_storage()), value.data_ptr()
        self._of_model._form = form

    def _take_data(self, value: Tensor, resizes: bool) -> None:
        table, placement = self.table, self._placement
        is_comparable = not resizes and _limits.fits(table, table.rows)
        if is_comparable and torch.equal(self.detach().to(value.device, value.dtype), value):
            return  # As in Module.to(), which must not cost the rows their precision.
        # In PyTorch, what was taken from the parameter earlier keeps the old values.
        for key in list(placement.aliases):
            alias = placement.aliases.pop(key, None)
            if alias is not None and alias is not self and alias is not placement.kept_copy:
                alias._release()
        if isinstance(value, TableWeight) and not resizes:
            self.detach().copy_(value.detach())
        else:
            write_all(placement, value, resizes=resizes)

    def _release(self) -> None:
        """Gives a detached weight the present rows for its own."""
        if not _limits.fits(self.table, self.table.rows):
            self._placement = self._placement.independent_copy()
            return
        rows = self.clone()
        with _internals.as_plain_tensors():
            torch.utils.swap_tensors(self, rows)  # type: ignore[no-untyped-call]

    def set_(self, source: Tensor) -> TableWeight:  # type: ignore[override]
        self.data = source
        return self

    def detach(self) -> Tensor:
        """Returns the same rows without a gradient, and fetches nothing."""
        alias = self._detached(self._placement, (self.device, self.dtype), self._sparse)
        self._placement.aliases[id(alias)] = alias
        return alias

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._hooked().register(hook, after=False)

    def register_post_accumulate_grad_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._hooked().register(hook, after=True)

    def _hooked(self) -> _autograd.Hooks:
        if not self._wants_grad:
            raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
        return self._of_model._hooks

    def share_memory_(self) -> TableWeight:
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"TableWeight({self.table!r}, requires_grad={self.requires_grad})"

    def __format__(self, specification: str) -> str:
        return format(repr(self), specification)

    def _shortcut(self, call: Call) -> Any:
        name = call.name
        if torch.compiler.is_exporting():
            raise traced_error(self.table.name)
        if call.function is torch.autograd.grad:
            return _autograd.grad(call, _is_weight)
        if call.function is torch.autograd.backward:
            return _autograd.backward(call, _is_weight)
        if (result := super()._shortcut(call)) is not NotImplemented:
            return result
        if (operation := OPERATIONS.get(name)) is not None:
            return operation(self, call)
        if not call.args or call.args[0] is not self:
            return NotImplemented
        if name == "detach":
            return self.detach()
        if name in _CONVERSIONS:
            return self._converted(call)
        if name in ("data_ptr", "untyped_storage", "storage"):
            return call.replacing(self, self._in_memory()).run()
        return NotImplemented

    def _open(self, call: Call) -> tuple[Tensor, Copy | None]:
        copy = RowsCopy.of(self._of_model, None, f"{call.name.strip('_')} on its weight")
        copy.refresh(to_change=call.is_in_place)
        return copy.tensor, copy

    def _unreachable(self, operation: object) -> Exception:
        try:
            refuse_tracing(self.table)
        except FailedPreconditionError as error:
            return error
        return FailedPreconditionError(
            f"table {self.table.name!r} is on Rowbank's servers, where {operation} cannot reach it "
            "from compiled or native code. Pass weight.clone(), or use "
            "rowbank.torch.to_local(model)"
        )

    def _converted(self, call: Call) -> Any:
        probe, table = self._typed_alike(), self.table
        result = call.replacing(self, probe).run()
        if result is probe:
            return self
        if (
            _limits.fits(table, table.rows)
            or torch.is_grad_enabled()
            or not isinstance(self, nn.Parameter)
        ):
            return NotImplemented
        # Module.to() is about to assign this to `data`.
        return self._detached(self._placement, (result.device, result.dtype), self._sparse)

    def _in_memory(self) -> Tensor:
        """Returns a copy that stays at one address, by which libraries recognize tied weights."""
        placement = self._placement
        if placement.kept_copy is None or placement.kept_copy.tensor.shape != self.shape:
            placement.kept_copy = RowsCopy.of(self.detach(), None, "the address of its weight")
        placement.kept_copy.refresh(to_change=False)
        tensor: Tensor = placement.kept_copy.tensor
        return tensor

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        table = self.table
        if self._original is not None:
            return copy.deepcopy(self._original, memo)._for_optimizer(self._access)
        is_parameter = isinstance(self, nn.Parameter)
        if not is_parameter and _limits.fits(table, table.rows):
            return self.detach().clone()
        placement = memo[table].sibling() if table in memo else self._placement.independent_copy()
        memo[table] = placement
        if not is_parameter:
            return self._detached(placement, self._form, self._sparse)
        return self._parameter(placement, self._form, self._sparse, self._wants_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._original is not None:
            return TableWeight._for_optimizer, (self._original, self._access)
        if not isinstance(self, nn.Parameter):
            return self.detach().clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        return TableWeight._unpickled, (
            _pickles.SavedRows.of(self._placement),
            self._form,
            self._sparse,
            self._wants_grad,
        )

    @classmethod
    def _unpickled(cls, rows: Callable[[], Placement], *settings: Any) -> TableWeight:
        return cls._parameter(rows(), *settings)

    def _for_worker(self) -> tuple[Any, ...]:
        """Pickles it for multiprocessing, whose workers share the rows."""
        if self._original is not None or not isinstance(self, nn.Parameter):
            return self.__reduce_ex__(4)  # type: ignore[no-any-return]
        return TableWeight._unpickled, (
            _pickles.shared_rows(self._placement),
            self._form,
            self._sparse,
            self._wants_grad,
        )


multiprocessing.reduction.ForkingPickler.register(TableWeight, TableWeight._for_worker)


def _is_weight(value: object) -> bool:
    return isinstance(value, TableWeight)


def split(model: Any) -> tuple[list[TableWeight], list[Tensor]]:
    """The tables' weights and the dense parameters, each once, of modules or of parameters."""
    weights: dict[int, TableWeight] = {}
    dense: dict[Tensor, None] = {}
    is_many = isinstance(model, Iterable) and not isinstance(model, nn.Module | Tensor)
    for item in model if is_many else [model]:
        if not isinstance(item, nn.Module | Tensor):
            raise InvalidTypeError(
                f"expected a model, or its layers or parameters, not {type(item).__name__}"
            )
        for tensor in item.parameters() if isinstance(item, nn.Module) else [item]:
            if isinstance(tensor, TableWeight):
                weights[id(tensor._of_model)] = tensor._of_model
            else:
                dense[tensor] = None
    return list(weights.values()), list(dense)


def weights_of(module: nn.Module) -> dict[str, TableWeight]:
    """Returns the tables' weights that are the module's own, and not its submodules'."""
    own = nn.Module.named_parameters(module, recurse=False, remove_duplicate=False)
    return {name: one for name, one in own if isinstance(one, TableWeight)}
