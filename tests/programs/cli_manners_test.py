"""The help, suggestions and questions of `rowbank`, its keys, and completion in real shells."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess

from common import BIN, Case, main

ODD_NAME = "a b:$(touch made)'c"


class Manners(Case):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.rowbank("create", "users", "--dim=1")

    def offered(self, line):
        """What completion offers at the end of the line."""
        lines = self.rowbank("__complete", "fish", f"rowbank {line}").stdout.splitlines()
        return [line.split("\t")[0] for line in lines[1:]]

    def commands(self, parent=()):
        """Every command that the help lists."""
        listed = re.search(r"(?m)^Commands:\n((?:  .*\n)+)", self.rowbank("help", *parent).stdout)
        names = re.findall(r"(?m)^  (\S+)", listed[1]) if listed else []
        if names:
            self.assertEqual(self.offered(" ".join([*parent, ""])), names)
        for name in names:
            yield (*parent, name)
            if not parent:
                yield from self.commands((name,))

    def test_every_command_has_json_and_examples_that_use_its_options(self):
        commands = list(self.commands())
        self.assertLessEqual({("get",), ("snapshot", "diff"), ("completion",)}, set(commands))
        for command in commands:
            with self.subTest(command):
                usage, examples = self.rowbank(*command, "--help").stdout.split("Examples:\n")
                self.assertIn(f"rowbank {' '.join(command)}", examples)
                options = self.offered(f"{' '.join(command)} --")
                self.assertLessEqual({"--json", "--server", "--help"}, set(options))
                for option in options:
                    self.assertIn(option, usage)
                for option in re.findall(r" (--\w[\w-]*)", examples):
                    self.assertRegex(usage, rf"{option}\b")

    def test_a_mistyped_name_gets_a_suggestion(self):
        self.rowbank("snapshot", "create", "epoch-3")
        for line, (status, meant) in {
            "tabels": (2, "tables"),
            "help snapshots": (2, "snapshot"),
            "snapshot lsit": (2, "list"),
            "desc users": (2, "describe"),
            "tables --jsno": (2, "--json"),
            "create t --dim 1 --weight_decay=1": (2, "--weight-decay"),
            "create t --dim 1 --optimizer adagard": (2, "adagrad"),
            "create t --dim 1 --keys str": (2, "string"),
            "describe usres": (1, "users"),
            "get Users 1": (1, "users"),
            "drop user --yes": (1, "users"),
            "snapshot diff epoch3": (1, "epoch-3"),
            "snapshot delete epoch_3": (1, "epoch-3"),
            "snapshot restore epoch-3 --table user": (1, "users"),
        }.items():
            with self.subTest(line):
                said = self.rowbank(*line.split(), status=status).stderr
                self.assertIn(f"; did you mean '{meant}'?", said)
        self.assertNotIn("mean", self.rowbank("describe", "items", status=1).stderr)
        self.assertNotIn("mean", self.rowbank("frobnicate", status=2).stderr)

    def test_a_reset_and_a_replacement_ask_on_a_terminal(self):
        self.rowbank("snapshot", "create", "s")
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        for line, show in (
            ("create users --dim=1 --reset", ("tables",)),
            ("snapshot create s --replace", ("snapshot", "list")),
        ):
            for typed, status in ((b"n\n", 1), (b"y\n", 0)):
                before = self.json(*show)
                os.write(keyboard, typed)
                said = self.rowbank(*line.split(), stdin=terminal, status=status).stderr
                self.assertIn("[y/N]", said)
                self.assertEqual(self.json(*show) == before, status == 1)
            self.assertEqual(self.rowbank(*line.split(), "--yes", stdin=terminal).stderr, "")
        self.assertEqual(
            self.rowbank("create", "t", "--dim=1", "--reset", stdin=terminal).stderr, ""
        )

    def test_keys_are_taken_as_typed_and_cannot_drive_the_terminal(self):
        spec = ["--dim=1", "--keys=string", "--init=constant", "--init-value=1"]
        table = self.json("create", "w", *spec, "--padding-key", "[PAD]")
        self.assertEqual((table["keys"], table["padding_key"]), ("string", "[PAD]"))
        keys = [
            "[PAD]",
            "[a,b]",
            "",
            "++",
            "{}",
            "%%",
            "top",
            "007",
            "-1",
            "猫猫",
            "\x1b]0;x\a\u202e",
        ]
        rows = self.json("get", "w", *keys)["rows"]
        self.assertEqual([row["key"] for row in rows], keys)
        self.assertEqual([row["values"][0] for row in rows], [0] + [1] * (len(keys) - 1))
        self.assertEqual(self.json("get", "w", b"\xffa")["rows"][0]["key_hex"], "ff61")
        self.assertEqual(
            self.rowbank(
                "get", "--", "w", "猫猫", "", "-ing", "\x1b[J", b"\xff"
            ).stdout.splitlines(),
            ["猫猫    1", "''      1", "-ing    1", r"\x1b[J  1", r"\xff    1"],
        )
        self.assertIn("put --", self.rowbank("get", "w", "-ing", status=2).stderr)
        self.assertEqual(self.rowbank("get", "w", "--", "-ing").stdout, "-ing  1\n")
        self.assertEqual(
            self.rowbank("get", "w", "a", "--", "-b", "--").stdout, "a   1\n-b  1\n--  1\n"
        )

    def test_completion_follows_the_line(self):
        self.rowbank("snapshot", "create", "epoch-3")
        del os.environ["ROWBANK_SERVER"]
        for line, expected in {
            "--json sn": ["snapshot"],
            "help snapshot re": ["restore"],
            "create t --optimizer rowwise_ada": ["rowwise_adagrad", "rowwise_adam"],
            "create t --keys=s": ["--keys=string"],
            "describe --timeout 5 ": ["users"],
            "get users ": [],
            "drop users --y": ["--yes"],
            "snapshot diff epoch-3 e": ["epoch-3"],
            "backup here --snapshot ": ["epoch-3"],
        }.items():
            with self.subTest(line):
                self.assertEqual(self.offered(f"--server={self.address} {line}"), expected)
        self.server.kill()
        self.assertEqual(self.offered(f"describe --server {self.address} u"), [])

    def type_into(self, shell, setup):
        """Presses Tab in lines, and checks the arguments that the shell then passes."""
        if not shutil.which(shell[0]):
            self.skipTest(f"needs {shell[0]}")
        self.rowbank("create", ODD_NAME, "--dim=1")
        (self.tmp / "some-backup").mkdir()
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        path = f"{BIN}:{os.environ['PATH']}"
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        environment = {"PATH": path, "HOME": self.tmp, "TERM": "xterm", "LANG": "C.UTF-8"}
        environment["ROWBANK_SERVER"] = self.address
        # fish would scan the manual pages in the background at its first start.
        (self.tmp / ".local/share/fish/generated_completions").mkdir(parents=True)
        command = ["setsid", "--ctty", *shell]
        process = subprocess.Popen(command, cwd=self.tmp, env=environment, **streams)
        self.enterContext(process)
        self.addCleanup(process.kill)
        os.close(terminal)

        def enter(keys):
            """Returns the words that `show` is given."""
            os.write(keyboard, keys.encode() + b"\n")
            seen = b""
            while not (shown := re.search(rb"<<(.*)>>\r", seen)):
                self.assertTrue(select.select([keyboard], [], [], 60)[0], seen)
                seen += os.read(keyboard, 4096)
            return shlex.split(shown[1].decode())

        show = self.tmp / "show"
        show.write_text(
            '#!/bin/bash\nprintf "<%s" "<"; printf "%q " "$@"; printf ">%s\\n" ">"\n', "utf-8"
        )
        show.chmod(0o755)
        enter(f"{setup}; ./show ready")
        for typed, expected in {
            "snaps\tcr\t": ["snapshot", "create"],
            f"--server {self.address} describe us\t": [
                "--server",
                self.address,
                "describe",
                "users",
            ],
            "drop a\t--y\t": ["drop", ODD_NAME, "--yes"],
            "drop a\\ b:\t": ["drop", ODD_NAME],
            "backup d --table=us\t": ["backup", "d", "--table=users"],
            "restore some\t": ["restore", "some-backup"],
        }.items():
            with self.subTest(typed):
                # Ctrl-A goes to the start of the line.
                words = enter(f"rowbank {typed}\x01./show ")
                self.assertEqual([word.rstrip("/") for word in words[1:]], expected)
        self.assertFalse((self.tmp / "made").exists())

    def test_bash_completes(self):
        self.type_into(["bash", "--norc"], "source <(rowbank completion bash)")

    def test_zsh_completes(self):
        (self.tmp / "_rowbank").write_text(self.rowbank("completion", "zsh").stdout)
        self.type_into(["zsh", "-f"], "bindkey -e; fpath+=~; autoload compinit; compinit -u -D")

    def test_fish_completes(self):
        self.type_into(["fish"], "rowbank completion fish | source")


if __name__ == "__main__":
    main()
