"""What the tests that use Prometheus share."""

import json
import sys
import urllib.error
import urllib.parse
import urllib.request

from common import ROOT, SKIPPED

PROGRAMS = ROOT / ".cache/prometheus/usr/bin"
ALERTS = ROOT / "docker/monitoring/alerts.yml"


def require():
    """Skips the test unless it has Prometheus's programs and a reader of YAML."""
    try:
        import yaml  # noqa: F401 It comes with docker-compose.
    except ImportError:
        print("Skipped: needs python3-yaml")
        sys.exit(SKIPPED)
    if not PROGRAMS.exists():
        print("Skipped: needs Prometheus, which scripts/test unpacks")
        sys.exit(SKIPPED)


def rules():
    import yaml

    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def ask(path, **parameters):
    """Calls the API of the Prometheus in this network namespace. Returns None until it is ready."""
    url = f"http://127.0.0.1:9090/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return json.load(reply)["data"]
    except urllib.error.HTTPError as error:
        if error.code != 503:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from error
    except urllib.error.URLError:
        pass
    return None


def query(expression):
    return (ask("query", query=expression) or {"result": []})["result"]


def values(expression):
    return [row["value"][1] for row in query(expression)]
