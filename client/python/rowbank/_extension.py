"""Loads the C++ extension so that it binds to its own gRPC, protobuf and Abseil.

TensorFlow and others put their copies of those libraries in the process's global scope, where
they would otherwise take the place of ours.
"""

import ctypes
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

__all__ = ["native"]

if TYPE_CHECKING:
    from rowbank import _native as native
else:
    # The import then finds the library loaded. With sys.setdlopenflags, RTLD_DEEPBIND would also
    # apply to nanobind's backend, which would then bypass an allocator that has been preloaded.
    if _spec := importlib.util.find_spec("rowbank._native"):
        ctypes.CDLL(_spec.origin, os.RTLD_LOCAL | os.RTLD_DEEPBIND)
    native = importlib.import_module("rowbank._native")
