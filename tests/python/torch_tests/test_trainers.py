"""Converted models under the libraries that people train with. A resumed run is a new process."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import Server
from torch_tests.ranks import launch
from torch_tests.trainers import program
from torch_tests.trainers.cases import Huge

MEMORY = 128 << 20


@pytest.mark.timeout(900)
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("library", ["lightning", "accelerate", "transformers"])
def test_it_trains_clips_keeps_the_best_and_resumes_as_an_unconverted_model(
    tmp_path, library, ranks
):
    assert Huge.table_bytes > MEMORY
    # Whatever the libraries import on first use is not to count as the huge table's memory.
    cases = ["small", "tied", "huge", *["distilgpt2"] * (library == "transformers")]
    for case in cases:
        (tmp_path / case).mkdir()
    environment = launch.environment_for_ranks() | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    # Nor are freed tensors, of which glibc keeps a varying number unless this is fixed.
    environment["MALLOC_MMAP_THRESHOLD_"] = str(128 << 10)
    server, log = Server(tmp_path / "server", memory=f"{MEMORY >> 20}MiB"), tmp_path / "log"
    try:
        for phase in ("first", "resume"):
            arguments = Path(program.__file__), server.address, tmp_path, library, phase, *cases
            if ranks == 1:
                with log.open("w") as output:
                    command = [sys.executable, *arguments]
                    subprocess.run(command, env=environment, stdout=output, stderr=output)
            else:
                with launch.torchrun(environment, log, *arguments, ranks=ranks) as process:
                    process.wait()
            passed = list(tmp_path.glob(f"*/{phase} passed on rank *"))
            assert len(passed) == len(cases) * ranks, log.read_text()[-20_000:]
    finally:
        server.kill()
        for folder in ("server", *cases):
            shutil.rmtree(tmp_path / folder)
