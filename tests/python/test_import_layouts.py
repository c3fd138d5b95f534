"""Text that real programs write imports exactly, or is refused with a way to settle it."""

import ast
import contextlib
import os
import re

import numpy as np
import pytest

import rowbank
from written_tables import WRITERS, one_of, random_case

# Set it to some thousands for a long run.
ROUNDS = int(os.environ.get("ROWBANK_TEST_LAYOUT_ROUNDS", "150"))


def offered_in(message):
    """The arguments that a refusal offers, for each way to read the file."""
    pairs = r"\w+=(?:'[^']*'|True|False|\d+)"
    offers = re.findall(rf"(?:with|give) ({pairs}(?:, {pairs})*)", message)
    calls = (ast.parse(f"f({offer})", mode="eval").body for offer in offers)
    return [{word.arg: word.value.value for word in call.keywords} for call in calls]


@pytest.fixture
def read(bank, new_name, tmp_path):
    """Imports a text, and returns its rows' bytes by their keys, with ids as they were written."""
    name = new_name()

    def run(text, unsigned=False, **options):
        (tmp_path / "file").write_bytes(text.encode())
        table = bank.import_table(name, tmp_path / "file", replace=True, **options)
        return {
            str(key % 2**64 if unsigned and table.keys == "integer" else key): row.tobytes()
            for keys, rows in table.scan()
            for key, row in zip(keys.tolist(), rows, strict=True)
        }

    return run


def outcomes(read, text, depth=3, **options):
    """The tables that the arguments in the refusals of a text lead to."""
    try:
        return [read(text, **options)]
    except rowbank.InvalidArgumentError as error:
        offers = [offer for offer in offered_in(str(error)) if not offer.keys() <= options.keys()]
    return [
        table
        for offer in (offers if depth else [])
        for table in outcomes(read, text, depth - 1, **options | offer)
    ]


def fault_in(read, case):
    unsigned = any(isinstance(key, int) and key >= 2**63 for key in case.keys or [])
    try:
        return None if read(case.text, unsigned) == case.expected() else "misread"
    except rowbank.InvalidArgumentError as error:
        if case.default and not case.doubts:
            return f"refused: {error}"
        if case.settles and case.expected() not in outcomes(read, case.text, unsigned=unsigned):
            return f"no argument that is offered reads it: {error}"
    return None


@pytest.mark.timeout(300 + ROUNDS)
@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
def test_a_random_table_is_read_exactly_or_refused_with_an_argument_that_reads_it(read, write):
    faults = []
    for seed in range(ROUNDS):
        random = np.random.default_rng([seed, WRITERS.index(write)])
        write(random, case := random_case(random))
        if fault := fault_in(read, case):
            faults.append(f"seed {seed}: {case.text[:130]!r}: {fault}")
    assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults[:40])


@pytest.mark.timeout(300 + ROUNDS)
@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
def test_a_random_table_with_a_missing_value_or_row_is_refused(read, write):
    imported = []
    for seed in range(ROUNDS):
        random = np.random.default_rng([seed, WRITERS.index(write), 1])
        case = random_case(random)
        rows, dim = case.values.shape
        if rows == 1:  # A column that is empty throughout is only a margin.
            continue
        case.values = case.values + 0.5
        row = one_of(random, 0, rows - 1, random.integers(rows))
        case.values[row, one_of(random, 0, dim - 1, slice(None))] = np.nan
        write(random, case)
        with contextlib.suppress(rowbank.InvalidArgumentError):
            read(case.text)
            imported.append(f"seed {seed}: {case.text[:130]!r}")
    assert not imported, f"{len(imported)} imported:\n" + "\n".join(imported[:40])


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("12\t0.5,1.5\n34\t2.5,3.5\n", [12, 34]),
        ("12:0.5 1.5\n34:2.5 3.5\n", [12, 34]),
        ("0,1,word\n0.5,1.5,a\n2.5,3.5,b\n", "ab"),
        (",a,b,user_id\n0,0.5,1.5,12\n1,2.5,3.5,34\n", [12, 34]),
        (",user_id,0,1\n8,12,0.5,1.5\n3,34,2.5,3.5\n", [12, 34]),
        ('id,stars,v\n12,4.5,"[0.5, 1.5]"\n34,3.5,"[2.5, 3.5]"\n', [12, 34]),
    ],
)
def test_the_layouts_of_recommenders_and_of_pandas_need_no_argument(read, text, keys):
    rows = np.float32([[0.5, 1.5], [2.5, 3.5]])
    assert read(text) == {str(key): row.tobytes() for key, row in zip(keys, rows, strict=True)}


def test_the_projectors_files_read_with_their_metadata(load, tmp_path):
    (tmp_path / "tensors.tsv").write_text("0.5\t1.5\n2.5\t3.5\n")
    (tmp_path / "metadata.tsv").write_text("count\tword\n9\tcat\n4\tdog\n")
    files = {"path": tmp_path / "tensors.tsv", "keys_file": tmp_path / "metadata.tsv"}
    assert load(**files).lookup("dog").tolist() == [2.5, 3.5]
    assert load(**files, key_column="count").lookup(4).tolist() == [2.5, 3.5]
