"""When each rule of docker/monitoring/alerts.yml fires, by promtool's unit tests.

A scenario gives a sample of every series for each minute, and the first and the last minute of
every alert that must fire. No other alert may fire at any time.
"""

import json

import prometheus
from common import Case, main

END = 100
GIB = 2**30
SERVERS = ("a", "b", "c")
LOST = 'rowbank_requests_total{code="DATA_LOSS",method="Shards/ReadParts"}'
START = "process_start_time_seconds"
SHORT = "rowbank_cluster_shards_short_of_copies"


def trouble(kind):
    return f'rowbank_troubles{{kind="{kind}"}}'


class Scenario:
    """It begins as a healthy cluster. Minutes are given as first and last, both included."""

    def __init__(self, servers=SERVERS, replicated=True, cluster=None):
        self.servers, self.cluster = servers, cluster
        self.series, self.expected = {}, {}
        healthy = {
            "up": 1,
            START: -86400,
            f'rowbank_cluster_info{{cluster_id="first-{cluster}"}}': 1,
            'rowbank_requests_total{code="OK",method="Shards/ReadParts"}': 7,
            "rowbank_disk_free_bytes": 100 * GIB,
            'rowbank_database_bytes{shard="0"}': 10 * GIB,
            'rowbank_database_bytes{shard="1"}': 10 * GIB,
            'rowbank_log_failed{shard="0"}': 0,
            'rowbank_log_failed{shard="1"}': 0,
        }
        kinds = "disk_full disk_error disk_stalled file_limit etcd peer_unreachable clock_step"
        healthy |= {trouble(kind): 0 for kind in f"{kinds} forked_copy damage".split()}
        if replicated:
            healthy |= {"rowbank_etcd_up": 1, "rowbank_cluster_shards_down": 0, SHORT: 0}
        for name, value in healthy.items():
            self.set(name, value)

    def set(self, name, value, first=0, last=END, on=None):
        for server in on or self.servers:
            values = self.series.setdefault((server, name), [None] * (END + 1))
            values[first : last + 1] = [value] * (last + 1 - first)
        return self

    def down(self, servers, first, last):
        """The servers' scrapes fail. Call it after `set`, which would fill the gap."""
        for server, name in self.series:
            if server in servers:
                self.set(name, 0 if name == "up" else None, first, last, on=server)
        return self

    def restart(self, server, first, last):
        return self.set(START, 60 * last, last + 1, on=server).down(server, first, last)

    def fires(self, alert, first, last, **labels):
        labels |= {"cluster": self.cluster} if self.cluster else {}
        self.expected[f"Rowbank{alert}", tuple(labels.items())] = (first, last)
        return self

    def input_series(self):
        for (server, name), values in self.series.items():
            metric, _, labels = name.rstrip("}").partition("{")
            cluster = f'cluster="{self.cluster}",' if self.cluster else ""
            yield {
                "series": f'{metric}{{job="rowbank",instance="{server}",{cluster}{labels}}}',
                "values": " ".join("stale" if value is None else str(value) for value in values),
            }


def lone():
    return Scenario(servers="a", replicated=False)


def fixed():
    return Scenario(replicated=False)


def rolling_restart(scenario):
    """Ten servers restart back to back, and each is away for three scrapes."""
    for i, server in enumerate(scenario.servers):
        scenario.restart(server, 20 + 3 * i, 22 + 3 * i)
    return scenario


def quota(namespace, label, bytes_on_each):
    return (
        Scenario()
        .set(f'rowbank_quota_bytes{{namespace="{namespace}"}}', 1000)
        .set(f'rowbank_table_bytes{{table="t",{label}}}', bytes_on_each, 20, 39)
        .set('rowbank_table_bytes{table="t",namespace="unlimited"}', 5000)
    )


