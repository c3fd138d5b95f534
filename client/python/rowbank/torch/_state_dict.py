"""Puts a table's rows into the state dict of any module that has its weight, and loads them.

Pickles of whole models name the two hooks.
"""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rowbank import _saved_rows
from rowbank._errors import Error, FailedPreconditionError
from rowbank._placement import Placement
from rowbank._saved_rows import DESCRIPTION, SUFFIXES, VALUES
from rowbank.torch import _internals
from rowbank.torch._pickles import check_old_reference
from rowbank.torch._proxy import Copy, View
from rowbank.torch._rows import SavedMatrix
from rowbank.torch._tensors import eager, outside_inference_mode
from rowbank.torch._tracing import refuse_tracing
from rowbank.torch._weight import TableWeight, weights_of

_apart = contextvars.ContextVar(
    "whether rowbank.torch.save or load sees to the rows", default=False
)
# A tied weight comes up twice in one call. This has the call that last saved or loaded each.
_saved: weakref.WeakKeyDictionary[
    Placement, tuple[weakref.ref[Any], dict[str, weakref.ref[Tensor]]]
] = weakref.WeakKeyDictionary()
_loaded: weakref.WeakKeyDictionary[Placement, tuple[object, bytes]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def rows_apart() -> Iterator[None]:
    """Leaves the rows and the state of tables out of what is saved and loaded meanwhile."""
    token = _apart.set(True)
    try:
        yield
    finally:
        _apart.reset(token)


def are_rows_apart() -> bool:
    return _apart.get()


def install(module: nn.Module) -> None:
    if not _internals.has_state_dict_hook(module, save_rows):
        module.register_state_dict_post_hook(save_rows)  # type: ignore[no-untyped-call]
        module.register_load_state_dict_pre_hook(load_rows)  # type: ignore[no-untyped-call]


def uninstall(module: nn.Module) -> None:
    _internals.remove_hooks(module, (save_rows, load_rows))


def save_rows(module: nn.Module, state_dict: dict[str, Any], prefix: str, metadata: Any) -> None:
    for name, weight in weights_of(module).items():
        key = prefix + name
        if key in state_dict and state_dict[key] is not weight:  # Or it has keep_vars=True.
            refuse_tracing(weight.table)
            state_dict.update(
                {key + suffix: one for suffix, one in _tensors_of(weight, state_dict).items()}
            )


def load_rows(
    module: nn.Module,
    state_dict: dict[str, Any],
    prefix: str,
    metadata: Any,
    strict: bool,
    missing_keys: list[str],
    unexpected_keys: list[str],
    error_msgs: list[str],
) -> None:
    for name, weight in weights_of(module).items():
        key = prefix + name
        state_dict.pop(key + ".marker", None)  # Of 0.1.0.
        given = {
            suffix: state_dict.pop(key + suffix)
            for suffix in SUFFIXES
            if key + suffix in state_dict
        }
        if not given:
            continue
        # PyTorch then copies the weight to itself, which does nothing.
        state_dict[key] = weight
        if problem := _load(weight, given, missing_keys):
            error_msgs.append(problem.format(key=key))


@eager
def _tensors_of(weight: TableWeight, state_dict: dict[str, Any]) -> dict[str, Tensor]:
    placement = weight._placement
    call, earlier = _saved.get(placement, (lambda: None, {}))
    if call() is state_dict and all(one() is not None for one in earlier.values()):
        return {suffix: tensor for suffix, one in earlier.items() if (tensor := one()) is not None}
    if (occasion := getattr(state_dict, "_metadata", None)) is not None:
        placement.meet(occasion)
    if _apart.get():
        return _as_tensors(_saved_rows.reference(placement, {"saved_apart": True}))
    plain = _as_tensors(_saved_rows.save(placement))
    copy: Copy
    with outside_inference_mode():
        if len(plain) == 1 and plain[VALUES].ndim == 2:
            # A half-precision model's rows have all the digits of float32, and keep them.
            dtype = torch.promote_types(weight.dtype, torch.float32)
            plain[VALUES] = plain[VALUES].to(weight.device, dtype)
            copy = SavedMatrix(placement, None, plain[VALUES])
        else:
            copy = _SavedArrays(placement, plain)
        tensors: dict[str, Tensor] = {suffix: View.of(one, copy) for suffix, one in plain.items()}
    with contextlib.suppress(TypeError):  # A plain dict takes no weak reference.
        _saved[placement] = (
            weakref.ref(state_dict),
            {key: weakref.ref(one) for key, one in tensors.items()},
        )
    return tensors


class _SavedArrays:
    """The tensors of a table that is open, sparse or large. Like a view, they show later steps."""

    keeps_shape = False

    def __init__(self, placement: Placement, tensors: dict[str, Tensor]) -> None:
        self._placement = placement
        self._tensors = tensors
        self._version = placement.version

    def refresh(self, *, to_change: bool) -> None:
        placement, tensors = self._placement, self._tensors
        if to_change and len(tensors) > 1:
            self._refuse("cannot be changed through its state dict. Change the layer's weight")
        if self._version == placement.version:
            return
        present = _as_tensors(_saved_rows.save(placement))
        if present.keys() != tensors.keys():
            self._refuse("has crossed the size limit since this state dict was made. Make another")
        self._version = placement.version
        for suffix, tensor in tensors.items():
            tensor.data = present[suffix]

    def write_back(self) -> None:
        """Libraries load a checkpoint by copying it into a state dict."""
        if len(self._tensors) > 1:
            self.refresh(to_change=True)
        _saved_rows.load(self._placement, {VALUES: self._tensors[VALUES].numpy()})
        self._version = self._placement.version

    def _refuse(self, complaint: str) -> NoReturn:
        raise FailedPreconditionError(f"table {self._placement.name!r} {complaint}")


def _as_tensors(arrays: _saved_rows.Arrays) -> dict[str, Tensor]:
    with outside_inference_mode():
        return {suffix: torch.from_numpy(array) for suffix, array in arrays.items()}


def _load(weight: TableWeight, given: dict[str, Any], call: object) -> str | None:
    """Returns a complaint for the faults that load_state_dict() reports together."""
    placement, values = weight._placement, given.get(VALUES)
    if getattr(values, "_placement", None) is placement:
        return None
    if not all(isinstance(one, Tensor) for one in given.values()):
        return "the checkpoint's {key} is not a tensor"
    arrays = {suffix: _as_array(one) for suffix, one in given.items()}
    if values is None:
        return None if _apart.get() else _load_old(placement, arrays.get(DESCRIPTION))
    rows = arrays[VALUES]
    if (
        len(arrays) == 1
        and rows.ndim == 2
        and weight.table.rows is not None
        and rows.shape != weight.shape
    ):
        return (
            f"size mismatch for {{key}}: copying a param with shape {values.shape} from "
            f"checkpoint, the shape in current model is {weight.shape}."
        )
    reference = rows.tobytes() if _saved_rows.is_reference(arrays) else b""
    last_call, last_reference = _loaded.get(placement, (None, b""))
    if not (reference and last_call is call and last_reference == reference):
        placement.meet(call, loading=True)
        _saved_rows.load(placement, arrays)
        _loaded[placement] = call, reference
    return None


def _load_old(placement: Placement, reference: NDArray[Any] | None) -> str | None:
    if reference is None:
        return "the checkpoint lacks {key}"
    try:
        check_old_reference(placement.table, reference)
    except Error as error:
        return "{key}.table: " + str(error).replace("{", "{{").replace("}", "}}")
    placement.table._earlier_steps = 0
    return None


def _as_array(tensor: Tensor) -> NDArray[Any]:
    tensor = tensor.plain() if isinstance(tensor, View) else tensor.detach()
    if isinstance(tensor, TableWeight):
        tensor = tensor.clone()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
