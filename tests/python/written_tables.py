"""Random tables, and the text that pandas, Polars, NumPy and the csv module write for them."""

import csv
import io
import json
import sys
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import polars as pl

KEY_NAMES = ("word", "token", "title", "id", "item_id", "sku")
WORDS = ["cat", "dog", "the", "café", "日本", "new york", "route 66", "user:7", "a|b", "item_5"]
ODD_WORDS = [
    *("007", "1e5", "3.14", "-", "nan", "NA", "null", "#tag", "# a", "'s", "=1+1", "[CLS]", "["),
    *('"', 'say "hi"', "a,b", "a;b", "a\tb", "two\nlines", "a,1\nb", ",", "word", "id", "total"),
    *(" the", "of ", "10.0.0.1", "2024-01-31", "12:30", "gpt 3.5", "http://a.b/c?d=1", "{x}"),
]


@dataclass
class Case:
    keys: list | None
    values: np.ndarray
    text: str = ""
    default: bool = True
    """Whether every option of the writer has its default."""
    doubts: list = field(default_factory=list)
    """Why the same text might stand for another table."""
    settles: bool = True
    """Whether the arguments that a refusal offers must lead to this table."""

    def expected(self):
        keys = range(len(self.values)) if self.keys is None else self.keys
        rows = self.values.astype("f4")
        return {str(key): row.tobytes() for key, row in zip(keys, rows, strict=True)}


def one_of(random, *choices):
    return choices[random.integers(len(choices))]


def random_keys(random, rows):
    kind = one_of(random, None, "range", "small", "large", "words", "odd")
    if kind in (None, "range"):
        return kind and list(range(start := one_of(random, 0, 1), start + rows))
    if kind == "small":
        return random.permutation(10 * rows + 100)[:rows].tolist()
    if kind == "large":
        low = one_of(random, 0, -(2**63))
        return [low + int(bits) for bits in random.integers(2**64, size=rows, dtype="u8")]
    pool = WORDS + (ODD_WORDS if kind == "odd" else []) + [f"w{i}" for i in range(rows)]
    keys = [pool[i] for i in random.permutation(len(pool))[:rows]]
    # Keys that are all numbers, or all end in one, are not words to any reader of text.
    return keys if kind == "words" or rows > 2 else [*keys, "eel"][-rows:]


def random_case(random):
    rows, dim = one_of(random, 1, 2, 3, 5, 30, 250), one_of(random, 1, 2, 3, 8, 40)
    values = random.standard_normal((rows, dim)) * one_of(random, 1, 1, 0.01, 1e-6, 300)
    kind = one_of(random, "f4", "f4", "f8", "rounded", "padded", "integers")
    if kind == "rounded":
        values = random.integers(-999, 999, (rows, dim)) / 8 + 1 / 16
    if kind == "padded" and rows > 2:
        values[0] = 0
    values = random.integers(-128, 128, (rows, dim)) if kind == "integers" else values
    case = Case(random_keys(random, rows), values.astype("f4") if kind == "f4" else values)
    if kind == "integers":
        case.doubts.append("an integer may be a value, an id or a column's name")
        case.settles = False  # There are more ways to divide them than a refusal lists.
    if any(isinstance(key, str) and key != key.strip() for key in case.keys or []):
        case.doubts.append("blanks around a key may be padding")
    return case


def usual_options(random, case, **choices):
    """Half of the time none, and otherwise some of `choices`."""
    chance = one_of(random, 0, 0.4)
    given = {
        name: one_of(random, *some) for name, some in choices.items() if random.random() < chance
    }
    case.default &= not given
    if " " in given.values() and "a\tb" in (case.keys or []):
        case.settles = False  # The writer leaves a tab without quotes, though it is a blank too.
    return given


def named_columns(random, case, keys_as=lambda keys: keys, numbered=True):
    """The columns of a frame, with any keys first or last."""
    dim = case.values.shape[1]
    stem = one_of(random, None if numbered else "column_", "v", "dim_", "letters")
    names = [i if stem is None else f"{stem}{i}" for i in range(dim)]
    names = list("xyz"[:dim]) if stem == "letters" and dim <= 3 else names
    columns = dict(zip(names, case.values.T, strict=True))
    return with_keys(random, case, columns, keys_as)


def with_keys(random, case, columns, keys_as=lambda keys: keys):
    if case.keys is None:
        return columns
    is_text = isinstance(case.keys[0], str)
    name = one_of(random, *(KEY_NAMES[:3] if is_text else KEY_NAMES[3:]))
    if name == "sku":
        case.doubts.append("integers with such a name may be ids, counts or values")
    keys = {name: keys_as(case.keys)}
    return one_of(random, keys | columns, keys | columns, columns | keys)


