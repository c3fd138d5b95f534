"""What the manual points to exists, and so do the pages that the source points to."""

import re
import subprocess
import sys

import pytest
import yaml

import rowbank
from manual_tests.pages import MANUAL, PAGES, ROOT, anchors, code_spans, links, name_of
from rowbank._programs import path_of
from support import run

SOURCE_FOLDERS = "bench|client|cmake|core|docker|examples|net|proto|scripts|server|storage|tests"
each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def test_mkdocs_builds_a_site_with_every_page_and_no_warning(tmp_path):
    run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=ROOT)
    assert len(list(tmp_path.rglob("index.html"))) == len(MANUAL) - 1  # All but the README.


def test_the_contents_link_to_every_page():
    contents = ROOT / "docs/README.md"
    linked = {contents.parent / link for link in links(contents)}
    assert linked == set(MANUAL) - {ROOT / "README.md", contents}


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.is_file(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    for span in code_spans(page):
        if path := re.match(rf"({SOURCE_FOLDERS})/\S+", span):
            assert (ROOT / path[0]).exists(), span


@each_page
def test_the_python_names_on_a_page_exist(page):
    owners = {"rowbank": rowbank, "bank": rowbank.Bank, "table": rowbank.Table}
    other = {"torch", "keras", "jax", "v1", "json", "server", "step"}  # Modules, files and keys.
    for span in code_spans(page):
        if name := re.match(r"(rowbank|bank|table)\.(\w+)", span):
            assert hasattr(owners[name[1]], name[2]) or name[2] in other, span


def test_the_servers_page_has_exactly_its_flags():
    usage = run([path_of("rowbank-server"), "--help"]).stdout
    flags = set(re.findall(r"^  (--[a-z-]+)", usage, re.MULTILINE)) - {"--version"}
    page = (ROOT / "docs/reference/server.md").read_text()
    assert set(re.findall(r"`(--[a-z-]+)", page)) == flags


def test_the_command_lines_page_has_every_command():
    usage = run([path_of("rowbank"), "--help"]).stdout.split("Commands:")[1].split("\n\n")[0]
    commands = set(re.findall(r"^  (\w+)", usage, re.MULTILINE))
    assert {"create"} < commands <= set(code_spans(ROOT / "docs/reference/cli.md"))


def test_the_monitoring_page_has_exactly_the_alerts_with_their_severities():
    rules = yaml.safe_load((ROOT / "docker/monitoring/alerts.yml").read_text())["groups"]
    alerts = {rule["alert"]: rule["labels"]["severity"] for one in rules for rule in one["rules"]}
    page = (ROOT / "docs/operations/monitoring.md").read_text()
    rows = re.findall(r"^\| (`Rowbank.*?) \| (\w+) \|", page, re.MULTILINE)
    listed = {name: level.lower() for names, level in rows for name in re.findall(r"\w+", names)}
    assert listed == alerts


def test_the_pages_that_the_source_names_exist():
    folders = SOURCE_FOLDERS.split("|")
    command = ["grep", "-rIoh", "--exclude-dir=__pycache__", r"\bdocs/[a-z/-]*\.md", *folders]
    named = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert [name for name in set(named) if not (ROOT / name).is_file()] == []
