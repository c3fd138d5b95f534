"""Changing a live table, and freezing it."""

import concurrent.futures
import json
import logging
import pickle
import subprocess

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import rowbank
from rowbank._programs import path_of
from support import Server, run, unit_table, wait_until


@pytest.fixture
def other(server):
    with rowbank.connect(server) as connection:
        yield connection


def column(table, ids):
    return table.lookup(ids)[:, 0].tolist()


def test_a_new_rate_and_decay_reach_the_open_handles_of_other_clients(make_table, other):
    table = make_table()
    ids, ones = np.arange(40), np.ones((40, 1))
    table.push(ids, ones)
    info = other.table(table.name).alter(lr=0.5, weight_decay=0.25)
    assert (info.rows_stored, info.step, info.altered) == (40, 1, ("lr", "weight_decay"))
    table.push(ids, ones)
    assert column(table, ids) == [-1 - 0.5 * (1 + 0.25 * -1)] * 40
    table.push([99], [[1]], lr=2)
    assert column(table, [99]) == [-2]

    assert table.optimizer.lr == 1
    table.describe()
    assert table.optimizer == rowbank.SGD(lr=0.5, weight_decay=0.25)
    assert table.bank.table(table.name) == table
    assert table.bank.table(table.name).optimizer.lr == 0.5


def test_an_alteration_comes_after_the_pushes_begun_before_it(make_table):
    table = make_table()
    for _ in range(8):
        table.push_async([1], [[1]])
    table.alter(frozen=True)
    assert column(table, [1]) == [-8]


