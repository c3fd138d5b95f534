"""Reads the examples' data files: text with one record in each line."""

import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

_SEPARATORS = ("::", "\t", ";", ",", "|", " ")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")  # But not a spreadsheet's #DIV/0! or #N/A.
_NOT_UTF8 = "this is not UTF-8 text; save it as UTF-8"


class DataError(Exception):
    """A file cannot be read. The message names the cause."""


def records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the fields of each line. The first may be a header.

    The file is UTF-8, and may be gzipped. Blank lines, comments and titles are skipped.
    """
    number = 0
    try:
        with _open(path) as file:
            first = list(itertools.islice(file, 100))
            if first and "\0" in first[0]:  # As in UTF-16 without a byte-order mark.
                raise DataError(_NOT_UTF8)
            separator = max(_SEPARATORS, key=lambda s: sum(line.count(s) >= 2 for line in first))
            lines: Iterator[str] = itertools.chain(first, file)
            if separator == "::":
                lines, separator = (line.replace("::", "\t") for line in lines), "\t"
            elif separator == " ":
                lines = (line.strip() for line in lines)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            started = False
            for raw in reader:
                number, fields = reader.line_num, [field.strip() for field in raw]
                filled = [field for field in fields if field]
                if not filled or _COMMENT.match(filled[0]):
                    continue
                started = started or len(filled) >= 3 or filled[0].isdigit()
                if started:
                    yield number, fields
    except UnicodeDecodeError:
        raise DataError(_NOT_UTF8) from None
    except OSError as error:
        raise DataError(error.strerror or str(error)) from None
    except (csv.Error, EOFError, zlib.error) as error:
        raise DataError(f"after line {number}: {error}") from None


def as_number(text: str, what: str, line: int) -> float:
    """A finite number. A comma before the last one or two digits is a decimal mark."""
    whole, _, fraction = text.rpartition(",")
    try:
        value = float(f"{whole}.{fraction}" if whole and len(fraction) <= 2 else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(f"line {line}: {what} is {text[:40]!r}, which is not a number")
    return value


def as_integer(text: str, what: str, line: int, base: int = 10) -> int:
    """An integer of 64 bits, signed or not, as the int64 with the same bits."""
    try:
        value = int(text.removesuffix(".0"), base)
    except ValueError:
        kind = "a whole" if base == 10 else "a hexadecimal"
        raise DataError(f"line {line}: {what} is {text[:40]!r}, not {kind} number") from None
    if not -(2**63) <= value < 2**64:
        raise DataError(f"line {line}: {what} is {text[:40]!r}, which needs more than 64 bits")
    return value - 2**64 if value >= 2**63 else value


def _open(path: Path) -> io.TextIOWrapper:
    raw = path.open("rb")
    if raw.peek(4).startswith(b"PK\3\4"):
        raw.close()
        raise DataError("this is a zip archive or a workbook; unpack it, or save it as CSV")
    if raw.peek(2).startswith(b"\x1f\x8b"):
        raw.close()
        raw = io.BufferedReader(gzip.open(path))  # noqa: SIM115 (the caller closes it)
    return io.TextIOWrapper(raw, "utf-8-sig")
