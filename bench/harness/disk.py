"""How fast the disk takes a long write, which bounds every step that is synced."""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.contender import Figures

_BLOCK_BYTES = 1 << 20


@dataclass
class DiskSpeed:
    size: int

    def run(self, directory: Path) -> dict[str, Figures]:
        block = os.urandom(_BLOCK_BYTES)
        os.sync()
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            start = time.perf_counter()
            for _ in range(self.size // _BLOCK_BYTES):
                file.write(block)
            os.fsync(file.fileno())
            speed = self.size / 1e6 / (time.perf_counter() - start)
        return {"disk": {"label": "One file, written and synced", "mb_a_second": speed}}
