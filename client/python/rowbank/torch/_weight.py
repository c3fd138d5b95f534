"""TableWeight, the module that represents a table in a model."""

from __future__ import annotations

import copy
import json
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rowbank._bank import Table
from rowbank._errors import InvalidTypeError
from rowbank.torch import _marker
from rowbank.torch._gradient import Gradient
from rowbank.torch._marker import Marker
from rowbank.torch._parts import shape_of
from rowbank.torch._warnings import LiveRowsWarning, warn

_REFERENCE = "table"
_REFERENCE_VERSION = 1

# By the id of a marker, which its weight keeps alive.
_by_marker: weakref.WeakValueDictionary[int, TableWeight] = weakref.WeakValueDictionary()
# How many of an optimizer's parameter groups are known to hold no marker's double.
_groups_checked: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class TableWeight(nn.Module):
    """A layer's `weight`. It has `grad`, `requires_grad` and `shape`, but is not a tensor.

    The rows are on the servers: read them with the layer's `full()`, and set them with
    `table.assign`. In `model.parameters()` it appears as one number that nothing reads.
    """

    _decoys: Sequence[nn.Parameter] = ()  # See _ddp.py.
    _Gradient = Gradient
    _NOT_A_TENSOR = (
        "the weight of a Rowbank layer is not a tensor, because its rows are on the servers. Read "
        "them with layer.full(), which also serves for tied weights; set them with table.assign(), "
        "from_pretrained() or create_table(init=...)"
    )

    def __init__(self, table: Table) -> None:
        if not isinstance(table, Table):
            raise InvalidTypeError(
                f"expected a rowbank.Table, as from bank.create_table(), not {type(table).__name__}"
            )
        super().__init__()
        self.table = table
        self.register_parameter(_marker.NAME, nn.Parameter(torch.zeros(1)))
        self._start()

    @property
    def grad(self) -> Tensor | None:
        """The gradient so far, as a sparse float32 tensor on the CPU. Changes to it count."""
        return self._gradient.as_tensor()

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        self._gradient.replace(value)

    @property
    def requires_grad(self) -> bool:
        """False also while the table is frozen."""
        return self._gradient.trainable

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self._gradient.marker.trainable = value

    @property
    def shape(self) -> torch.Size:
        """(rows, dim). An unbounded table has the most rows that PyTorch can count."""
        return shape_of(self.table)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the layer's results, which `model.to(dtype)` sets. Rows stay float32."""
        return self._gradient.marker.original.dtype

    @property
    def device(self) -> torch.device:
        """Where `full()` puts its result, which `model.to(device)` sets."""
        return self._gradient.marker.original.device

    def extra_repr(self) -> str:
        return repr(self.table.name)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        # DistributedDataParallel asks each module for its own parameters, and would then wait for
        # a gradient for the marker. A model's parameters() does not come this way.
        if recurse:
            return super().named_parameters(prefix, recurse, remove_duplicate)
        return (("decoy", decoy) for decoy in self._decoys)

    @classmethod
    def __torch_function__(cls, *call: Any, **options: Any) -> NoReturn:
        raise InvalidTypeError(cls._NOT_A_TENSOR)

    __getitem__ = __setitem__ = __matmul__ = __rmatmul__ = __torch_function__

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            raise InvalidTypeError(self._NOT_A_TENSOR)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(Tensor, name):
            raise AttributeError(f"no attribute {name!r}: {self._NOT_A_TENSOR}")
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        warn(
            "a copy or a pickle of a model refers to the live rows of its Rowbank tables and does "
            "not hold them: training either model changes both",
            LiveRowsWarning,
        )
        marker = self._gradient.marker
        marker.trainable = marker.trainable
        state = {**self.__dict__, "_parameters": {_marker.NAME: marker.original}}
        del state["_gradient"], state["_leaf"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._start()

    def _start(self) -> None:
        self._gradient = self._Gradient(self.table, self._new_marker())
        self._leaf = Leaf.of(self)

    def _new_marker(self) -> Marker:
        marker = Marker(self._parameters)
        _by_marker[id(marker.original)] = _by_marker[id(marker.double)] = self
        return marker

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> TableWeight:
        self._gradient.catch_up()
        old = self._gradient.marker
        old.withdraw_double()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        del _by_marker[id(old.original)], _by_marker[id(old.double)]
        self._gradient.move_to(self._new_marker())
        return self

    def _reference(self) -> dict[str, Any]:
        return {"version": _REFERENCE_VERSION, "name": self.table.name, "key": [*self.table._key]}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # As a tensor, since much code takes every value of a state dict for one.
        text = bytearray(json.dumps(self._reference()).encode())
        destination[prefix + _REFERENCE] = torch.frombuffer(text, dtype=torch.uint8)
        warn(
            "state_dict() refers to the live rows of the model's Rowbank tables and does not hold "
            "them: loading it later will not bring back the rows as they are now. "
            "rowbank.torch.save() saves both",
            LiveRowsWarning,
        )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + _REFERENCE
        known = (key, prefix + _marker.NAME)
        unexpected_keys.extend(k for k in state_dict if k.startswith(prefix) and k not in known)
        if key not in state_dict:
            missing_keys.append(key)
        elif state_dict[key] is self:
            pass  # The layer has just assigned the rows of a dense weight.
        elif problem := self._mismatch(state_dict[key]):
            error_msgs.append(f"{key}: {problem}")
        else:
            warn(
                "load_state_dict() leaves the live rows of the model's Rowbank tables as they are",
                LiveRowsWarning,
            )

    def _mismatch(self, saved: Any) -> str | None:
        try:
            reference = json.loads(bytes(int(byte) for byte in saved.tolist()))
            if reference["version"] > _REFERENCE_VERSION:
                return (
                    f"saved in format {reference['version']} by a newer Rowbank; this one reads "
                    f"format {_REFERENCE_VERSION}"
                )
            name, key = reference["name"], reference["key"]
        except (AttributeError, KeyError, TypeError, ValueError):
            return "this is not a reference to a Rowbank table"
        if key == self._reference()["key"]:
            return None
        return (
            f"the checkpoint holds no rows, and the table {name!r} that it refers to is not this "
            f"layer's table {self.table.name!r}, which is another one, has been reset or is on "
            "another cluster. To load the rest alone, delete this key and pass strict=False"
        )


class Leaf(Tensor):
    """A weight in an optimizer's `param_groups`, where GradScaler looks for a tensor's `.grad`."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    weight: TableWeight

    @staticmethod
    def of(weight: TableWeight) -> Leaf:
        leaf = Tensor._make_subclass(Leaf, torch.empty(0, device="cpu"), True)
        leaf.weight = weight
        return leaf

    @property
    def grad(self) -> Tensor | None:
        return self.weight._gradient.as_tensor(for_scaler=True)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        self.weight.grad = value

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.weight)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return getattr, (self.weight, "_leaf")

    def __deepcopy__(self, memo: dict[int, Any]) -> Leaf:
        return copy.deepcopy(self.weight, memo)._leaf


def split(model: Any) -> tuple[list[TableWeight], list[Tensor]]:
    """The tables' weights and the dense parameters, each once, of modules or of parameters."""
    weights: dict[TableWeight, None] = {}
    dense: dict[Tensor, None] = {}
    is_many = isinstance(model, Iterable) and not isinstance(model, nn.Module | Tensor)
    for item in model if is_many else [model]:
        if not isinstance(item, nn.Module | Tensor):
            raise InvalidTypeError(
                f"expected a model, or its layers or parameters, not {type(item).__name__}"
            )
        for tensor in item.parameters() if isinstance(item, nn.Module) else [item]:
            weight = tensor.weight if isinstance(tensor, Leaf) else _by_marker.get(id(tensor))
            if weight is None:
                dense[tensor] = None
            else:
                weights[weight] = None
    return list(weights), list(dense)


def _replace_doubles(optimizer: torch.optim.Optimizer, *call: object) -> None:
    """Gives the markers to an optimizer that was made after a backward pass, and so got doubles.

    Otherwise its zero_grad() would discard gradients before their push, and keep them after it.
    """
    if torch.compiler.is_compiling():
        return
    for group in optimizer.param_groups[_groups_checked.get(optimizer, 0) :]:
        for index, parameter in enumerate(group["params"]):
            weight = _by_marker.get(id(parameter))
            if weight is not None and parameter is weight._gradient.marker.double:
                original = group["params"][index] = weight._gradient.marker.original
                if parameter in optimizer.state:
                    optimizer.state[original] = optimizer.state.pop(parameter)
    _groups_checked[optimizer] = len(optimizer.param_groups)


register_optimizer_step_pre_hook(_replace_doubles)
