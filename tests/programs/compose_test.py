"""The services of docker/compose.yaml. The test's namespace plays the service `network`."""

import json
import re
import shutil
from pathlib import Path

import prometheus
from common import ROOT, Case
from containers import PATH, ROOTS, Container, main

SERVERS = ("server1", "server2", "server3")
PAGE = (ROOT / "docs/operations/deployment.md").read_text().replace("\\\n", "")


class Compose(Case):
    def setUp(self):
        import yaml  # It comes with docker-compose.

        super().setUp()
        config = self.run_command(
            *("docker-compose", "-f", ROOT / "docker/compose.yaml", "config"),
            env={"PATH": PATH, "TRAIN_TIME": "8s"},
        )
        self.services = yaml.safe_load(config.stdout)["services"]

    def command(self, name, *words):
        """Those words in the service's container, or else its own."""
        service = self.services[name]
        mounts = {}
        for volume, path, _ in (volume.split(":") for volume in service["volumes"]):
            mounts[path] = self.tmp / Path(volume).name
            if Path(volume).is_absolute():  # It is a folder of the checkout, which must not change.
                shutil.copytree(volume, mounts[path], dirs_exist_ok=True)
        container = Container(service["build"]["target"], service.get("environment", {}), mounts)
        return container.command(*(words or service["command"]))

    def up(self, name):
        return self.start(*self.command(name))

    def health_check(self, name):
        form, *words = self.services[name]["healthcheck"]["test"]
        self.assertEqual(form, "CMD")
        return self.command(name, *words)

    def start_cluster(self):
        self.run_command(*self.command("credentials"))
        processes = {name: self.up(name) for name in (*SERVERS, "etcd")}
        for name in SERVERS:
            self.assertIn("listening on", processes[name].stdout.readline())
            self.await_success(*self.health_check(name))
        return processes

    def cli(self, *words, on="server2"):
        return json.loads(self.run_command(*self.command(on, "rowbank", *words, "--json")).stdout)

    def test_advertised_addresses_are_published_and_only_on_loopback(self):
        published = [port.removesuffix("/tcp") for port in self.services.pop("network")["ports"]]
        self.assertTrue(all(port.startswith("127.0.0.1:") for port in published))
        for name in SERVERS:
            address = self.services[name]["environment"]["ROWBANK_ADVERTISE"]
            self.assertIn(f"{address}:{address.split(':')[1]}", published)
        for service in self.services.values():
            self.assertIn(service["network_mode"], ("service:network", "none"))
            self.assertNotIn("ports", service)
            dockerfile = Path(service["build"]["context"], service["build"]["dockerfile"])
            stage = dockerfile.read_text().split(f" AS {service['build']['target']}\n")[1]
            self.assertRegex(stage.split("\nFROM ")[0], r"(?m)^USER [1-9]")

    def test_the_documented_lone_container_is_closed_to_other_containers_and_users(self):
        (line,) = (line for line in PAGE.splitlines() if line.startswith("docker run"))
        self.assertNotIn("INSECURE", line)
        self.assertIn("-e ROWBANK_LISTEN=127.0.0.1:", line)

    def test_etcd_does_not_come_from_debian_12_whose_release_is_unsupported(self):
        stage = self.services["etcd"]["build"]["target"]
        dockerfile = (ROOT / "docker/Dockerfile").read_text()
        self.assertRegex(dockerfile, rf"(?m)^FROM debian:1[3-9]-slim AS {stage}$")

    def test_the_trainer_fills_tables_that_outlast_a_server_and_then_all(self):
        if not ROOTS and not Path(self.services["trainer"]["command"][2]).exists():
            self.skipTest("needs dict-gcide")
        if not ROOTS and not prometheus.PROGRAMS.exists():
            self.skipTest("needs Prometheus, which scripts/test unpacks")
        processes = self.start_cluster()
        self.up("prometheus")
        self.assertIn("token", self.rowbank("ping", status=1, env=self.without_token()).stderr)
        status = self.cli("cluster", "rebalance")
        self.assertEqual(sorted(server["copies"] for server in status["servers"]), [10, 11, 11])
        trainer = self.up("trainer")
        self.wait_until(lambda: any(table["rows_stored"] for table in self.cli("tables")))
        self.follow_the_manual(processes)
        self.assertIn("Nearest neighbours", trainer.communicate(timeout=120)[0])
        self.assertEqual(trainer.returncode, 0)
        self.assertGreater(self.cli("describe", "skipgram.words")["rows_stored"], 1000)
        rows = self.cli("get", "skipgram.words", "the", "of", "king")
        self.wait_until(lambda: self.metric("rowbank_cluster_servers_down") == ["1", "1"])
        pending = 'ALERTS{alertname="RowbankServerDown",instance="127.0.0.1:7421"}'
        self.wait_until(lambda: self.metric(pending) == ["1"])
        for password in (None, "a guess"):
            with self.assertRaisesRegex(AssertionError, "Unauthorized"):
                prometheus.values("up", ca=self.tmp / "secrets/ca.pem", password=password)

        for name in ("server2", "server3", "etcd"):
            processes[name].terminate()
            self.assertIn(processes[name].wait(60), (0, -15) if name == "etcd" else (0,))
        self.run_command(*self.health_check("server2"), status=1)
        self.start_cluster()
        self.assertEqual(self.cli("get", "skipgram.words", "the", "of", "king"), rows)

    def follow_the_manual(self, processes):
        """Does what the manual's commands do once the services are up, which is to kill server1."""
        _, *commands = re.findall(r"(?m)^docker compose -f docker/compose.yaml ([^#>\n]*)", PAGE)
        for command in commands:
            verb, service, *words = (word for word in command.split() if word != "-T")
            if verb == "kill":
                processes[service].kill()
            else:
                self.assertEqual(verb, "exec")
                self.assertNotEqual(self.run_command(*self.command(service, *words)).stdout, "")

    def metric(self, query):
        token = (self.tmp / "secrets/read.token").read_text().strip()
        return prometheus.values(query, ca=self.tmp / "secrets/ca.pem", password=token)

    def without_token(self):
        return {"ROWBANK_TLS_CA": str(self.tmp / "secrets/ca.pem")}


if __name__ == "__main__":
    main()
