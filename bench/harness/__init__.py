"""The benchmark behind bench/run. docs/internals/benchmark.md gives its method.

One driver starts each contender in processes of its own, and has them take turns:

    workloads   what is run: heats of contenders on one shape of step
    heat        the rounds of one heat, on batches that it draws for all
    contenders  the driver's handle on a contender, with its servers and its figures
    worker      a contender's process, which runs one of trainers/ or of ../native/
    oracle      PyTorch's replay of a sample of the rows
    report      the results, their targets, tables and chart
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Failure(Exception):
    """The run cannot go on. The message says why."""


class Unavailable(Failure):
    """A peer cannot run on this machine. The report says why, and the others go on."""
