"""The systemd unit and its settings, as they are installed and packaged."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import unittest
import urllib.error
import urllib.request
from pathlib import Path

from common import BUILD, ROOT, Case
from containers import main

UNIT = "lib/systemd/system/rowbank-server.service"
SETTINGS = "etc/default/rowbank-server"


def assignments(text):
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", text))


def metrics_status(token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request("http://127.0.0.1:7421/metrics", headers=headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


@unittest.skipUnless(shutil.which("systemd-analyze"), "needs systemd")
class Prefix(Case):
    def test_an_installation_stays_under_its_prefix_and_has_a_unit_that_systemd_accepts(self):
        prefix, root = self.tmp / "100% elsewhere", self.tmp / "root"
        install = ("cmake", "--install", BUILD, "--prefix", prefix)
        self.run_command(*install, env={**os.environ, "DESTDIR": str(root)})
        self.assertFalse(prefix.exists())
        (root / prefix.relative_to("/")).rename(prefix)
        self.assertEqual([path for path in root.rglob("*") if not path.is_dir()], [])
        self.assertTrue((prefix / "share/rowbank/rowbank-server.default").exists())

        command = assignments((prefix / UNIT).read_text())["ExecStart"]
        self.assertEqual(shlex.split(command.replace("%%", "%")), [f"{prefix}/bin/rowbank-server"])
        # It fails unless the program exists, but only warns of a setting that it does not know.
        verified = self.run_command("systemd-analyze", "verify", prefix / UNIT)
        self.assertNotIn("rowbank", verified.stdout + verified.stderr)


@unittest.skipUnless(shutil.which("dpkg"), "needs dpkg")
@unittest.skipUnless(shutil.which("systemd-sysusers"), "needs systemd")
class Package(Case):
    """Each test has dpkg install the package in an empty root, with this machine's tools."""

    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (folder / "quick.cmake").write_text(
            f'include("{BUILD}/CPackConfig.cmake")\n'
            "set(CPACK_COMPONENTS_ALL programs)\n"
            "set(CPACK_DEBIAN_COMPRESSION_TYPE none)\n"
            "set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS OFF)\n"
        )
        subprocess.run(["cpack", "--config", folder / "quick.cmake", "-B", folder], check=True)
        (cls.package,) = folder.glob("rowbank_*.deb")

    def setUp(self):
        super().setUp()
        self.root = self.tmp / "root"
        (self.root / "var/lib/dpkg").mkdir(parents=True)
        self.dpkg("--install", self.package)
        self.unit = assignments((self.root / "usr" / UNIT).read_text())
        self.data = self.root / "var/lib" / self.unit["StateDirectory"]

    def dpkg(self, *words):
        options = ("--force-depends", "--force-script-chrootless", "--log=/dev/null")
        self.run_command("dpkg", f"--root={self.root}", *options, *words)

    def launch(self):
        """Runs the unit's command with its variables, and with its paths moved into the root."""
        settings = self.root / self.unit["EnvironmentFile"].lstrip("-/")
        variables = assignments(self.unit["Environment"]) | assignments(settings.read_text())
        moved = {name: re.sub("^/", f"{self.root}/", value) for name, value in variables.items()}
        return self.start(f"{self.root}{self.unit['ExecStart']}", env=moved, cwd="/")

    def serve(self):
        server = self.launch()
        self.assertEqual(server.stdout.readline(), "listening on 127.0.0.1:7420\n")
        return server

    def edit_settings(self, old, new):
        settings = self.root / SETTINGS
        self.assertIn(old, settings.read_text())
        settings.write_text(settings.read_text().replace(old, new))

    def test_the_tables_and_their_owner_outlast_an_upgrade_and_a_purge(self):
        self.assertEqual(list(self.root.glob("etc/systemd/**/*.service")), [])
        server = self.serve()
        self.rowbank("create", "users", "--dim=4")
        self.assertEqual(metrics_status(), 200)
        for port in (7420, 7421):
            self.assertRaises(ConnectionRefusedError, socket.create_connection, ("127.0.0.2", port))
        server.terminate()
        self.assertEqual(server.wait(60), 0)

        self.edit_settings("#ROWBANK_MEMORY=2GiB", "ROWBANK_MEMORY=1GiB")
        self.dpkg("--install", self.package)
        self.assertEqual(assignments((self.root / SETTINGS).read_text())["ROWBANK_MEMORY"], "1GiB")

        self.run_command("systemctl", f"--root={self.root}", "enable", "rowbank-server")
        self.dpkg("--purge", "rowbank")
        self.assertEqual(list(self.root.rglob("rowbank-server*")), [])
        self.assert_says(self.rowbank("verify", self.data).stdout, "No damage")
        account = rf"(?m)^{self.unit['User']}:x:\d+:\d+:.*:/var/lib/rowbank:.*/nologin$"
        self.assertRegex((self.root / "etc/passwd").read_text(), account)
        self.assertRegex((self.root / "etc/group").read_text(), f"(?m)^{self.unit['Group']}:")

    def test_the_manuals_commands_enable_the_service_and_reach_it(self):
        page = (ROOT / "docs/operations/deployment.md").read_text()
        enable, ping = (line.split() for line in re.findall(r"(?m)^sudo (.*)", page))
        enable.remove("--now")  # No systemd runs in this root.
        self.run_command(*enable, f"--root={self.root}")
        self.assertEqual(len(list(self.root.glob("etc/systemd/**/*.service"))), 1)
        self.serve()
        self.run_command(self.root / "usr/bin" / ping[0], *ping[1:])

    def test_the_steps_in_the_settings_let_in_a_trainer_and_prometheus(self):
        steps = re.findall(r"(?m)^#   ((?:rowbank-|install).*)", (self.root / SETTINGS).read_text())
        for folder in ("home", "etc/prometheus"):
            (self.root / folder).mkdir()
        for step in steps:
            step = re.sub(r" -[go] \w+", "", step).replace("~alice", "/home")
            path = f"{self.root}/usr/bin:{os.environ['PATH']}"
            self.run_command(*step.replace(" /", f" {self.root}/").split(), env={"PATH": path})
        self.edit_settings("#ROWBANK_TOKENS=", "ROWBANK_TOKENS=")
        self.serve()
        self.assert_says(self.rowbank("tables", status=1).stderr, "token")
        trainer = {"ROWBANK_TOKEN_FILE": str(self.root / "home/rowbank.token")}
        self.rowbank("bench", "--rows=100", "--ids=10", "--steps=2", env=trainer)
        token = (self.root / "etc/prometheus/rowbank.token").read_text().strip()
        self.assertEqual((metrics_status(), metrics_status(token)), (401, 200))

    def test_every_setting_is_the_servers_and_a_wrong_one_is_not_retried(self):
        flags = self.run_command(self.root / "usr/bin/rowbank-server", "--help").stdout.split()
        for name in re.findall(r"(?m)^#?ROWBANK_(\w+)=", (self.root / SETTINGS).read_text()):
            self.assertIn("--" + name.lower().replace("_", "-"), flags)
        self.edit_settings("#ROWBANK_MEMORY=2GiB", "ROWBANK_MEMORY=plenty")
        self.assertEqual(self.launch().wait(60), int(self.unit["RestartPreventExitStatus"]))


if __name__ == "__main__":
    main()
