"""Several arrays as one vector of float32, which is all that a Keras weight can be.

The vector has the bytes of an .npz file. docs/internals/formats.md lists the arrays.
"""

import io
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import Floats
from rowbank._errors import DataLossError, FailedPreconditionError
from rowbank._saved_rows import FORMAT, Arrays
from rowbank._saved_state import SavedState


def pack(arrays: Arrays) -> Floats:
    file = io.BytesIO()
    np.savez(file, version=np.array(FORMAT), **arrays)  # type: ignore[arg-type]
    file.write(bytes(-file.tell() % 4))
    return np.frombuffer(file.getbuffer(), np.float32)


def is_packed(array: NDArray[Any]) -> bool:
    return array.ndim == 1


def unpack(table: str, packed: NDArray[Any]) -> Arrays:
    try:
        with np.load(io.BytesIO(packed.astype(np.float32, copy=False).tobytes())) as file:
            arrays = dict(file)
        version = int(arrays.pop("version"))
    except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile):
        raise DataLossError(
            f"table {table!r}: this vector is not one that Rowbank saved. The weight of a table "
            "that is open, sparse or larger than rowbank.max_tensor_bytes() is an archive, so it "
            "cannot be cast or computed with. Load it as it was saved"
        ) from None
    check_format(table, version)
    return arrays


def check_format(table: str, version: int) -> None:
    if version > FORMAT:
        raise FailedPreconditionError(
            f"table {table!r}: saved in format {version} by a newer Rowbank; this one reads "
            f"format {FORMAT}"
        )


def state_as_arrays(state: SavedState) -> Arrays:
    return {
        "step": np.array(state.step),
        **{f"state.{name}": array for name, array in state.arrays.items()},
        **{f"extra.{name}": array for name, array in state.extras.items()},
    }


def state_from_arrays(arrays: Arrays) -> SavedState:
    def under(prefix: str) -> Arrays:
        return {key[len(prefix) :]: one for key, one in arrays.items() if key.startswith(prefix)}

    return SavedState(int(arrays["step"]), under("state."), under("extra."))
