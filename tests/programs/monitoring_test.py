"""The alert rules and the dashboard, in a real Prometheus that scrapes real servers."""

import json
import re
import shutil
import subprocess

import prometheus
from common import BIN, ROOT, Case
from containers import main

DASHBOARD = json.loads((ROOT / "docker/monitoring/dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
SELECTOR = re.compile(r"\b(?:up|(?:rowbank|process)_\w+)\b(?:\{[^}]*\})?")
GROUPING = re.compile(r"\b(?:by|on|without|ignoring) \(([^)]*)\)")
ETCD = "127.0.0.1:2379"
MEMBERS = (7420, 7422)
LONE = 7424


def as_grafana_sends(expression):
    """Fills in the variables for the replicated cluster, with All chosen wherever it can be."""
    chosen = {name: variable.get("allValue") for name, variable in VARIABLES.items()}
    chosen |= {"cluster": "replicated", "__rate_interval": "1m"}
    return re.sub(r"\$(\w+)", lambda found: chosen[found[1]], expression)


class Dashboard(Case):
    def test_it_names_no_data_source_but_its_variable(self):
        self.assertEqual(VARIABLES["datasource"]["type"], "datasource")
        queries = [variable for variable in VARIABLES.values() if variable["type"] == "query"]
        for user in PANELS + queries:
            self.assertEqual(user["datasource"], {"type": "prometheus", "uid": "${datasource}"})

    def test_its_panels_have_ids_and_places_of_their_own(self):
        panels = DASHBOARD["panels"]
        self.assertEqual(len({panel["id"] for panel in panels}), len(panels))
        cells = [
            (place["x"] + x, place["y"] + y)
            for place in (panel["gridPos"] for panel in panels)
            for x in range(place["w"])
            for y in range(place["h"])
        ]
        self.assertEqual(len(set(cells)), len(cells))
        self.assertEqual(max(x for x, _ in cells), 23)


class Scraped(Case):
    """Prometheus scrapes a replicated cluster of two, and a lone server that has no such label."""

    def start_server(self, port, *flags):
        server = self.start(
            *(BIN / "rowbank-server", f"--listen=127.0.0.1:{port}", f"--http=127.0.0.1:{port + 1}"),
            *("--data", self.tmp / str(port), "--shards=2", "--memory=128MiB", *flags),
        )
        self.assertIn("listening on", server.stdout.readline())
        return server

    def start_prometheus(self):
        members = [f"127.0.0.1:{port + 1}" for port in MEMBERS]
        targets = [
            {"targets": members, "labels": {"cluster": "replicated"}},
            {"targets": [f"127.0.0.1:{LONE + 1}"]},
        ]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [str(prometheus.ALERTS)],
            "scrape_configs": [{"job_name": "rowbank", "static_configs": targets}],
        }
        (self.tmp / "prometheus.yml").write_text(json.dumps(config))
        self.start(
            *(prometheus.PROGRAMS / "prometheus", "--web.listen-address=127.0.0.1:9090"),
            *("--config.file=prometheus.yml", "--storage.tsdb.path=samples", "--log.level=error"),
            cwd=self.tmp,
        )

    def on_lone(self, *words, **options):
        return self.rowbank(*words, f"--server=127.0.0.1:{LONE}", **options)

    def alerts(self):
        """The text of each pending or firing alert, but for this machine's own lack of space."""
        return {
            (alert["labels"]["alertname"], alert["state"]): alert["annotations"]["summary"]
            for alert in prometheus.ask("alerts")["alerts"]
            if alert["labels"]["alertname"] != "RowbankDiskNearlyFull"
        }

    def test_the_rules_and_the_panels_fit_what_servers_report(self):
        self.start_prometheus()
        self.start(
            *("etcd", f"--listen-client-urls=http://{ETCD}", "--log-level=error", "--logger=zap"),
            *(f"--advertise-client-urls=http://{ETCD}", "--listen-peer-urls=unix://peers:0"),
            cwd=self.tmp,
        )
        for port in MEMBERS:
            self.start_server(port, f"--etcd={ETCD}")
        lone = self.start_server(LONE)
        self.rowbank("cluster", "rebalance")
        self.rowbank("namespace", "quota", "ads", "--bytes=1GiB")
        self.rowbank("describe", "missing", status=1)
        self.wait_until(lambda: prometheus.values("sum(up)") == ["3"])
        trainer = self.start(
            *(BIN / "rowbank", "bench", "--namespace=ads", "--rows=2000", "--dim=4", "--ids=16"),
            "--steps=200000",  # It is killed long before it can end and drop its table.
            stderr=subprocess.DEVNULL,
        )
        # A rate needs two scrapes of each server after its first step.
        changing = "changes(rowbank_table_gradient_staleness_steps_count[1m]) >= 2"
        self.wait_until(lambda: prometheus.values(f"count({changing})") == ["2"])
        trainer.kill()

        self.check_the_dashboard()
        self.wait_until(lambda: self.alerts() == {})
        self.check_that_a_damaged_snapshot_fires_alerts()
        self.check_the_names_in_the_rules()
        self.check_that_a_blank_volume_fires_an_alert(lone)
        groups = prometheus.ask("rules")["groups"]
        self.assertEqual({rule["health"] for group in groups for rule in group["rules"]}, {"ok"})

    def check_the_dashboard(self):
        for panel in PANELS:
            for target in panel["targets"]:
                with self.subTest(panel["title"], query=target["refId"]):
                    expression = as_grafana_sends(target["expr"])
                    self.check_the_names_in(expression)
                    rows = prometheus.query(expression)
                    self.assertTrue([row for row in rows if row["value"][1] != "NaN"], expression)
                    shown = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
                    for row in rows:
                        self.assertLessEqual(shown, row["metric"].keys())
        for name in VARIABLES.keys() - {"datasource"}:
            call = as_grafana_sends(VARIABLES[name]["query"])
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", call).groups()
            self.assertTrue(prometheus.ask(f"label/{label}/values", **{"match[]": selector}), call)

    def check_the_names_in(self, expression, more_labels=()):
        """Each selector must find series, and those must have each label that is named."""
        present = set()
        for selector in SELECTOR.findall(expression):
            rows = prometheus.query(selector)
            self.assertTrue(rows, f"no server reports {selector}")
            present.update(*(row["metric"] for row in rows))
        self.assertTrue(present, expression)
        named = re.findall(r"\w+", " ".join(GROUPING.findall(expression)))
        named += re.findall(r'(\w+)(?:=|!=|=~|!~)"', expression)
        self.assertLessEqual({*named, *more_labels}, present)

    def check_the_names_in_the_rules(self):
        for rule in prometheus.rules():
            with self.subTest(rule["alert"]):
                in_text = re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
                self.check_the_names_in(rule["expr"], in_text)
        kinds = re.findall(r'kind="(\w+)"', " ".join(rule["expr"] for rule in prometheus.rules()))
        self.assertEqual(set(kinds), set(prometheus.ask("label/kind/values")))

    def check_that_a_damaged_snapshot_fires_alerts(self):
        self.on_lone("create", "users", "--dim=4")
        self.on_lone("snapshot", "create", "s")
        for file in (self.tmp / str(LONE)).glob("shard-0000/snapshots/*/*.sst"):
            file.unlink()
        self.on_lone("snapshot", "restore", "s", "--yes", status=1)
        self.wait_until(lambda: self.alerts().keys() == {("RowbankDataLoss", "firing")})
        self.on_lone("verify", status=1)
        summary = f"The server 127.0.0.1:{LONE + 1} has found damage in its files."
        self.wait_until(lambda: self.alerts() == {("RowbankFilesDamaged", "firing"): summary})

    def check_that_a_blank_volume_fires_an_alert(self, lone):
        lone.kill()
        lone.wait()
        shutil.rmtree(self.tmp / str(LONE))
        self.start_server(LONE)
        self.wait_until(lambda: self.alerts().keys() == {("RowbankClusterReplaced", "firing")})


if __name__ == "__main__":
    prometheus.require()
    main()
