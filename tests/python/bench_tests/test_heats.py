"""Real contenders at a small scale. No test looks at how long they take."""

import json
import os
import signal
import subprocess
import sys

import pytest

from harness import Failure, Unavailable, ours, peers
from harness.heat import Heat
from harness.processes import Process
from harness.restart import Restart
from harness.shape import Shape
from harness.sparse import SparseSteps
from support import ROOT, run, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

# More rows than the initial block, and more ids than fit in one command of Redis.
SHAPE = Shape(rows=70_000, dim=16, samples=6000)
SHORT_LOG = ["--log-size=1MiB", "--shards=4", "--no-shared-memory"]
HARNESS = [sys.executable, "-m", "harness", "--quick"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT / "bench")}


def rowbank(name="rowbank", optimizer="adagrad", flags=SHORT_LOG, kind=ours.Rowbank, **options):
    return kind(name, name, 12, optimizer, memory=512 << 20, flags=flags, **options)


class WatchedTensorFlow(peers.TensorFlow):
    def figures(self):
        owners = [f"pid={process.pid}," for process in (self.worker, *self.servers)]
        lines = run(["ss", "-Hltnp"]).stdout.splitlines()
        addresses = [line.split()[3] for line in lines if any(o in line for o in owners)]
        return super().figures() | {"addresses": addresses}


class Absent(peers.PyTorch):
    def _launch(self):
        self._start_worker("no_such_framework:Trainer", {})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    absent = Absent(1)
    absent.name = "absent"
    contenders = [
        rowbank(),
        rowbank("halves", "rowwise", servers=2, dtype="float16", prefetch=True),
        rowbank("pipelined", flags=SHORT_LOG[:2], pipelined=True, model_seconds=0.005),
        rowbank("replicated", servers=2, copies=2),
        peers.PyTorch(5),
        WatchedTensorFlow(4),
        peers.Fbgemm(4, may_install=False),
        peers.Redis(4),
        peers.RocksDb(4),
        peers.Echo(12),
        peers.Echo(12, zero_copy=True),
        absent,
    ]
    directory = tmp_path_factory.mktemp("heat")
    results = Heat(SHAPE, contenders, rounds=2).run(directory)
    assert list(directory.iterdir()) == []
    return results


@pytest.mark.parametrize(
    "name",
    [
        "rowbank",
        "halves",
        "pipelined",
        "replicated",
        "pytorch",
        "tensorflow",
        "fbgemm",
        "redis",
        "rocksdb",
    ],
)
def test_each_contender_trains_the_rows_as_pytorch_does(results, name):
    if name in ("fbgemm", "redis") and "is not installed" in results[name].get("unavailable", ""):
        pytest.skip(results[name]["unavailable"])
    assert results[name]["agrees"]
    assert results[name]["moved"] > 0.02


def test_rowbank_pays_for_its_checkpoints(results):
    figures = results["rowbank"]
    assert figures["checkpoints"] >= 2
    assert figures["settle_ms"] > 0
    rounds = figures["round_means_ms"]
    assert figures["mean_ms"] == pytest.approx(sum(rounds) / len(rounds))
    assert min(figures["trainer_cpu_ms"], figures["server_cpu_ms"]) > 0


def test_the_echo_moves_the_bytes_that_rowbank_does(results):
    figures = results["rowbank"]
    # Each distinct id goes out twice, and its row goes both ways.
    expected = figures["distinct_ids"] * 2 * (8 + 4 * SHAPE.dim)
    moved = figures["bytes_to_servers"] + figures["bytes_from_servers"]
    assert moved == pytest.approx(expected, rel=0.03)
    for echo in ("echo", "echo-zero-copy"):
        assert results[echo]["bytes_moved"] == pytest.approx(expected, rel=0.03)


def test_tensorflow_listens_only_on_loopback(results):
    hosts = [address.rpartition(":")[0] for address in results["tensorflow"]["addresses"]]
    assert len(hosts) == 2
    assert set(hosts) <= {"127.0.0.1", "[::ffff:127.0.0.1]"}


def test_a_peer_that_does_not_load_is_reported(results):
    assert "no_such_framework" in results["absent"]["unavailable"]


