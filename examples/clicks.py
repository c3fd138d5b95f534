"""Reads Criteo's click logs, and needs no framework."""

import array
import itertools
from pathlib import Path

import numpy as np
from delimited import DataError, as_integer, as_number, records
from numpy.typing import NDArray

COUNTS = 13
FEATURES = [f"C{number}" for number in range(1, 27)]
EMPTY = -1  # The id of an empty category.


def read(path: Path) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float32]]:
    """Returns the counts, the ids of the categories, and the labels."""
    counts, categories, labels = array.array("f"), array.array("q"), array.array("f")
    width = 1 + COUNTS + len(FEATURES)
    lines = records(path)
    header = list(itertools.islice(lines, 1))
    if header and "I1" not in map(str.upper, header[0][1]):
        lines = itertools.chain(header, lines)
    for line, fields in lines:
        if len(fields) < width or any(fields[width:]):
            raise DataError(
                f"line {line} has {len(fields)} fields, not {width}: a label, {COUNTS} counts and "
                f"{len(FEATURES)} categories, with a separator also between empty ones"
            )
        labels.append(as_number(fields[0], "the label", line))
        if labels[-1] not in (0, 1):
            raise DataError(f"line {line}: the label is {fields[0][:40]!r}, not 0 or 1")
        counts.extend(as_integer(text or "0", "a count", line) for text in fields[1 : 1 + COUNTS])
        categories.extend(
            as_integer(text, name, line, base=16) if text else EMPTY
            for name, text in zip(FEATURES, fields[1 + COUNTS : width], strict=True)
        )
    if len(labels) < 10:
        raise DataError(f"found {len(labels)} lines of a click log; 10 are needed")
    return (
        np.frombuffer(counts, np.float32).reshape(-1, COUNTS),
        np.frombuffer(categories, np.int64).reshape(-1, len(FEATURES)),
        np.frombuffer(labels, np.float32),
    )
