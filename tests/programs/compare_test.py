"""`rowbank-compare`, the program behind bench/run."""

import json
import signal
import subprocess

from common import BIN, Case, main

COMPARE = BIN / "rowbank-compare"


class Compare(Case):
    def compare(self, *arguments, status=0):
        run = self.run_command(COMPARE, "--quick", "--dir", self.tmp, *arguments, status=status)
        self.assertEqual(list(self.tmp.iterdir()), [])
        return run

    def test_rowbank_is_set_against_each_baseline_and_pays_for_its_stop(self):
        report = json.loads(self.compare("--json", "--rocksdb-steps=3").stdout)
        results = report["results"]
        self.assertEqual([result["steps"] for result in results.values()], [10] * 4 + [3] * 2)
        for optimizer in ("rowwise", "adagrad"):
            ours, ratios = results[f"rowbank-{optimizer}"], report["ratios"][f"rowbank-{optimizer}"]
            for figure in ("stop_seconds", "client_cpu_seconds", "server_cpu_seconds"):
                self.assertGreater(ours[figure], 0)
            self.assertAlmostEqual(ours["charged_ms"], ours["mean_ms"] + 100 * ours["stop_seconds"])
            self.assertEqual(list(ratios), ["echo", "echo-zero-copy", f"rocksdb-{optimizer}"])
            for baseline, ratio in ratios.items():
                self.assertAlmostEqual(ratio, ours["charged_ms"] / results[baseline]["mean_ms"])

    def test_the_table_shows_only_the_chosen(self):
        text = self.compare("--only=echo,rowbank-rowwise").stdout
        self.assertRegex(text, r"(?m)^rowbank-rowwise +[\d.]+ x  echo$")
        self.assertNotIn("rocksdb", text)
        self.assertIn("echo-zero-copy", self.compare("--only=redis", status=2).stderr)

    def test_a_server_that_does_not_start_is_an_error(self):
        run = self.compare("--server-flag=--no-such-flag", status=1)
        self.assert_says(run.stderr, "--no-such-flag", "ended before it was ready")

    def test_an_interrupt_leaves_no_data(self):
        size = ("--rows=100", "--ids=2", "--steps=1000000")
        process = self.start(COMPARE, "--dir", self.tmp, *size, stderr=subprocess.PIPE)
        self.wait_until(lambda: any(self.tmp.glob("*/data")))
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(60), 1)
        self.assertEqual(list(self.tmp.iterdir()), [])


if __name__ == "__main__":
    main()
