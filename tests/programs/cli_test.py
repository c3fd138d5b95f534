"""The `rowbank` program, against a real server."""

import json
import os
import pty
import signal
import socket
import subprocess

from common import BIN, Case, main

SMALL_BENCH = ("bench", "--rows=3000", "--dim=8", "--ids=500", "--warmup=2")


class Usage(Case):
    def setUp(self):
        super().setUp()
        # A port that is ours, and on which nothing listens.
        closed = self.enterContext(socket.socket())
        closed.bind(("127.0.0.1", 0))
        os.environ["ROWBANK_SERVER"] = self.address = f"127.0.0.1:{closed.getsockname()[1]}"

    def test_it_tells_its_version(self):
        self.assertRegex(self.rowbank("--version").stdout, r"^rowbank \d+\.\d+\.\d+\n$")

    def test_wrong_usage_exits_with_2_and_names_the_cause(self):
        for line, cause in {
            "": "a command is required",
            "tabels": "unknown command 'tabels'",
            "tables --wide": "unknown option '--wide'",
            "tables --token=secret": "unknown option '--token'",
            "tables a extra": "unexpected argument 'extra'",
            "tables --timeout soon": "'soon'",
            "tables --timeout 0": "positive",
            "tables --server nowhere": "nowhere",
            "describe": "TABLE",
            "get t": "KEY",
            "create t": "--dim",
            "create t --dim 0": "between 1 and",
            "create t --dim 4 --rows -1": "--rows",
            "create t --dim 4 --seed -1": "--seed",
            "create t --dim 4 --dtype int8": "float32, float16, bfloat16",
            "create t --dim 4 --lr nan": "finite",
            "create t --dim 4 --lr 0,05": "'0,05'",
            "create t --dim 4 --lr -1": "lr",
            "create t --dim 4 --optimizer adagard": "rowwise_adagrad",
            "create t --dim 4 --momentum 0.9": "--momentum is not a setting of adagrad",
            "create t --dim 4 --nesterov": "--nesterov is not a setting of adagrad",
            "create t --dim 4 --init zeros --init-std 1": "--init-std is not a setting of zeros",
            "create t --dim 4 --rows 3 --padding-id 3": "padding",
            "bench --steps 0": "--steps",
        }.items():
            with self.subTest(line):
                run = self.rowbank(*line.split(), status=2)
                self.assert_says(run.stderr, cause, "--help")
                self.assertEqual(run.stdout, "")

    def test_an_unreachable_server_is_named(self):
        self.assertIn(self.address, self.rowbank("tables", status=1).stderr)
        self.assertIn(self.address, self.rowbank("ping", "--timeout=200ms", status=1).stderr)

    def test_typed_text_cannot_drive_the_terminal(self):
        for arguments in (["\x1b[2J"], ["get", "t", "-\x1b[2J"], ["create", "\x1b[2J", "--dim=1"]):
            self.assertNotIn("\x1b", self.rowbank(*arguments, status=2).stderr)


class WithServer(Case):
    def setUp(self):
        super().setUp()
        self.start_server()

    def names(self):
        return [table["name"] for table in self.json("tables")]


