"""The services of docker/compose.yaml, as plain processes.

They listen on every address and on fixed ports, so this file first moves into a network namespace
of its own, which plays the part of the service `network`.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from common import BIN, ROOT, SKIPPED, Case, main

INSIDE = "--inside-namespace"
PATH = f"{BIN}:{os.environ['PATH']}:/usr/sbin:/sbin"


class Compose(Case):
    def setUp(self):
        import yaml  # It comes with docker-compose.

        super().setUp()
        config = self.run_command(
            *("docker-compose", "-f", ROOT / "docker/compose.yaml", "config"),
            env={"PATH": PATH, "TRAIN_TIME": "3s"},
        )
        self.services = yaml.safe_load(config.stdout)["services"]
        self.servers = [s for s in self.services.values() if s["command"][0] == "rowbank-server"]
        self.assertEqual(len(self.servers), 3)

    def container(self, service):
        """A service's environment and working folder, with a folder in place of its volume."""
        if "volumes" not in service:
            return {"env": {"PATH": PATH, **service["environment"]}, "cwd": self.tmp}
        (volume,) = service["volumes"]
        name, mount = volume.split(":")[:2]
        self.assertEqual(mount, "/data")
        folder = self.tmp / name
        folder.mkdir(exist_ok=True)
        env = {k: str(folder) if v == mount else v for k, v in service["environment"].items()}
        return {"env": {"PATH": PATH, **env}, "cwd": folder}

    def check_health(self, service, status=0):
        form, *command = service["healthcheck"]["test"]
        self.assertEqual(form, "CMD")
        self.run_command(*command, status=status, **self.container(service))

    def start_servers(self):
        processes = [self.start(*s["command"], **self.container(s)) for s in self.servers]
        for process, service in zip(processes, self.servers, strict=True):
            self.assertIn("listening on", process.stdout.readline())
            self.check_health(service)
        return processes

    def test_advertised_addresses_are_published_and_only_on_loopback(self):
        advertised = [server["environment"]["ROWBANK_ADVERTISE"] for server in self.servers]
        self.assertEqual(
            [port.removesuffix("/tcp") for port in self.services.pop("network")["ports"]],
            [f"127.0.0.1:{port}:{port}" for port in (a.split(":")[1] for a in advertised)],
        )
        for service in self.services.values():
            self.assertEqual(service["network_mode"], "service:network")
            self.assertNotIn("ports", service)
            dockerfile = Path(service["build"]["context"], service["build"]["dockerfile"])
            stage = dockerfile.read_text().split(f" AS {service['build']['target']}\n")[1]
            self.assertRegex(stage.split("\nFROM ")[0], r"(?m)^USER [1-9]")

    def test_the_trainer_fills_tables_that_outlast_the_servers(self):
        trainer = self.services["trainer"]
        if not Path(trainer["command"][2]).exists():
            self.skipTest("needs dict-gcide")
        processes = self.start_servers()
        trained = self.run_command(*trainer["command"], **self.container(trainer))
        self.assertIn("Nearest neighbours", trained.stdout)
        self.assertEqual(len(self.json("ping")["servers"]), 3)
        self.assertGreater(self.json("describe", "skipgram.words")["rows_stored"], 1000)
        rows = self.json("get", "skipgram.words", "the", "of", "king")
        self.assertIn("COSINE", self.rowbank("nearest", "skipgram.words", "the").stdout)

        for process in processes:
            process.terminate()
        self.assertEqual([process.wait(60) for process in processes], [0, 0, 0])
        self.check_health(self.servers[0], status=1)
        self.start_servers()
        self.assertEqual(self.json("get", "skipgram.words", "the", "of", "king"), rows)


def skip(reason):
    print(f"Skipped: {reason}")
    sys.exit(SKIPPED)


def enter_namespace():
    if not all(shutil.which(tool, path=PATH) for tool in ("docker-compose", "ip", "unshare")):
        skip("needs docker-compose, ip and unshare")
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode == 0:
            script = 'ip link set lo up && exec "$@"'
            command = [*unshare, "sh", "-c", script, "sh", sys.executable, *sys.argv, INSIDE]
            os.execvpe("unshare", command, {**os.environ, "PATH": PATH})
    skip("this user may not make a network namespace")


if __name__ == "__main__":
    if sys.argv[-1] != INSIDE:
        enter_namespace()
    sys.argv.pop()
    main()
