"""What torchrun starts: program.py ADDRESS FOLDER CLICKS SCENARIO...

Each rank leaves a file in FOLDER/passed for each scenario. The first failure ends the launch.
"""

import datetime
import os
import sys
import time
import warnings
from pathlib import Path

import torch
from torch import distributed

import rowbank
import rowbank.torch as rb
from torch_tests.ranks import converted, faults, kinds, lifetime, steps  # noqa: F401
from torch_tests.ranks.job import SCENARIOS, Job


def main(address, folder, clicks, *names):
    distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    warnings.simplefilter("error", rb.GradientWarning)
    warnings.simplefilter("error", FutureWarning)
    torch.sparse.check_sparse_tensor_invariants.disable()
    job = Job(rowbank.connect(address), Path(folder), clicks)

    def passed(name):
        (job.folder / "passed" / f"{name}.{job.rank}").touch()

    for name in names:
        torch.manual_seed(0)
        start = time.monotonic()
        SCENARIOS[name](job)
        distributed.barrier()
        passed(name)
        if job.rank == 0:
            print(f"{time.monotonic() - start:5.1f} s  {name}", flush=True)
    lifetime.die_in_mid_step(job, passed)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
