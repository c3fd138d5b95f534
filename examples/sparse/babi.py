"""Reads bAbI's first task into NumPy arrays, for the memory network of either framework.

The folder has qa1_single-supporting-fact_train.txt and qa1_single-supporting-fact_test.txt.
"""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from lines import parse_lines
from numpy.typing import NDArray

MEMORIES, WORDS = 20, 7


class Questions(NamedTuple):
    stories: NDArray[np.int64]  # (questions, MEMORIES, WORDS), the latest sentence first.
    questions: NDArray[np.int64]  # (questions, WORDS). In both, id 0 is padding.
    answers: NDArray[np.int64]  # (questions,)


def parse_line(line: str) -> tuple[int, list[str], str]:
    """The line's number in its story, its words, and its answer if it is a question."""
    found = re.fullmatch(r"(\d+)\s+([^?\t]+)(?:\?\s*(\w+)[\s\d]*)?", line.strip().lower())
    if not found:
        raise ValueError("expected a number, and then a sentence or a question with its answer")
    return int(found[1]), re.findall(r"\w+", found[2]), found[3] or ""


def read_questions(path: Path, vocabulary: dict[str, int]) -> Questions:
    def ids(words: list[str]) -> list[int]:
        known = [vocabulary.setdefault(word, len(vocabulary)) for word in words[-WORDS:]]
        return known + [0] * (WORDS - len(known))

    story: list[list[str]] = []
    found = []
    for number, words, answer in parse_lines(path, parse_line):
        if number == 1:
            story = []
        if not answer:
            story = [words, *story][:MEMORIES]
            continue
        if not story:
            raise ValueError(f"{path.name} has a question before any sentence of its story")
        # A sum of words has no order, so each sentence also gets a token for its age.
        memories = [ids([*sentence, f"<{age}>"]) for age, sentence in enumerate(story)]
        memories += [ids([])] * (MEMORIES - len(memories))
        found.append((memories, ids(words), ids([answer])[0]))
    if not found:
        raise ValueError(f"{path.name} has no questions")
    return Questions(*(np.array(column) for column in zip(*found, strict=True)))


def read_task(folder: Path) -> tuple[Questions, Questions, int]:
    """The training and test questions, and the size of their vocabulary."""
    vocabulary = {"<padding>": 0}
    training, test = (
        read_questions(folder / f"qa1_single-supporting-fact_{part}.txt", vocabulary)
        for part in ("train", "test")
    )
    return training, test, len(vocabulary)


def from_command_line(description: str) -> tuple[Questions, Questions, int]:
    """Reads the task in the folder that the command line names."""
    parser = argparse.ArgumentParser(description=description, epilog=__doc__.partition("\n")[2])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        return read_task(folder)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read bAbI's first task from {folder}: {error}")