class Tables(WithServer):
    def test_every_field_of_a_spec_reaches_the_server(self):
        line = """create t --dim 010 --rows 1000000000 --padding-id 5 --seed 18446744073709551615
            --optimizer sgd --lr 0.5 --momentum 0.9 --nesterov --weight-decay 1e-4
            --dtype bfloat16
            --decoupled-weight-decay --max-norm 2 --init uniform --init-low -0.25 --init-high 1"""
        self.rowbank(*line.split())
        table = self.json("describe", "t")
        del table["id"], table["generation"]
        optimizer = {"name": "sgd", "lr": 0.5, "momentum": 0.9, "nesterov": True}
        optimizer |= {"weight_decay": 1e-4, "decoupled_weight_decay": True, "max_norm": 2}
        expected = {"name": "t", "dim": 10, "rows": 10**9, "padding_id": 5, "seed": 2**64 - 1}
        expected |= {"optimizer": optimizer, "init": {"name": "uniform", "low": -0.25, "high": 1}}
        expected |= {"dtype": "bfloat16", "nnz": None, "keys": "integer", "padding_key": None}
        expected |= {"admit_after": 1, "admit_window": 2**22, "keep_changes_seconds": 0}
        expected |= {"expire_after_steps": 0, "expire_after_seconds": 0}
        expected |= {"frozen": False, "altered": [], "namespace": "default", "writers": []}
        self.assertEqual(table, {**expected, "rows_stored": 0, "step": 0})
        self.assertRegex(self.rowbank("describe", "t").stdout, r"(?m)^rows +1,000,000,000$")

    def test_every_number_of_every_optimizer_has_an_option(self):
        for name in ("sgd", "adagrad", "rowwise_adagrad", "adam", "rowwise_adam", "ftrl"):
            create = ("create", name, "--dim=2", "--optimizer", name, "--reset")
            wanted = self.json(*create)["optimizer"]
            numbers = [key for key, value in wanted.items() if isinstance(value, float)]
            wanted |= {key: (-1 if wanted[key] < 0 else 1) / n for n, key in enumerate(numbers, 2)}
            options = [f"--{key.replace('_', '-')}={wanted[key]}" for key in numbers]
            self.assertEqual(self.json(*create, *options)["optimizer"], wanted)

    def test_creating_again_opens_refuses_or_resets(self):
        first = self.json("create", "t", "--dim=4")
        self.assertTrue(first["created"])
        self.assertEqual(self.json("create", "t", "--dim=4"), {**first, "created": False})
        self.assertIn("exists", self.rowbank("create", "t", "--dim=4").stdout)
        self.assert_says(self.rowbank("create", "t", "--dim=8", status=1).stderr, "dim", "4", "8")
        self.assertEqual(self.json("describe", "t")["id"], first["id"])
        reset = self.json("create", "t", "--dim=8", "--reset")
        self.assertEqual((reset["dim"], reset["created"]), (8, True))

    def test_tables_line_up_whatever_their_names(self):
        self.assertEqual(self.json("tables"), [])
        self.rowbank("create", "利用者", "--dim=128", "--rows=50000", "--optimizer=sgd")
        self.rowbank("create", "café", "--dim=4")
        self.assertEqual(
            self.rowbank("tables").stdout.splitlines(),
            [
                "NAME    DIM    ROWS  STORED  STEP  OPTIMIZER",
                "café      4    open       0     0  adagrad(lr=0.01)",
                "利用者  128  50,000       0     0  sgd(lr=0.001)",
            ],
        )

    def test_a_table_may_be_named_like_a_command_or_an_option(self):
        for name in ("tables", "bench", "--json", "[a,b]", "a b/../c", "-1"):
            self.rowbank("create", "--dim=1", "--init=zeros", "--", name)
            self.assertEqual(self.names(), [name])
            self.assertEqual(self.rowbank("get", "--", name, "3").stdout, "3  0\n")
            self.rowbank("drop", "--yes", "--", name)
        self.rowbank("create", "ping", "--dim=1")
        self.assertEqual(self.json("describe", "ping")["name"], "ping")

    def test_get_takes_any_int64_and_prints_short_floats(self):
        self.rowbank(*"create t --dim 2 --init constant --init-value 0.1 --padding-id -1".split())
        ids = [7, -1, -(2**63), 2**63 - 1, 7]
        self.assertEqual(
            self.json("get", "t", *map(str, ids))["rows"],
            [{"id": i, "values": [0, 0] if i == -1 else [0.1, 0.1]} for i in ids],
        )
        text = self.rowbank("get", "t", "-1", "100").stdout
        self.assertEqual(text, " -1    0    0\n100  0.1  0.1\n")

    def test_get_refuses_what_is_no_id_in_a_table_of_ids(self):
        self.rowbank("create", "t", "--dim=2")
        for word, cause in (("1.5", "not a whole number"), (str(2**63), str(2**63 - 1))):
            self.assert_says(self.rowbank("get", "t", word, status=2).stderr, "integer ids", cause)

    def test_a_failure_exits_with_1_and_names_the_cause(self):
        self.rowbank("create", "small", "--dim=2", "--rows=3")
        self.assert_says(self.rowbank("get", "small", "999", status=1).stderr, "small", "999")
        for line in ("describe absent", "get absent 1", "drop absent", "drop absent --yes"):
            self.assertIn("absent", self.rowbank(*line.split(), status=1).stderr)

    def test_output_that_cannot_be_written_is_a_failure(self):
        run = self.run_command("sh", "-c", '"$0" tables >/dev/full', BIN / "rowbank", status=1)
        self.assertIn("cannot write", run.stderr)

    def test_drop_without_a_terminal_needs_yes(self):
        self.rowbank("create", "t", "--dim=2")
        self.assertIn("--yes", self.rowbank("drop", "t", status=2).stderr)
        self.assertEqual(self.names(), ["t"])
        self.assertEqual(self.json("drop", "t", "--yes"), {"name": "t", "dropped": True})
        self.assertEqual(self.names(), [])

    def test_drop_on_a_terminal_asks(self):
        self.rowbank("create", "t", "--dim=2")
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        for typed, status, left in ((b"\n", 1, ["t"]), (b"no\n", 1, ["t"]), (b"Y\n", 0, [])):
            os.write(keyboard, typed)
            self.assertIn("[y/N]", self.rowbank("drop", "t", stdin=terminal, status=status).stderr)
            self.assertEqual(self.names(), left)

    def test_common_options_stand_anywhere_and_beat_the_environment(self):
        os.environ["ROWBANK_SERVER"] = "not an address"
        server = f"--server={self.address}"
        for words in ([server, "--json", "ping"], ["--json", "ping", server]):
            answer = json.loads(self.rowbank(*words).stdout)
            self.assertEqual((answer["servers"], answer["shards"]), ([self.address], 2))