def by_pandas(random, case):
    shape = one_of(random, "columns", "columns", "lists", "arrays", "scalars")
    if shape == "columns":
        frame = pd.DataFrame(named_columns(random, case))
    else:
        cell = {"lists": np.ndarray.tolist, "arrays": np.asarray, "scalars": list}[shape]
        frame = pd.DataFrame(with_keys(random, case, {"vector": list(map(cell, case.values))}))
    options = usual_options(
        random,
        case,
        index=[False],
        header=[False],
        sep=[";", "\t", " ", "|"],
        float_format=["%.9g", "%.17e"] if case.values.dtype == "f4" else ["%.17g"],
        quoting=[csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC],
        lineterminator=["\r\n"],
        decimal=[","],
    )
    if case.keys is not None and random.random() < 0.5:
        name = next(name for name in frame if name in KEY_NAMES)
        frame = frame.set_index(name).rename_axis(one_of(random, name, None))
        options.pop("index", None)
        if frame.index.name == "title":
            case.doubts.append("a line such as 'title,0,1' may be a row")
    if options.get("header") is False and case.keys is not None:
        case.doubts.append("without names, an index cannot be told from ids")
    with np.printoptions(floatmode="unique", threshold=sys.maxsize):
        case.text = frame.to_csv(**options)


def by_pandas_as_json(random, case):
    case.values = case.values.round(4).astype("f8").round(4) + (case.values.dtype.kind != "i") / 32
    columns = one_of(random, lambda: named_columns(random, case), lambda: _vectors(random, case))()
    case.text = pd.DataFrame(columns).to_json(orient="records", lines=True)


def by_polars(random, case):
    def as_series(keys):
        return (
            pl.Series(keys, dtype=pl.UInt64 if max(keys) >= 2**63 else pl.Int64)
            if isinstance(keys[0], int)
            else keys
        )

    if random.random() < 0.25:
        vectors = {"embedding": pl.Series(case.values)}
        case.text = pl.DataFrame(with_keys(random, case, vectors, as_series)).write_ndjson()
        return
    options = usual_options(
        random,
        case,
        include_header=[False],
        separator=[";", "\t"],
        quote_style=["always", "non_numeric"],
        include_bom=[True],
        float_scientific=[True, False],
        decimal_comma=[True],
    )
    if options.get("float_scientific"):  # Polars writes garbage with both.
        options.pop("decimal_comma", None)
    case.text = pl.DataFrame(named_columns(random, case, as_series, False)).write_csv(**options)


def by_numpy(random, case):
    has_ids = (
        case.keys is not None and isinstance(case.keys[0], int) and max(map(abs, case.keys)) < 2**24
    )
    case.keys = (
        case.keys if has_ids and len(case.keys) > 2 and case.values.dtype.kind == "f" else None
    )
    matrix = case.values if case.keys is None else np.column_stack([case.keys, case.values])
    if case.keys is not None:
        case.doubts.append("whole numbers with a point may be ids or values")
    names = ["id"] * (case.keys is not None) + [f"v{i}" for i in range(case.values.shape[1])]
    options = usual_options(
        random,
        case,
        delimiter=[",", "\t", ", ", ";"],
        fmt=["%.17g", "%26.17e"],
        header=["-"],
        footer=["end"],
    )
    if "header" in options:
        options["header"] = one_of(random, options.get("delimiter", " ").join(names), "My vectors")
        options["comments"] = one_of(random, "# ", "# ", "") if "footer" not in options else "# "
    np.savetxt(text := io.StringIO(), matrix, **options)
    case.text = text.getvalue()


def by_csv_module(random, case):
    in_one_cell = random.random() < 0.25
    columns = _vectors(random, case) if in_one_cell else named_columns(random, case)
    options = usual_options(
        random, case, delimiter=[";", "\t", " ", "|"], quoting=[csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]
    )
    writer = csv.writer(text := io.StringIO(), **options)
    if random.random() < 0.5:
        writer.writerow(columns)
        if "title" in columns and 0 in columns:
            case.doubts.append("a line such as 'title,0,1' may be a row")
    elif case.keys and isinstance(case.keys[0], int) and next(iter(columns)) not in KEY_NAMES:
        case.doubts.append("integers after the values may be ids, counts or values")
    if 0 in columns and 1 not in columns:
        case.doubts.append("a lone 0 may be a name or a value")
    cells = (column if isinstance(column, list) else column.tolist() for column in columns.values())
    writer.writerows(zip(*cells, strict=True))
    case.text = text.getvalue()


def by_json_module(random, case):
    columns = _vectors(random, case)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    case.text = "".join(json.dumps(row) + "\n" for row in rows)


def _vectors(random, case):
    return with_keys(random, case, {"embedding": case.values.tolist()})


WRITERS = [by_pandas, by_pandas_as_json, by_polars, by_numpy, by_csv_module, by_json_module]
