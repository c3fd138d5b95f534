"""Tensors that stand for numbers which are kept elsewhere, as a table's rows are.

An operation on a proxy is first offered to the proxy's `_shortcut`, which knows what can be done
without all the numbers. Any other operation runs on a plain copy of them. If it changes that copy
the change is written back, and if it returns a view of the copy, that view is a proxy in its turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rowbank._arrays import INT64_MAX
from rowbank.torch import _internals
from rowbank.torch._tensors import eager

_IN_PLACE_OPERATORS = {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")
}
# These need only a tensor's shape, or only its type and its device.
_OF_SHAPE = {
    *("__len__", "dim", "element_size", "is_complex", "is_contiguous", "is_floating_point"),
    *("is_signed", "itemsize", "nbytes", "ndim", "ndimension", "nelement", "numel", "size"),
    *("storage_offset", "stride", "layout"),
}
_OF_TYPE = {
    *("get_device", "is_cpu", "is_cuda", "is_meta", "is_mps", "is_xla", "is_xpu", "is_pinned"),
    *("new", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"),
}
_OF_VALUES = {"H", "T", "imag", "mH", "mT", "real"}
_OF_OBJECT = {
    "is_conj",
    "is_inference",
    "is_neg",
    "requires_grad_",
    "retain_grad",
    "_is_view",
    "__dir__",
}


class Call(NamedTuple):
    """An operation of PyTorch's. The `name` of a property's getter is that of the property."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def is_property(self) -> bool:
        return self.function.__name__ in ("__get__", "__set__")

    @property
    def is_in_place(self) -> bool:
        name = self.name
        by_name = (
            name in _IN_PLACE_OPERATORS
            or name == "__setitem__"
            or (name[-1] == "_" and name[-2] != "_")
        )
        return by_name or self.kwargs.get("out") is not None

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def replacing(self, proxy: Tensor, tensor: Any) -> Call:
        return self.mapped(lambda one: tensor if one is proxy else one)

    def mapped(self, function: Callable[[Tensor], Any]) -> Call:
        return self._replace(
            args=_mapped(self.args, function), kwargs=_mapped(self.kwargs, function)
        )

    def tensors(self) -> Iterator[Tensor]:
        return _tensors_in([self.args, self.kwargs])


class Copy(Protocol):
    """Some or all of a proxy's numbers, in a plain tensor."""

    keeps_shape: bool

    def refresh(self, *, to_change: bool) -> None:
        """Brings the tensor up to date before an operation."""

    def write_back(self) -> None:
        """Is called after an operation that has changed the tensor."""


class Proxy(Tensor):
    """The base of the proxies."""

    def _shortcut(self, call: Call) -> Any:
        """Returns the result of an operation that has this proxy among its arguments, if it can."""
        return NotImplemented

    def _open(self, call: Call) -> tuple[Tensor, Copy | None]:
        """Returns what to use in this proxy's place, and the copy of which that is a view.

        Without a copy, changes to the tensor count as they are.
        """
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _dispatch(func, tuple(args), kwargs or {})


