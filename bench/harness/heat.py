"""Contenders that take turns on one shape of step."""

import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness import Unavailable
from harness.arrays import Arrays
from harness.batches import Batches
from harness.contender import Contender, Figures, Stage
from harness.shape import Shape

_MOST_EXTRA_ROUNDS = 4
_STARTED = time.monotonic()


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"{minutes:2}:{seconds:02}  {text}", file=sys.stderr, flush=True)


@dataclass
class Heat:
    """Its contenders are alive together, so they have to fit in memory together."""

    shape: Shape
    contenders: list[Contender]
    rounds: int

    def run(self, directory: Path) -> dict[str, Figures]:
        """The figures of each contender, by its name. Data goes to a folder in `directory`."""
        with self._set_up(directory) as draw:
            for number in range(self.rounds + _MOST_EXTRA_ROUNDS):
                if number >= self.rounds and not any(c.wants_another_round() for c in self._able):
                    break
                draw()
                for contender in self._able:
                    say(f"round {number + 1}: {contender.name}")
                    # So that nobody runs while the system writes out another's pages.
                    os.sync()
                    contender.play()
            self._results |= {c.name: c.figures() | self._step for c in self._able}
        return {c.name: self._results[c.name] for c in self.contenders}

    @contextmanager
    def _set_up(self, directory: Path) -> Iterator[Callable[[], None]]:
        """Gets the contenders warm. Gives a function that draws the batches of another round."""
        self._results: dict[str, Figures] = {}
        self._able = list(self.contenders)
        steps = max(contender.steps for contender in self.contenders)
        with ExitStack() as cleanup:
            scratch = tempfile.TemporaryDirectory(prefix="bench-", dir=directory)
            folder = Path(cleanup.enter_context(scratch))
            batches = Batches(self.shape)
            arrays = Arrays.create(self.shape, steps, batches.sample())
            cleanup.callback(arrays.close)
            say(f"starting {', '.join(c.name for c in self.contenders)}")
            stage = Stage(self.shape, arrays, folder, cleanup)
            self._each(lambda contender: contender.launch(stage))
            self._each(lambda contender: contender.ready())

            say("warming up")
            warm_up = {c.name: max(2, c.steps // 6) for c in self.contenders}
            drawn = arrays.batches[: max(warm_up.values())]
            batches.draw(drawn)
            self._each(lambda contender: contender.warm_up(warm_up[contender.name]))
            ids = drawn[:8, :, : self.shape.ids]
            distinct = np.mean([sum(len(np.unique(line)) for line in batch) for batch in ids])
            self._step = {
                "shape": dataclasses.asdict(self.shape),
                "ids": ids[0].size,
                "distinct_ids": distinct,
            }
            yield lambda: batches.draw(arrays.batches)

    def _each(self, act: Callable[[Contender], None]) -> None:
        for contender in list(self._able):
            try:
                act(contender)
            except Unavailable as reason:
                say(f"{contender.name} cannot run: {reason}")
                self._able.remove(contender)
                self._results[contender.name] = {
                    "label": contender.label,
                    "unavailable": str(reason),
                }