def test_a_resumed_trainer_opens_an_altered_table_with_its_old_spec(bank, new_name, caplog):
    name = new_name()
    unit_table(bank, name, admit_after=2).alter(lr=0.5, admit_after=3)
    bank.table(name).alter(lr=0.25)
    with caplog.at_level(logging.WARNING):
        assert unit_table(bank, name, admit_after=2).optimizer.lr == 0.25
    assert "lr=0.25, admit_after=3" in caplog.text
    with pytest.raises(rowbank.AlreadyExistsError, match=r"spec: expire_after_steps is 0, not 5\."):
        unit_table(bank, name, admit_after=2, expire_after_steps=5)
    fresh = unit_table(bank, name, reset=True).describe()
    assert (fresh.optimizer.lr, fresh.admit_after, fresh.altered) == (1, 1, ())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lr": -1}, "lr is -1"),
        ({"lr": float("nan")}, "finite"),
        ({"weight_decay": -1}, "weight_decay is -1"),
        ({"admit_after": 0}, "admit_after"),
        ({"admit_after": 1001}, "from 1 to 1000"),
        ({"admit_window": 2**40}, "admit_window"),
        ({"expire_after_steps": -1}, "expire_after_steps"),
        ({"expire_after_seconds": 0.5}, "expire_after_seconds"),
        ({"keep_changes_seconds": 2**32}, "keep_changes_seconds"),
        ({"frozen": "no"}, "True or False"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(make_table, settings, cause):
    table = make_table()
    before = table.describe()
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{table.name}.*{cause}"):
        table.alter(**{"lr": 0.5, **settings})
    assert table.describe() == before
    if not settings.keys() & {"lr", "weight_decay"}:
        with pytest.raises(rowbank.InvalidArgumentError, match=cause):
            make_table(**settings)


def test_an_old_handle_cannot_alter_the_table_that_replaced_its_own(bank, make_table):
    old = make_table()
    new = unit_table(bank, old.name, reset=True)
    with pytest.raises(rowbank.NotFoundError):
        old.alter(frozen=True)
    assert not new.describe().frozen


def test_a_frozen_table_refuses_every_write_and_all_that_comes_with_it(bank, make_table, other):
    table, beside = make_table(rows=100), make_table()
    table.assign([1], [[5]])
    other.table(table.name).alter(frozen=True)
    ids, ones = np.arange(40), np.ones((40, 1))
    for write in (
        lambda: table.push(ids, ones),
        lambda: table.push_async(ids, ones).result(),
        lambda: table.assign(ids, ones),
        lambda: table.scatter_add(ids, ones),
        lambda: table.scatter_sub(ids, ones),
        lambda: table.delete(ids),
        lambda: bank.push({beside: (ids, ones), table: ([1], [[1]])}),
    ):
        with pytest.raises(rowbank.FrozenError, match=f"{table.name}' is frozen") as caught:
            write()
        assert caught.value.outcome == rowbank.WriteOutcome.NOT_APPLIED
    with pytest.raises(rowbank.FailedPreconditionError, match="frozen"):
        table.prune(0.5)
    assert (column(table, [1, 2]), table.describe().step, len(beside)) == ([5, 0], 0, 0)
    assert table.frozen
    assert pickle.loads(pickle.dumps(table)).frozen

    other.table(table.name).alter(frozen=False)
    table.push([1], [[1]])
    assert column(table, [1]) == [4]


def test_a_freeze_never_leaves_half_a_push(make_table, other):
    table = make_table(dim=256)
    operator = other.table(table.name)
    ids, ones = np.arange(20_000), np.ones((20_000, 256), np.float32)  # In more than 8 messages.
    pushes = 0

    def train():
        nonlocal pushes
        with pytest.raises(rowbank.FrozenError):  # noqa: PT012
            for _ in range(1000):
                table.push(ids, ones)
                pushes += 1

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for _ in range(4):
            trainer = pool.submit(train)
            wait_until(lambda: operator.describe().step > pushes)  # One is under way.
            operator.alter(frozen=True)
            seen = np.unique(operator.lookup(ids)[:, 0]).tolist()
            trainer.result()
            assert seen == [-pushes]
            operator.alter(frozen=False)


def test_a_sparse_variable_takes_a_rate_and_a_freeze_but_no_policy_for_rows(bank, new_name):
    variable = bank.create_sparse(new_name(), np.eye(2), optimizer=rowbank.SGD(lr=1))
    variable.alter(lr=0.25)
    variable.push([0], [[1, 1]])
    assert variable.to_dense().tolist() == [[0.75, 0], [0, 1]]
    with pytest.raises(rowbank.InvalidArgumentError, match="not for a sparse variable"):
        variable.alter(expire_after_steps=5)
    variable.alter(frozen=True)
    with pytest.raises(rowbank.FrozenError):
        variable.push([0], [[1, 1]])


def test_a_prune_keeps_a_rate_that_another_client_set(make_table, other):
    table = make_table(rows=4, expire_after_steps=9)
    with pytest.raises(rowbank.FailedPreconditionError, match="lets rows expire"):
        table.prune(0.5)
    other.table(table.name).alter(lr=0.25, expire_after_steps=0)
    assert table.prune(0.5).optimizer.lr == 0.25


def test_alterations_outlast_a_crash_a_snapshot_and_a_backup(tmp_path, bank, new_name, monkeypatch):
    settings = {"admit_after": 2, "expire_after_steps": 50, "keep_changes_seconds": 60}
    name = new_name()
    monkeypatch.setenv("ROWBANK_TEST_KILL_AT", "alter.logged:1")
    server = Server(tmp_path / "data")
    monkeypatch.delenv("ROWBANK_TEST_KILL_AT")
    try:
        with rowbank.connect(server.address) as own:
            table = unit_table(own, name)
            table.assign([1], [[5]])
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                altering = pool.submit(table.alter, lr=0.5, **settings)
                server.process.wait(60)  # With the change on shard 0 alone.
                server.kill()
                server.start()
                altering.result()
            table.push(np.arange(2, 40), np.ones((38, 1)))  # Only counted.
            wanted = table.alter(frozen=True)
            assert (wanted.optimizer.lr, wanted.rows_stored) == (0.5, 1)
            server.kill()
            server.start()
            assert table.describe() == wanted

            own.snapshot("frozen")
            own.backup(tmp_path / "backup")
            table.alter(lr=2, frozen=False)
            table.alter(frozen=True)
            own.restore("frozen")
            assert own.table(name).describe() == wanted
    finally:
        server.kill()
    bank.restore_backup(tmp_path / "backup")
    restored = unit_table(bank, name)
    assert (restored.describe(), column(restored, [1])) == (wanted, [5])
    with pytest.raises(rowbank.FrozenError):
        restored.delete([1])


def test_a_plain_client_alters_and_sweeps(server, new_name):
    with grpc.insecure_channel(server, [("grpc.enable_http_proxy", 0)]) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        methods = pool.FindServiceByName("rowbank.v1.Rowbank").methods_by_name

        def call(method, **fields):
            request = message_factory.GetMessageClass(methods[method].input_type)(**fields)
            reply = channel.unary_unary(f"/rowbank.v1.Rowbank/{method}")(
                request.SerializeToString()
            )
            return message_factory.GetMessageClass(methods[method].output_type).FromString(reply)

        def push(row, sequence):
            tables = [{"table": name, "indices": [row], "values": [1]}]
            call("Push", tables=tables, write_id={"client": name, "sequence": sequence})

        def read(row):
            return call("Lookup", tables=[{"table": name, "ids": [row]}]).tables[0].values[0]

        name = new_name()
        spec = {"name": name, "dim": 1, "optimizer": {"sgd": {"lr": 1}}, "init": {"zeros": {}}}
        call("CreateTable", spec={**spec, "admit_after": 2})
        push(7, 1)
        push(7, 1)
        assert read(7) == 0  # The repeat has not counted.
        push(7, 2)
        assert read(7) == -1

        table = call("AlterTable", table=name, alteration={"frozen": True}).table
        assert (table.spec.frozen, table.spec.admit_after, table.rows_stored) == (True, 2, 1)
        push(7, 2)  # A repeat is still answered as applied.
        for refused, code in (
            (lambda: push(7, 3), "FAILED_PRECONDITION"),
            (lambda: call("AlterTable", table=name, alteration={"lr": -1}), "INVALID_ARGUMENT"),
            (lambda: call("AlterTable", table=name, generation=table.generation + 1), "NOT_FOUND"),
        ):
            with pytest.raises(grpc.RpcError) as caught:
                refused()
            assert caught.value.code().name == code

        call("AlterTable", table=name, alteration={"frozen": False, "expire_after_steps": 1})
        push(8, 4)
        assert read(7) == -1
        push(9, 5)
        assert read(7) == 0
        call("SweepTable", table=name)
        assert call("DescribeTable", table=name).table.rows_stored == 0


def test_the_cli_creates_describes_alters_and_sweeps(server, bank, new_name):
    def cli(line, status=0):
        command = [path_of("rowbank"), *line.split(), f"--server={server}"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == status, done
        return json.loads(done.stdout) if "--json" in line else done.stdout + done.stderr

    name = new_name()
    create = f"create {name} --dim 1 --lr 0.5 --admit-after 3 --expire-after 30d --keep-changes 90m"
    made = cli(create + " --json")
    assert (made["expire_after_seconds"], made["keep_changes_seconds"]) == (30 * 86_400, 5400)
    shown = cli(f"describe {name}")
    assert "after 3 pushes" in shown
    assert "after 30d without a write" in shown

    bank.table(name).assign([1], [[1]])
    assert "lr from 0.5 to 0.25, frozen from false to true" in cli(
        f"alter {name} --lr .25 --freeze"
    )
    assert "these settings already" in cli(f"alter {name} --freeze")
    assert "stays as it has been altered: lr from 0.5 to 0.25" in cli(create)
    assert cli(f"alter {name} --unfreeze --expire-after 0 --json")["expire_after_seconds"] == 0
    assert "these settings already" in cli(f"alter {name} --expire-after 0s")
    assert "--yes" in cli(f"alter {name} --expire-after-steps 1", status=2)
    cli(f"alter {name} --expire-after-steps 1 --yes")
    bank.table(name).push([2], [[1]], step=2)
    assert cli(f"sweep {name} --json")["rows_stored"] == 0

    for wrong in ("", "--freeze --unfreeze", "--lr -1", "--expire-after 1.5", "--expire-after d"):
        cli(f"alter {name} {wrong}", status=2)
    assert "is not a time" in cli(f"alter {name} --keep-changes 12h1d", status=2)
    assert "there is no table" in cli("alter missing --freeze", status=1)


def test_a_bounded_table_grows_for_every_client_and_never_shrinks(bank, make_table, other):
    table = make_table(rows=4)
    seen = other.table(table.name)
    table.push([3], [[1]])
    assert table.alter(rows=10).rows == 10
    table.push([9], [[2]])
    assert seen.describe().rows == 10
    assert column(seen, [3, 8, 9]) == [-1, 0, -2]
    assert unit_table(bank, table.name, rows=4) == table
    with pytest.raises(rowbank.InvalidArgumentError, match="rows"):
        table.alter(rows=9)
    with pytest.raises(rowbank.InvalidArgumentError, match="rows"):
        make_table().alter(rows=9)


@pytest.mark.parametrize("keys", ["integer", "string"])
def test_another_optimizer_keeps_the_values_and_starts_with_fresh_state(make_table, other, keys):
    names = [1, 2] if keys == "integer" else ["a", "b"]
    table = make_table(optimizer=rowbank.SGD(lr=1, momentum=0.5), keys=keys)
    stale = other.table(table.name)
    table.push(names, [[1], [2]])
    info = table.alter(optimizer=rowbank.Adagrad(lr=0.5, initial_accumulator_value=9))
    assert (info.step, info.rows_stored, type(table.optimizer)) == (0, 2, rowbank.Adagrad)
    table.push(names[:1], [[4]])
    assert column(table, names) == pytest.approx([-1 - 0.5 * 4 / 5, -2])
    with pytest.raises(rowbank.NotFoundError, match="another optimizer"):
        stale.push(names, [[1], [2]])


def test_the_cli_alters_rows_and_the_optimizer(server, make_table):
    table = make_table(rows=4)
    table.push([3], [[1]])
    options = "--rows=6", "--optimizer=adam", "--lr=0.5", "--yes", f"--server={server}"
    run([path_of("rowbank"), "alter", table.name, *options])
    table = table.bank.table(table.name)
    assert (table.rows, table.optimizer, column(table, [3, 5])) == (6, rowbank.Adam(0.5), [-1, 0])


def test_a_push_may_bring_settings_of_its_own_but_no_other_rule(bank, make_table):
    table = make_table(optimizer=rowbank.SGD(lr=1, momentum=0.5))
    table.push([1], [[4]])
    bank.push({table: ([1], [[1]])}, optimizer=rowbank.SGD(lr=2, momentum=0.25))
    assert column(table, [1]) == [-4 - 2 * (0.25 * 4 + 1)]
    for rule in (rowbank.Adagrad(), rowbank.SGD()):
        with pytest.raises(rowbank.InvalidArgumentError, match="optimizer"):
            bank.push({table: ([1], [[1]])}, optimizer=rule)
    assert table.describe().optimizer == rowbank.SGD(lr=1, momentum=0.5)
