"""Four ranks under torchrun, on three servers. Ranks start slowly, so most share a launch."""

import re
from pathlib import Path

import pytest
import torch

import rowbank
import rowbank.torch as rb
from support import ROOT, wait_until
from torch_tests.helpers import column
from torch_tests.ranks import launch, lifetime, program

CLICK_SCENARIO = lifetime.the_click_model_trains.__name__


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def servers(folder):
    with launch.three_servers(folder) as servers:
        yield servers


@pytest.fixture(scope="module")
def environment():
    return launch.environment_for_ranks()


@pytest.fixture(scope="module")
def assert_passed(request, folder, servers, environment, clicks):
    """Runs the scenarios of the tests that were selected, and gives a check for each."""
    items = [item for item in request.session.items if item.module is request.module]
    wanted = {item.callspec.params.get("name") for item in items if hasattr(item, "callspec")}
    if any("click" in item.name for item in items):
        wanted.add(CLICK_SCENARIO)
    names = [name for name in program.SCENARIOS if name in wanted]
    (folder / "passed").mkdir()
    log = folder / "scenarios.log"
    arguments = Path(program.__file__), servers[0].address, folder, clicks, *names
    with launch.torchrun(environment, log, *arguments) as process:
        process.wait()

    def check(name, ranks=(0, 1, 2, 3)):
        if all((folder / "passed" / f"{name}.{rank}").exists() for rank in ranks):
            return
        first = next((n for n in names if not (folder / "passed" / f"{n}.0").exists()), name)
        pytest.fail(log.read_text() if first == name else f"not reached: {first} failed", False)

    return check


@pytest.mark.parametrize("name", program.SCENARIOS)
def test_ranks(assert_passed, name):
    assert_passed(name)


def test_a_dead_rank_fails_the_others_and_one_process_resumes(assert_passed, servers, folder):
    assert_passed("death", ranks=(0, 1, 3))
    with rowbank.connect(servers[1].address) as bank:
        run = lifetime.Run(bank, "doomed")
        assert run.table.describe().step == 7
        run.train(range(run.load(folder / "doomed"), 6))
        expected = torch.load(folder / "uninterrupted")
        torch.testing.assert_close(run.numbers(), expected, rtol=0, atol=1e-5)


def test_the_click_model_matches_one_process_and_repeats_its_bits_through_a_crash(
    assert_passed, servers, environment, clicks, folder
):
    assert_passed(CLICK_SCENARIO)
    log = folder / "click.log"
    arguments = *lifetime.click_arguments(clicks, servers[0].address), "--compare"
    with rowbank.connect(servers[0].address) as bank:
        first, old = lifetime.click_rows(bank), bank.table("example_C26")
        steps = old.describe().step
        with launch.torchrun(environment, log, ROOT / "examples/click_model.py", *arguments) as job:

            def under_way():
                assert job.poll() is None, log.read_text()
                return 3 <= bank.tables()[old.name].step < steps

            wait_until(under_way, 240)
            servers[1].kill()
            servers[1].launch()
            assert job.wait() == 0, log.read_text()
        assert bank.table(old.name) != old
        assert len(first) > 1000
        assert lifetime.click_rows(bank) == first
    output = log.read_text()
    assert float(re.search(r"rows differ by at most (\S+)", output)[1]) < 1e-5
    ours, theirs = (re.findall(f"^{n} +(.*)", output, re.M) for n in ("rowbank", "in process"))
    assert len(ours) == 1
    assert ours == theirs


def test_without_a_process_group_only_a_lone_process_steps_alone(make_table, monkeypatch):
    layer = rb.Embedding(make_table())
    insistent, asynchronous = (rb.Optimizer(layer, synchronous=one) for one in (True, False))
    default = rb.Optimizer(layer)
    layer([1]).sum().backward()
    with pytest.raises(rowbank.FailedPreconditionError, match="init_process_group"):
        insistent.step()
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(rowbank.FailedPreconditionError, match="synchronous=False"):
        default.step()
    asynchronous.step()
    monkeypatch.setenv("WORLD_SIZE", "1")
    default.step()
    assert column(layer.table, [1]) == [-2]
    for options in ({"synchronous": "no"}, {"process_group": [0, 1]}):
        with pytest.raises(rowbank.InvalidTypeError, match=next(iter(options))):
            rb.Optimizer(layer, **options)
