"""The pods of docker/kubernetes.yaml, each in a network namespace, set up as the docs say."""

import json
import re
import shutil
import sys

from common import ROOT, Case
from containers import Container, main

STAGES = {"rowbank": "server", "rowbank-support": "support"}


class Kubernetes(Case):
    def setUp(self):
        import yaml  # It comes with docker-compose.

        super().setUp()
        objects = list(yaml.safe_load_all((ROOT / "docker/kubernetes.yaml").read_text()))
        self.sets = {
            o["metadata"]["name"]: o["spec"] for o in objects if o["kind"] == "StatefulSet"
        }
        for one in objects:
            selector = one["spec"]["selector"]
            labels = self.sets[one["metadata"]["name"]]["template"]["metadata"]["labels"]
            self.assertEqual(selector.get("matchLabels", selector), labels)
        self.make_secrets()
        self.ip("link add name hub up type bridge")
        self.hosts = self.tmp / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.run_command("mount", "--bind", self.hosts, "/etc/hosts")
        self.pods = {}

    def ip(self, words, launcher=()):
        self.run_command(*launcher, "ip", *words.split())

    def make_secrets(self):
        page = (ROOT / "docs/operations/deployment.md").read_text().replace("\\\n", "")
        for line in re.findall(r"^scripts/credentials (.*)", page.split("## Kubernetes")[1], re.M):
            self.run_command("bash", "-c", f"'{ROOT}/scripts/credentials' {line}", cwd=self.tmp)
        for name, options in re.findall(r"^kubectl create secret generic (\S+) (.*)", page, re.M):
            (self.tmp / f"secret-{name}").mkdir()
            files = self.run_command("bash", "-c", f"echo {options}").stdout.split()
            for file in files:
                shutil.copy(
                    self.tmp / file.removeprefix("--from-file="), self.tmp / f"secret-{name}"
                )

    def schedule(self, name, index):
        """Gives the pod its network, name and volumes."""
        pod, number = f"{name}-{index}", len(self.pods) + 1
        holder = self.start("unshare", "--net", "sh", "-c", "echo made; exec sleep 1d")
        holder.stdout.readline()
        launcher = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.ip(
            f"link add name p{number} master hub up type veth peer name eth0 netns {holder.pid}"
        )
        self.ip("link set dev lo up", launcher)
        self.ip("link set dev eth0 up", launcher)
        self.ip(f"address add 10.0.0.{number}/24 dev eth0", launcher)
        with self.hosts.open("a") as hosts:
            hosts.write(f"10.0.0.{number} {pod}.{self.sets[name]['serviceName']}\n")

        template = self.sets[name]["template"]["spec"]
        (spec,) = template["containers"]
        folders = {v["name"]: f"secret-{v['secret']['secretName']}" for v in template["volumes"]}
        folders |= {v["metadata"]["name"]: pod for v in self.sets[name]["volumeClaimTemplates"]}
        mounts = {m["mountPath"]: self.tmp / folders[m["name"]] for m in spec["volumeMounts"]}
        environment = {variable["name"]: variable.get("value", pod) for variable in spec["env"]}
        self.pods[pod] = Container(STAGES[spec["image"]], environment, mounts, launcher), spec

    def up(self, pod):
        container, spec = self.pods[pod]
        return self.start(*container.command(*(w.replace("$(POD)", pod) for w in spec["command"])))

    def await_ready(self, pod, process):
        container, spec = self.pods[pod]
        self.assertIn("listening on", process.stdout.readline())
        self.await_success(*container.command(*spec["readinessProbe"]["exec"]["command"]))

    def probe_etcd(self, pod):
        container, spec = self.pods[pod]
        url = "http://127.0.0.1:{port}{path}".format(**spec["readinessProbe"]["httpGet"])
        fetch = f"import urllib.request as r; print(r.urlopen({url!r}, timeout=30).read().decode())"
        command = [*container.launcher, "env", "-i", sys.executable, "-c", fetch]
        return json.loads(self.run_command(*command).stdout)

    def cli(self, pod, *words):
        command = self.pods[pod][0].command("rowbank", *words, "--json")
        return json.loads(self.run_command(*command).stdout)

    def test_the_pods_form_a_cluster_that_loses_one_and_grows_by_one(self):
        for name, spec in self.sets.items():
            for index in range(spec["replicas"]):
                self.schedule(name, index)
        processes = {pod: self.up(pod) for pod in self.pods}
        for index in range(3):
            self.await_ready(f"rowbank-{index}", processes[f"rowbank-{index}"])
            self.assertEqual(self.probe_etcd(f"rowbank-etcd-{index}")["health"], "true")
        self.cli("rowbank-0", "create", "t", "--dim", "2")
        rows = self.cli("rowbank-0", "get", "t", *map(str, range(50)))

        self.schedule("rowbank", 3)
        self.await_ready("rowbank-3", self.up("rowbank-3"))
        status = self.cli("rowbank-3", "cluster", "rebalance")
        self.assertEqual([server["copies"] for server in status["servers"]], [8, 8, 8, 8])
        for pod in ("rowbank-0", "rowbank-etcd-0"):
            processes[pod].kill()
        self.assertEqual(
            self.cli("rowbank-1", "get", "t", *map(str, range(50)), "--timeout=60s"), rows
        )


if __name__ == "__main__":
    main()
