"""What the tests that use Prometheus share."""

import base64
import json
import ssl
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


def ask(path, ca=None, password=None, **parameters):
    """Calls the API of the Prometheus in this network namespace. Returns None until it is ready."""
    site = "https://127.0.0.1:9090" if ca else "http://127.0.0.1:9090"
    request = urllib.request.Request(f"{site}/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
    if password:
        login = base64.b64encode(f"rowbank:{password}".encode()).decode()
        request.add_header("Authorization", f"Basic {login}")
    tls = urllib.request.HTTPSHandler(context=ca and ssl.create_default_context(cafile=ca))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    try:
        with opener.open(request) as reply:
            return json.load(reply)["data"]
    except urllib.error.HTTPError as error:
        if error.code != 503:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from error
    except urllib.error.URLError:
        pass
    return None


def query(expression, **login):
    return (ask("query", query=expression, **login) or {"result": []})["result"]


def values(expression, **login):
    return [row["value"][1] for row in query(expression, **login)]