class Bench(WithServer):
    def test_it_reports_and_removes_only_its_own_table(self):
        self.rowbank("create", "bench", "--dim=2")
        result = self.json(*SMALL_BENCH, "--steps=9", "--optimizer=adam", "--uniform")
        self.assertEqual((result["steps"], result["optimizer"]), (9, "adam"))
        self.assertAlmostEqual(result["mean_ms"], result["lookup_ms"] + result["push_ms"])
        self.assertTrue(0 < result["median_ms"] <= result["p99_ms"])
        self.assert_says(self.rowbank(*SMALL_BENCH, "--no-fill").stdout, "3,000 x 8", "p99")
        self.assertEqual(self.names(), ["bench"])

    def test_it_runs_in_half_precision(self):
        result = self.json(*SMALL_BENCH, "--steps=2", "--dtype=float16", "--wire-dtype=bfloat16")
        self.assertEqual((result["dtype"], result["wire_dtype"]), ("float16", "bfloat16"))

    def start_long_bench(self):
        command = (BIN / "rowbank", *SMALL_BENCH, "--ids=2", "--steps=1000000", "--timeout=2")
        bench = self.start(*command, stderr=subprocess.PIPE)
        self.wait_until(lambda: any(table["step"] > 5 for table in self.json("tables")))
        return bench

    def test_an_interrupt_removes_the_filled_table(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            bench = self.start_long_bench()
            self.assertEqual(self.json("tables")[0]["rows_stored"], 3000)
            bench.send_signal(number)
            self.assertEqual(bench.wait(60), 1)
            self.assertIn("interrupted", bench.stderr.read())
            self.assertEqual(self.names(), [])

    def test_a_table_that_cannot_be_removed_is_named(self):
        bench = self.start_long_bench()
        (name,) = self.names()
        self.server.kill()
        self.assertEqual(bench.wait(60), 1)
        self.assert_says(bench.stderr.read(), f"rowbank drop {name}", self.address)

    def test_a_workload_too_large_for_memory_is_refused(self):
        run = self.rowbank("bench", "--steps=1000000000", status=2)
        self.assert_says(run.stderr, "memory", "--steps")


if __name__ == "__main__":
    main()