class Hollow(Proxy):
    """A proxy without memory of its own. Subclasses define `shape`, `dtype` and `device`."""

    def _shortcut(self, call: Call) -> Any:
        name, is_first = call.name, bool(call.args) and call.args[0] is self
        if name in _OF_SHAPE or (
            name in ("is_same_size", "view_as", "expand_as", "reshape_as") and not is_first
        ):
            return call.replacing(self, self._shaped_alike()).run()
        asks_type = name == "type" and len(call.args) == 1 and not call.kwargs
        if (
            asks_type
            or (name in _OF_TYPE and is_first)
            or (name in ("to", "type_as") and not is_first)
        ):
            return call.replacing(self, self._typed_alike()).run()
        if name == _internals.CAN_ASSIGN_DATA:
            return True
        if name in _OF_OBJECT or (call.is_property and name not in _OF_VALUES):
            with _internals.as_plain_tensors():
                return call.run()
        return NotImplemented

    def _shaped_alike(self) -> Tensor:
        # The contiguous strides of an open table would overflow.
        if math.prod(self.shape) >= 2**59:
            rows, dim = self.shape
            return torch.empty((), dtype=self.dtype, device="meta").expand(
                min(rows, INT64_MAX // dim), dim
            )
        return torch.empty(self.shape, dtype=self.dtype, device="meta")

    def _typed_alike(self) -> Tensor:
        return torch.empty(0, dtype=self.dtype, device=self.device)

    def _unreachable(self, operation: object) -> Exception:
        """Returns the error for an operation that has gone past `__torch_function__`."""
        raise NotImplementedError

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        hollow = next(one for one in _tensors_in([args, kwargs]) if isinstance(one, Hollow))
        raise hollow._unreachable(func)


class View(Proxy):
    """A view of a copy. Like a view of a parameter, it shows later changes, and passes on its own.

    It is pickled and copied as a plain tensor.
    """

    _plain: Tensor
    _copy: Copy

    @staticmethod
    def of(tensor: Tensor, copy: Copy) -> View:
        view = tensor.as_subclass(View)
        view._plain, view._copy = tensor, copy
        return view

    def _shortcut(self, call: Call) -> Any:
        if call.name in _OF_SHAPE | _OF_TYPE or call.name in ("shape", "dtype", "device"):
            if not self._copy.keeps_shape:
                self._copy.refresh(to_change=False)
            return call.replacing(self, self._plain).run()
        return NotImplemented

    def _open(self, call: Call) -> tuple[Tensor, Copy | None]:
        self._copy.refresh(to_change=call.is_in_place)
        return self._plain, self._copy

    def plain(self) -> Tensor:
        self._copy.refresh(to_change=False)
        return self._plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.plain().__deepcopy__(memo)  # type: ignore[no-untyped-call,no-any-return]


@eager
def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if name in ("__get__", "__set__"):
        name = getattr(function.__self__, "__name__", None) or function.__self__.fget.__name__
    call = Call(name, function, args, kwargs)
    for tensor in call.tensors():
        if isinstance(tensor, Proxy) and (result := tensor._shortcut(call)) is not NotImplemented:
            return result
    return run_on_copies(call)


def run_on_copies(call: Call) -> Any:
    """Runs an operation with plain tensors in the place of all proxies."""
    opened: dict[int, tuple[Proxy, Tensor, Copy | None]] = {}

    def plain(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Proxy):
            return tensor
        if id(tensor) not in opened:
            opened[id(tensor)] = tensor, *tensor._open(call)
        return opened[id(tensor)][1]

    ready = call.mapped(plain)
    copies = [
        (tensor, copy, _internals.version_of(tensor), tensor.grad_fn)
        for _, tensor, copy in opened.values()
        if copy is not None
    ]
    with _internals.as_plain_tensors():
        result = ready.run()
    for tensor, copy, version, node in copies:
        if _internals.version_of(tensor) == version:
            continue
        if node is not None and torch.is_grad_enabled():
            raise RuntimeError(
                "a leaf Variable that requires grad, or a view of one, is being used in an "
                "in-place operation. Change a Rowbank table's weight under torch.no_grad()"
            )
        copy.write_back()

    def proxied(output: Tensor) -> Tensor:
        for proxy, tensor, copy in opened.values():
            if output is tensor:
                return proxy
            if (
                copy is not None
                and output.layout == torch.strided
                and _internals.share_memory(output, tensor)
            ):
                return View.of(output, copy)
        return output

    if call.name in ("numpy", "__array__") and copies:
        result.flags.writeable = False  # Nothing would notice a write to it.
    return result if call.name == "tolist" else _mapped(result, proxied)


def _mapped(value: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([_mapped(item, function) for item in value])
    if type(value) is dict:
        return {key: _mapped(item, function) for key, item in value.items()}
    return value


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _tensors_in(item)
