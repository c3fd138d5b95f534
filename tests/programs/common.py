"""What the tests of whole programs share. They need only the standard library; CTest runs them."""

import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
BIN = BUILD / "bin"
SKIPPED = 77


class Case(unittest.TestCase):
    def setUp(self):
        self.tmp = Path(self.enterContext(tempfile.TemporaryDirectory()))
        kept = {k: v for k, v in os.environ.items() if not k.startswith("ROWBANK_")}
        self.enterContext(mock.patch.dict(os.environ, kept, clear=True))

    def run_command(self, *command, status=0, **options):
        """Returns both outputs of a command, which must exit with `status`."""
        options.setdefault("stdin", subprocess.DEVNULL)
        run = subprocess.run(
            command, capture_output=True, text=True, timeout=240, check=False, **options
        )
        self.assertEqual(run.returncode, status, f"{command}\n{run.stdout}{run.stderr}")
        return run

    def start(self, *command, **options):
        """Starts a process that ends with the test at the latest."""
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start_server(self, folder=BIN):
        """Starts a lone server, which later commands find through ROWBANK_SERVER."""
        flags = ["--listen=127.0.0.1:0", "--data", self.tmp / "data", "--shards=2"]
        self.server = self.start(folder / "rowbank-server", *flags)
        self.address = self.server.stdout.readline().split()[-1]
        os.environ["ROWBANK_SERVER"] = self.address

    def rowbank(self, *arguments, **options):
        return self.run_command(BIN / "rowbank", *arguments, **options)

    def json(self, *arguments):
        return json.loads(self.rowbank(*arguments, "--json").stdout)

    def assert_says(self, text, *phrases):
        for phrase in phrases:
            self.assertIn(phrase, text)

    def await_success(self, *command):
        """Repeats a health check until it passes, as a container's engine does."""
        self.wait_until(
            lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0
        )

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)


def main():
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