TEN = tuple("abcdefghij")
# Each value lists the clusters that one Prometheus scrapes.
SCENARIOS = {
    "a healthy lone server": [lone()],
    "healthy clusters side by side": [Scenario(cluster="x"), Scenario("de", False, cluster="y")],
    "a restart of a lone server": [lone().restart("a", 20, 22)],
    "a server that is still starting when it is first scraped": [lone().down("a", 0, 2)],
    "a rolling restart of a fixed cluster": [rolling_restart(Scenario(TEN, replicated=False))],
    "a rolling restart of a replicated cluster": [
        rolling_restart(Scenario(TEN).set(SHORT, 4, 20, 52))
    ],
    "no job named rowbank": [Scenario(servers=()).fires("NotScraped", 10, END)],
    "a member is down, and its copies are rebuilt": [
        Scenario().set(SHORT, 4, 20, 24).down("a", 20, 39).fires("ServerDown", 25, 39, instance="a")
    ],
    "a lone server is down": [lone().down("a", 20, 39).fires("ClusterDown", 23, 39)],
    "two servers of a fixed cluster are down": [
        fixed().down("ab", 20, 39).fires("ClusterDown", 23, 39)
    ],
    "all members are down, beside a healthy cluster": [
        Scenario(cluster="x").down(SERVERS, 20, 39).fires("ClusterDown", 23, 39),
        Scenario("de", cluster="y"),
    ],
    "a server restarts twice": [lone().restart("a", 20, 20).restart("a", 25, 25)],
    "a server restarts three times": [
        Scenario()
        .restart("a", 20, 20)
        .restart("a", 25, 25)
        .restart("a", 30, 30)
        .fires("ServerRestarting", 31, 79, instance="a")
    ],
    "a failover": [Scenario().set("rowbank_cluster_shards_down", 3, 20, 20)],
    "shards are not served": [
        Scenario().set("rowbank_cluster_shards_down", 3, 20, 39).fires("ShardsDown", 21, 39)
    ],
    "only its primary knows that a shard is not served": [
        Scenario().set("rowbank_cluster_shards_down", 1, 20, 39, "b").fires("ShardsDown", 21, 39)
    ],
    "copies cannot be rebuilt": [
        Scenario().set(SHORT, 4, 20, 49).fires("ShardsShortOfCopies", 35, 49)
    ],
    "etcd elects a leader": [
        Scenario().set("rowbank_etcd_up", 0, 20, 20).set(trouble("etcd"), 1, 20, 20)
    ],
    "etcd is away": [
        Scenario()
        .set("rowbank_etcd_up", 0, 20, 39)
        .set(trouble("etcd"), 1, 20, 39)
        .fires("EtcdDown", 21, 39)
    ],
    "one server cannot reach etcd": [
        Scenario()
        .set("rowbank_etcd_up", 0, 20, 39, "a")
        .set(trouble("etcd"), 1, 20, 39, "a")
        .fires("ServerCutOffFromEtcd", 22, 39, instance="a")
    ],
    "two servers cannot reach the third": [
        Scenario()
        .set(trouble("peer_unreachable"), 1, 20, 39, "ab")
        .fires("PeerUnreachable", 22, 39)
    ],
    "copies have forked": [
        Scenario().set(trouble("forked_copy"), 2, 20, 39, "ab").fires("CopiesForked", 20, 39)
    ],
    "a lookup meets a damaged block, and its server is wiped": [
        Scenario()
        .set(trouble("damage"), 1, 20, 39, "a")
        .set(LOST, 1, 20, 29, "a")
        .set(LOST, 2, 30, 39, "a")
        .restart("a", 40, 40)
        .fires("FilesDamaged", 20, 39, instance="a")
    ],
    "the first call fails with DATA_LOSS": [
        Scenario().set(LOST, 1, 20, on="ab").fires("DataLoss", 20, 34)
    ],
    "another call fails with DATA_LOSS": [
        lone().set(LOST, 1, 20).set(LOST, 2, 30).fires("DataLoss", 20, 44)
    ],
    "a copy tells its primary that it is behind": [
        Scenario().set('rowbank_requests_total{code="DATA_LOSS",method="Replication/Stage"}', 1, 20)
    ],
    "a lone server starts on a blank volume": [
        lone()
        .set('rowbank_cluster_info{cluster_id="first-None"}', None, 20)
        .set('rowbank_cluster_info{cluster_id="second"}', 1, 20)
        .restart("a", 20, 20)
        .fires("ClusterReplaced", 21, 79)
    ],
    "a namespace has nine tenths of its quota": [quota("ads", 'namespace="ads"', 300)],
    "a namespace has more": [
        quota("ads", 'namespace="ads"', 301).fires("QuotaNearlyReached", 30, 39, namespace="ads")
    ],
    "the default namespace has more": [
        quota("default", "", 301).fires("QuotaNearlyReached", 30, 39, namespace="default")
    ],
    "a disk is full": [
        Scenario()
        .set("rowbank_disk_free_bytes", 0, 20, 39, "a")
        .set(trouble("disk_full"), 3, 20, 39, "a")
        .fires("DiskFull", 21, 39, instance="a")
    ],
    "a disk has room for twice its databases": [lone().set("rowbank_disk_free_bytes", 40 * GIB)],
    "a disk has less": [
        Scenario()
        .set("rowbank_disk_free_bytes", 39 * GIB, 20, 39, "a")
        .fires("DiskNearlyFull", 30, 39, instance="a")
    ],
    "other files fill the disk of a small server": [
        lone()
        .set('rowbank_database_bytes{shard="0"}', 1000)
        .set('rowbank_database_bytes{shard="1"}', 1000)
        .set("rowbank_disk_free_bytes", GIB - 1, 20, 39)
        .fires("DiskNearlyFull", 30, 39, instance="a")
    ],
    "a disk stalls briefly": [lone().set(trouble("disk_stalled"), 1, 20, 20)],
    "a disk hangs": [
        lone().set(trouble("disk_stalled"), 1, 20, 39).fires("DiskHung", 21, 39, instance="a")
    ],
    "one write fails": [lone().set(trouble("disk_error"), 1, 20, 20)],
    "writes fail now and then": [
        lone()
        .set(trouble("disk_error"), 1, 20, 20)
        .set(trouble("disk_error"), 1, 22, 22)
        .set(trouble("disk_error"), 1, 24, 24)
        .fires("DiskErrors", 23, 26, instance="a")
    ],
    "two logs fail, and are repaired": [
        lone()
        .set('rowbank_log_failed{shard="0"}', 1, 20, 20)
        .set('rowbank_log_failed{shard="1"}', 1, 20, 20)
        .fires("LogFailed", 20, 30, instance="a")
    ],
    "a server reaches its limit on files": [
        lone().set(trouble("file_limit"), 1, 20, 20).fires("FileLimitReached", 20, 30, instance="a")
    ],
    "the clock jumps": [
        lone().set(trouble("clock_step"), 1, 20, 21).fires("ClockStepped", 20, 21, instance="a")
    ],
}


