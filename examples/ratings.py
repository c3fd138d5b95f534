"""Reads a file with a user, an item and a rating in each line, and needs no framework."""

import array
import re
from pathlib import Path

import numpy as np
from delimited import DataError, as_integer, as_number, records
from numpy.typing import NDArray

COLUMN_NAMES = {
    "user": ("userid", "user", "uid", "customerid"),
    "item": ("movieid", "itemid", "productid", "bookid", "movie", "item", "iid"),
    "rating": ("rating", "ratings", "score", "stars"),
}


def read(path: Path) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
    """Returns the users, the items and the ratings."""
    users, items, ratings = array.array("q"), array.array("q"), array.array("f")
    columns, width = [0, 1, 2], None
    for line, fields in records(path):
        if width is None:
            width = len(fields)
            if not any(field[:1].isdigit() for field in fields[:3]):
                columns = [find_column(fields, what, line) for what in COLUMN_NAMES]
                continue
        if len(fields) <= max(columns) or any(fields[width:]):
            raise DataError(f"line {line} has {len(fields)} fields, not {max(width, 3)}")
        users.append(as_integer(fields[columns[0]], "the user", line))
        items.append(as_integer(fields[columns[1]], "the item", line))
        ratings.append(as_number(fields[columns[2]], "the rating", line))
    if len(ratings) < 10:
        raise DataError(f"found {len(ratings)} lines of user, item and rating; 10 are needed")
    return (
        np.frombuffer(users, np.int64),
        np.frombuffer(items, np.int64),
        np.frombuffer(ratings, np.float32),
    )


def find_column(header: list[str], what: str, line: int) -> int:
    names = [re.sub("[^a-z]", "", name.lower()) for name in header]
    for name in COLUMN_NAMES[what]:
        if name in names:
            return names.index(name)
    raise DataError(
        f"line {line} looks like a header, but has no {what} column: "
        f"name one {' or '.join(COLUMN_NAMES[what][:2])}"
    )
