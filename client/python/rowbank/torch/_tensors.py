"""Moves floats between PyTorch and the client, without copying them where that is safe."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from rowbank._arrays import Floats, empty
from rowbank.torch._internals import lazy_clone

_F = TypeVar("_F", bound=Callable[..., object])

_HAS_COPY_ON_WRITE = hasattr(Tensor, "const_data_ptr")
# Below this many floats a copy is quicker than sharing.
_SHARE_FROM = 16_384


def eager(function: _F) -> _F:
    """Makes torch.compile run `function` as it is, between two graphs."""
    return cast(_F, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def outside_inference_mode() -> AbstractContextManager[object]:
    """For making tensors that count their changes, and that may be changed later."""
    stack = ExitStack()
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
    return stack


def pinned(*shape: int) -> Floats:
    """An array in page-locked memory, which a GPU copies to and from several times as fast."""
    return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True).numpy()


def snapshot(tensor: Tensor) -> Tensor:
    """The present values of `tensor` as contiguous float32 on the CPU, safe from later writes.

    Autograd may hand one gradient to several nodes, and the user may hold it too. Where it can, the
    result shares memory with `tensor` until either of them is written to.
    """
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_cuda:
        return torch.from_numpy(pinned(*tensor.shape)).copy_(tensor)
    if not tensor.is_cpu:
        return tensor.cpu().float().contiguous()
    if (
        _HAS_COPY_ON_WRITE
        and tensor.numel() >= _SHARE_FROM
        and type(tensor) is Tensor
        and tensor.dtype == torch.float32
        and tensor.is_contiguous()
        and not tensor.is_neg()
        # Memory that NumPy can reach is not resizable, and PyTorch would miss a write to it.
        and tensor.untyped_storage().resizable()
    ):
        try:
            return lazy_clone(tensor)
        except RuntimeError:
            pass  # Pinned or shared memory.
    return torch.from_numpy(empty(*tensor.shape)).copy_(tensor)


def read(tensor: Tensor) -> Floats:
    """A view of a `snapshot`, for reading at once. Tensor.numpy() would count as a write."""
    if _HAS_COPY_ON_WRITE and tensor.numel() >= _SHARE_FROM:
        return np.asarray(_ReadOnly(tensor))
    return tensor.numpy()


class _ReadOnly:
    """Describes a tensor's memory to NumPy, and keeps it alive."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": np.dtype(np.float32).str,
            "data": (tensor.const_data_ptr(), True),
        }