def minute_test(function, bound, clusters):
    """Compares the first or the last minute of all alerts with those that are expected."""
    firing = 'timestamp(ALERTS{alertstate="firing"})'
    minutes = f"{function}({firing}[{END + 1}m:1m]) / 60"
    samples = []
    for cluster in clusters:
        for (alert, labels), bounds in cluster.expected.items():
            pairs = ",".join(f'{key}="{value}"' for key, value in (("alertname", alert), *labels))
            samples.append({"labels": f"{{{pairs}}}", "value": bounds[bound]})
    # A sum, so that one alert for each shard or kind would show.
    expression = f"sum by (alertname, cluster, instance, namespace) ({minutes})"
    return {"expr": expression, "eval_time": f"{END}m", "exp_samples": samples}


class Alerts(Case):
    def promtool(self, *arguments):
        return self.run_command(prometheus.PROGRAMS / "promtool", *arguments).stdout

    def test_promtool_accepts_the_rules(self):
        checked = self.promtool("check", "rules", "--lint-fatal", prometheus.ALERTS)
        self.assertIn(f"{len(prometheus.rules())} rules found", checked)

    def test_every_alert_has_a_severity_and_text_in_whole_sentences(self):
        for rule in prometheus.rules():
            with self.subTest(rule["alert"]):
                self.assertIn(rule["labels"]["severity"], ("critical", "warning", "info"))
                for part in ("summary", "description"):
                    self.assertRegex(rule["annotations"][part], r"\A[A-Z].*\.\Z")

    def test_every_alert_fires_in_some_scenario(self):
        clusters = [cluster for scenario in SCENARIOS.values() for cluster in scenario]
        fired = {alert for cluster in clusters for alert, _ in cluster.expected}
        self.assertCountEqual(fired, [rule["alert"] for rule in prometheus.rules()])

    def test_each_scenario_fires_its_alerts_in_time_and_no_others(self):
        for name, clusters in SCENARIOS.items():
            test = {
                "interval": "1m",
                "input_series": [series for one in clusters for series in one.input_series()],
                "promql_expr_test": [
                    minute_test("min_over_time", 0, clusters),
                    minute_test("max_over_time", 1, clusters),
                ],
            }
            path = self.tmp / "scenario.yml"
            path.write_text(json.dumps({"rule_files": [str(prometheus.ALERTS)], "tests": [test]}))
            with self.subTest(name):
                self.promtool("test", "rules", path)


if __name__ == "__main__":
    prometheus.require()
    main()
