"""Reads the examples' text files a line at a time."""

import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")


def parse_lines(path: Path, parse: Callable[[str], _T]) -> list[_T]:
    """Parses each line that is not blank. A ValueError names the file and the line."""
    try:
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path.name} is not UTF-8 text") from None
    parsed = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                parsed.append(parse(line))
        except ValueError as error:
            raise ValueError(f"{path.name}, line {number}: {error}, not {line[:40]!r}") from None
    return parsed
