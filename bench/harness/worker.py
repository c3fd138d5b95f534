"""A contender's process. It reads one JSON order from each line, and answers each with one line.

start    {trainer, shape, arrays, options} -> {settings}, or {unavailable} with the reason
choose   {setting}   one of those settings
prepare  {steps}     get ready to run the first so many batches
run                  -> {step_ms, lookup_ms}
settle               wait for background work
read                 put the rows of sample_ids in sample_rows
"""

import gc
import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Iterable
from typing import Any

from harness.arrays import Arrays
from harness.shape import Shape
from harness.trainers import Trainer


def timed(trainer: Trainer, batches: Iterable[Any]) -> dict[str, list[float]]:
    step_ms, lookup_ms = [], []
    # Each lap starts where the last one ended, so that no time goes uncounted.
    last = time.perf_counter()
    for batch in batches:
        looked_up = trainer.step(batch)
        now = time.perf_counter()
        step_ms.append(1000 * (now - last - trainer.model_seconds))
        if looked_up is not None:
            lookup_ms.append(1000 * (looked_up - last))
        last = now
    return {"step_ms": step_ms, "lookup_ms": lookup_ms}


def main() -> None:
    # Whatever a library prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(**fields: Any) -> None:
        print(json.dumps(fields), file=answers, flush=True)

    start = json.loads(sys.stdin.readline())
    module, name = start["trainer"].split(":")
    try:
        kind = getattr(importlib.import_module(f"harness.trainers.{module}"), name)
    except (ImportError, OSError) as error:
        answer(unavailable=f"it does not load: {error}")
        return
    arrays = Arrays(start["arrays"])
    trainer: Trainer = kind(Shape(**start["shape"]), arrays, **start["options"])
    # Otherwise each full collection walks all of the framework's objects, in some timed step.
    gc.freeze()
    answer(settings=list(trainer.settings()))

    batches: Iterable[Any] = []
    for order in map(json.loads, sys.stdin):
        result = {}
        match order["order"]:
            case "choose":
                trainer.settings()[order["setting"]]()
            case "prepare":
                batches = trainer.prepare(arrays.batches[: order["steps"]])
            case "run":
                result = timed(trainer, batches)
            case "read":
                arrays.sample_rows[:] = trainer.read(arrays.sample_ids)
            case "settle":
                trainer.settle()
            case unknown:
                raise ValueError(f"there is no order {unknown!r}")
        answer(**result)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        # The driver shows the last lines, and the frameworks print many as they shut down.
        traceback.print_exc()
        os._exit(1)
