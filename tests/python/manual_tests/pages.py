"""The Markdown pages, and the examples, links and code spans in them."""

import dataclasses
import itertools
import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[3]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]


@dataclasses.dataclass
class Example:
    """A block of code. A comment on the line above it may set `file` or `run_by`."""

    language: str
    code: str
    line: int
    file: str | None  # <!-- file NAME --> says that the reader saves it under that name.
    run_by: str | None  # <!-- run by PATH --> names the test of what the runner cannot run.


def name_of(page):
    return str(page.relative_to(ROOT))


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def examples(page):
    """All blocks but those in `text`, which hold formulas and layouts."""
    found = []
    for before, token in itertools.pairwise(_tokens(page)):
        if token.type in ("fence", "code_block") and token.info != "text":
            notes = dict(re.findall(r"^<!-- (file|run by) (\S+) -->", before.content))
            line = token.map[0] + 1
            found.append(
                Example(token.info, token.content, line, notes.get("file"), notes.get("run by"))
            )
    return found


def links(page):
    targets = (token.attrs.get("href", token.attrs.get("src")) for token in _inline(page))
    return [target for target in targets if target is not None]


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def anchors(page):
    """The headings' ids, as GitHub makes them."""
    pairs = itertools.pairwise(_tokens(page))
    headings = [text.content for opening, text in pairs if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
