"""What is run. The numbers are the steps of a round, chosen so that all of it takes minutes."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

from harness.contender import Contender
from harness.disk import DiskSpeed
from harness.heat import Heat
from harness.oracle import Optimizer
from harness.ours import Rowbank
from harness.peers import Echo, Fbgemm, PyTorch, Redis, RocksDb, TensorFlow
from harness.restart import Restart
from harness.shape import Shape
from harness.sparse import SparseSteps

MIB = 1 << 20
REFERENCE = Shape()
POOLED = Shape(rows=REFERENCE.rows // 26, tables=26, samples=4096, longest_bag=40)
# Of the rows and Adagrad's sums.
_TENTH_OF_THE_TABLE = REFERENCE.rows * REFERENCE.dim * 2 * 4 // 10
_ACCELERATOR_SECONDS = 0.04
_MODEL_SECONDS = 0.3


@dataclass(frozen=True)
class Workload:
    title: str
    heats: list[Heat | DiskSpeed | SparseSteps]
    optional: bool = False  # It measures something that is off by default, and is reported apart.


@dataclass(frozen=True)
class Catalog:
    quick: bool = False
    server_flags: list[str] = field(default_factory=list)

    def workloads(self) -> dict[str, Workload]:
        """Rowbank runs anew beside each set of peers, which would not all fit in memory."""
        ours, heat = self._rowbank, self._heat
        tenth = _TENTH_OF_THE_TABLE
        fbgemm = functools.partial(Fbgemm, may_install=not self.quick)
        beside_a_model: dict[str, Any] = {"model_seconds": _ACCELERATOR_SECONDS}
        echoes = [Echo(200), Echo(100, zero_copy=True)]
        all_float16: dict[str, Any] = {"dtype": "float16", "wire_dtype": "float16"}
        direct = functools.partial(ours, 12, memory=tenth, flags=["--direct-reads"])
        waiting = functools.partial(direct, model_seconds=0.001 if self.quick else _MODEL_SECONDS)

        def half(name: str, label: str, **options: Any) -> Rowbank:
            # Rounding adds up, so these take few steps, and need a short log to checkpoint in them.
            flags = ["--log-size=1536MiB"] * (not self.quick)
            return ours(300, "rowwise", name=name, label=label, flags=flags, **options)

        return {
            "disk": Workload("The disk's speed", [DiskSpeed(MIB if self.quick else 2048 * MIB)]),
            "pipelined": Workload(
                f"Reference step beside a model of {_ACCELERATOR_SECONDS * 1000:.0f} ms: the wait",
                [
                    heat(
                        REFERENCE,
                        1,
                        ours(1400, label="Rowbank, pipelined", pipelined=True, **beside_a_model),
                        PyTorch(300, **beside_a_model),
                    )
                ],
            ),
            "reference": Workload(
                "Reference step, in shared memory",
                [
                    heat(REFERENCE, 2, ours(1000, shared_memory=True), PyTorch(200)),
                    heat(REFERENCE, 2, PyTorch(48, tuned=False)),
                ],
            ),
            "tcp": Workload(
                "Reference step, over TCP",
                [heat(REFERENCE, 2, ours(1000), PyTorch(200), TensorFlow(60))],
            ),
            "rowwise": Workload(
                "Reference step, row-wise Adagrad",
                [heat(REFERENCE, 2, ours(700, "rowwise"), fbgemm(100), *echoes)],
            ),
            "stores": Workload(
                "Reference step, beside key-value stores",
                [heat(REFERENCE, 2, ours(700, "rowwise"), Redis(24), RocksDb(20))],
            ),
            "uniform": Workload(
                "Uniform ids", [heat(Shape(uniform=True), 2, ours(300), PyTorch(60))]
            ),
            "pooled": Workload(
                "26 tables, bags of 1 to 40 ids",
                [heat(POOLED, 2, ours(50), PyTorch(8), fbgemm(8, optimizer="adagrad"))],
            ),
            "sparse": Workload(
                "A sparse variable of 10,000,000 entries",
                [SparseSteps(*((2000, 20_000, 2) if self.quick else (10**6, 10**7, 30)))],
            ),
            "copies": Workload(
                "Reference step on three servers, row-wise Adagrad",
                [heat(REFERENCE, 2, self._replicated(copies)) for copies in (1, 2)],
            ),
            "small": Workload(
                "A step of 26 ids, from C++",
                [heat(Shape(samples=26), 3, ours(10_000, native=True), Echo(5000))],
            ),
            "tenfold": Workload(
                "Ten times the ids", [heat(Shape(samples=10 * REFERENCE.samples), 2, ours(110))]
            ),
            "spill": Workload(
                "A table of ten times --memory",
                [heat(REFERENCE, 2, ours(100, memory=tenth), PyTorch(100))],
            ),
            "direct": Workload(
                "The same, with --direct-reads",
                [heat(REFERENCE, 2, direct())],
            ),
            "restart": Workload(
                "Restart after kill -9", [heat(REFERENCE, 1, ours(40), kind=Restart)]
            ),
            "scale-out": Workload(
                "Reference step on several servers, row-wise Adagrad",
                [heat(REFERENCE, 1, self._cluster(servers)) for servers in (1, 2, 4, 8)],
            ),
            "halves": Workload(
                "Half precision, row-wise Adagrad",
                [
                    heat(
                        REFERENCE,
                        2,
                        half("rowbank", "Rowbank, all float32"),
                        half("rowbank-wire", "bfloat16 on the wire", wire_dtype="bfloat16"),
                        half("rowbank-float16", "float16 rows and wire", **all_float16),
                    ),
                    heat(REFERENCE, 2, half("rowbank-bfloat16", "bfloat16 rows", dtype="bfloat16")),
                ],
                optional=True,
            ),
            "prefetch": Workload(
                f"Direct reads, and a model of {_MODEL_SECONDS * 1000:.0f} ms",
                [
                    heat(
                        REFERENCE,
                        2,
                        waiting(label="Rowbank, no prefetch"),
                        waiting(name="rowbank-prefetch", label="With prefetch", prefetch=True),
                    )
                ],
                optional=True,
            ),
        }

    def _heat(
        self, shape: Shape, rounds: int, *contenders: Contender, kind: type[Heat] = Heat
    ) -> Heat:
        if self.quick:
            samples = max(shape.samples // 32, 26)
            shape = dataclasses.replace(shape, rows=shape.rows // 50, samples=samples)
            rounds = min(rounds, 2)
            for contender in contenders:
                contender.steps = min(contender.steps, 24)
        return kind(shape, list(contenders), rounds)

    def _rowbank(
        self,
        steps: int,
        optimizer: Optimizer = "adagrad",
        *,
        name: str = "rowbank",
        label: str = "",
        memory: int = 4096 * MIB,
        flags: list[str] | None = None,
        shared_memory: bool = False,
        **options: Any,
    ) -> Rowbank:
        label = label or f"Rowbank, {'Adagrad' if optimizer == 'adagrad' else 'row-wise'}"
        # A quick run has to come to checkpoints too.
        flags = [*(flags or []), *["--log-size=4MiB"] * self.quick, *self.server_flags]
        flags += ["--no-shared-memory"] * (not shared_memory)
        return Rowbank(name, label, steps, optimizer, memory=memory, flags=flags, **options)

    def _replicated(self, copies: int) -> Rowbank:
        return self._rowbank(
            600,
            "rowwise",
            name=f"rowbank-{copies}",
            label="One copy" if copies == 1 else f"{copies} copies",
            memory=3072 * MIB,
            servers=3,
            copies=copies,
        )

    def _cluster(self, servers: int) -> Rowbank:
        return self._rowbank(
            1300,
            "rowwise",
            name=f"rowbank-{servers}",
            label=f"{servers} server{'s' * (servers > 1)}",
            servers=servers,
        )