def test_pooled_tables_agree(tmp_path):
    shape = Shape(rows=3000, dim=8, tables=3, samples=100, longest_bag=40)
    results = Heat(shape, [rowbank(), peers.PyTorch(4)], rounds=1).run(tmp_path)
    assert [figures["agrees"] for figures in results.values()] == [True, True]


def test_the_sparse_variable_agrees(tmp_path):
    results = SparseSteps(500, 4000, 2).run(tmp_path)
    assert results["rowbank"]["agrees"]
    assert list(tmp_path.iterdir()) == []


def test_one_step_too_many_does_not_agree(tmp_path):
    class Doubling(ours.Rowbank):
        def figures(self):
            self.worker.ask("prepare", steps=1)
            self.worker.ask("run")
            return super().figures()

    results = Heat(SHAPE, [rowbank(kind=Doubling, native=True)], rounds=1).run(tmp_path)
    assert not results["rowbank"]["agrees"]


def test_too_few_checkpoints_bring_more_rounds_and_then_a_fault(tmp_path):
    class Counted(ours.Rowbank):
        def _launch(self):
            super()._launch()
            self._native = False  # So that the checkpoint after a round does not count.

    contender = rowbank(kind=Counted, flags=[], native=True)
    figures = Heat(SHAPE, [contender], rounds=1).run(tmp_path)["rowbank"]
    assert len(figures["round_means_ms"]) == 5
    assert not figures["enough_checkpoints"]


def test_a_restart_replays_a_full_log_and_loses_nothing(tmp_path):
    contender = rowbank(native=True)
    contender.steps = 2
    for figures in Restart(SHAPE, [contender], rounds=1).run(tmp_path).values():
        assert figures["log_bytes"] >= figures["log_capacity"] == 1 << 20
        assert figures["agrees"]


def test_a_server_that_does_not_start_says_why(tmp_path):
    with pytest.raises(Failure, match="--no-such-flag") as caught:
        Heat(SHAPE, [rowbank(flags=["--no-such-flag"])], rounds=1).run(tmp_path)
    assert not isinstance(caught.value, Unavailable)
    assert list(tmp_path.iterdir()) == []


def test_a_process_is_charged_its_own_cpu_and_memory():
    code = """import sys, time
memory = b"x" * (64 << 20)
print(time.process_time(), flush=True)
sys.stdin.read()"""
    process = Process("python", [sys.executable, "-c", code])
    try:
        spent = float(process.read_line())
        assert spent <= process.cpu_seconds() < spent + 0.05
        assert 64 << 20 < process.peak_memory() < 128 << 20
    finally:
        process.kill()


def test_an_interrupt_while_a_process_starts_ends_it(monkeypatch):
    started, start = [], subprocess.Popen

    def start_and_interrupt(*arguments, **options):
        started.append(start(*arguments, **options))
        signal.raise_signal(signal.SIGTERM)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Process("cat", ["cat"])
    finally:
        signal.signal(signal.SIGTERM, before)
    assert started[0].returncode == -signal.SIGKILL


def test_an_interrupted_run_leaves_no_data_and_keeps_its_results(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    command = [*HARNESS, f"--data={data}", f"--out={out}"]
    with subprocess.Popen(
        [*command, "--only=small,scale-out"], env=ENVIRONMENT, stderr=subprocess.DEVNULL
    ) as process:
        wait_until(lambda: any(data.glob("*/rowbank-1")) or process.poll() is not None, 240)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
    assert list(data.iterdir()) == []

    merged = run([*command, "--merge", "--only=direct", "--json"], env=ENVIRONMENT).stdout
    assert merged == (out / "report.json").read_text()
    report = json.loads(merged)
    assert list(report["workloads"]) == ["small", "direct"]
    assert report["faults"] == []
    small = report["workloads"]["small"]["contenders"]
    assert report["targets"][0]["value"] == small["rowbank"]["mean_ms"] / small["echo"]["mean_ms"]
    for name in ("report.md", "chart.svg"):
        assert "Empty gRPC echo" in (out / name).read_text()
