"""Loads the C++ extension so that it binds to its own gRPC, protobuf and Abseil.

TensorFlow and others put their copies of those libraries in the process's global scope, where
they would otherwise take the place of ours.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING

__all__ = ["native"]

if TYPE_CHECKING:
    from rowbank import _native as native
else:
    _flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_LOCAL | getattr(os, "RTLD_DEEPBIND", 0))
    try:
        native = importlib.import_module("rowbank._native")
    finally:
        sys.setdlopenflags(_flags)
