"""What two teams on one cluster can see of each other, from Python, the CLI and the status page."""

import http.client
import json
import pickle
import re
import shutil

import pytest

import rowbank
from support import run_python, unit_table, wait_until
from watched import WatchedCluster

SECRET = "unannounced"
ROLES = {
    "servers": "server",
    "operator": "admin",
    "ads": "owner {} namespace=ads name=ads-nightly",
    "other": f"owner {{}} namespace={SECRET}-team",
    "old-team": "owner {} namespace=default",
    "ads-reader": "read {} namespace=ads",
}


def token(who):
    return f"{who}-0123456789abcdef"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    lines = (
        line.format(token(who)) if "{}" in line else f"{line} {token(who)}"
        for who, line in ROLES.items()
    )
    (folder / "tokens").write_text("\n".join(lines))
    with WatchedCluster(folder, 2, f"--tokens={folder / 'tokens'}") as own:
        for who in "operator", "other":
            with connect(own, who) as bank:
                unit_table(bank, f"{SECRET}-product").push([1], [[1]])
                bank.snapshot(f"{SECRET}-launch")
        with connect(own, "operator", namespace=f"{SECRET}-team") as bank:
            bank.set_quota(tables=9)
        with connect(own, "ads") as bank:
            unit_table(bank, "clicks").push([1, 2], [[1], [2]])
        yield own


def connect(cluster, who, **options):
    return rowbank.connect(cluster.address, token=token(who), **options)


def get(cluster, who, path):
    connection = http.client.HTTPConnection(cluster.servers[1].http, timeout=60)
    connection.request("GET", path, headers={"Authorization": f"Bearer {token(who)}"})
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def test_one_name_is_two_tables_in_two_namespaces(own_server, tmp_path):
    with (
        rowbank.connect(own_server.address) as default,
        rowbank.connect(own_server.address, namespace="ads") as ads,
    ):
        assert (default.namespace, ads.namespace) == ("default", "ads")
        tables = [unit_table(bank) for bank in (default, ads)]
        for value, table in enumerate(tables, 1):
            table.assign([7], [[value]])
            table.bank.snapshot("s")
        default.backup(tmp_path / "backup")
        own_server.kill()
        own_server.start()
        assert [pickle.loads(pickle.dumps(one)).lookup([7]).item() for one in tables] == [1, 2]
        with pytest.raises(rowbank.NotFoundError, match="another namespace"):
            default.lookup([(tables[1], [7])])
        default.drop_table("t")
        default.delete_snapshot("s")
        assert ads.table("t", snapshot="s").lookup([7]).item() == 2
        assert ads.restore_backup(tmp_path / "backup")["t"].lookup([7]).item() == 1
        assert list(default.namespaces()) == ["ads"]


def test_a_handle_finds_its_namespace_in_another_process(
    server, new_name, new_namespace, monkeypatch
):
    name, handles = new_name(), []
    for value, namespace in enumerate(["default", new_namespace(server)]):
        with rowbank.connect(server, namespace=namespace) as bank:
            handles.append(unit_table(bank, name))
            handles[-1].assign([1], [[value]])
    monkeypatch.setenv("ROWBANK_NAMESPACE", "third")
    code = """
        import pickle, sys, rowbank
        print(rowbank.connect(sys.argv[1]).namespace, rowbank.local(shards=1).namespace)
        print([table.lookup([1]).item() for table in pickle.loads(bytes.fromhex(sys.argv[2]))])
    """
    assert (
        run_python(code, server, pickle.dumps(handles).hex()).stdout
        == "third default\n[0.0, 1.0]\n"
    )


@pytest.mark.parametrize("name", ["", "a b", "a/b", "-a", "é", "a" * 64])
def test_a_bad_name_is_refused(server, name):
    with pytest.raises(rowbank.InvalidArgumentError, match="namespace"):
        rowbank.connect(server, namespace=name)


def test_a_confined_token_brings_its_namespace_and_gets_no_other(cluster):
    with connect(cluster, "ads") as bank:
        assert (bank.namespace, list(bank.namespaces())) == ("ads", ["ads"])
        with pytest.raises(rowbank.PermissionDeniedError, match="the admin role"):
            bank.set_quota()
    with pytest.raises(rowbank.PermissionDeniedError, match="confined to namespace 'ads'"):
        connect(cluster, "ads", namespace="default")


def test_no_command_shows_another_namespace(cluster, monkeypatch, tmp_path):
    commands = [
        ["tables"],
        ["snapshot", "list"],
        ["namespace", "list"],
        ["top", "--count=1", "--interval=50ms"],
    ]
    monkeypatch.setenv("ROWBANK_TOKEN", token("operator"))
    assert all(SECRET in cluster.cli(*words) for words in commands)
    assert SECRET not in cluster.cli(*commands[-1], "--namespace=ads")
    monkeypatch.setenv("ROWBANK_TOKEN", token("ads-reader"))
    for words in commands:
        assert SECRET not in cluster.cli(*words) + cluster.cli(*words, "--json")
    assert "clicks" in cluster.cli(*commands[-1])
    assert "Did you mean" not in cluster.cli("describe", f"{SECRET}-produc", status=1)
    cluster.cli("backup", tmp_path / "backup")
    assert list(rowbank.describe_backup(tmp_path / "backup").tables) == ["clicks"]
    assert not any(SECRET.encode() in file.read_bytes() for file in (tmp_path / "backup").iterdir())


def test_a_confined_token_restores_only_its_part_of_a_backup(cluster, monkeypatch, tmp_path):
    monkeypatch.setenv("ROWBANK_TOKEN", token("operator"))
    cluster.cli("backup", tmp_path / "all")
    for who, table in ("ads", "clicks"), ("old-team", f"{SECRET}-product"):
        monkeypatch.setenv("ROWBANK_TOKEN", token(who))
        restored = cluster.json("restore", tmp_path / "all", "--yes")["tables"]
        assert [one["name"] for one in restored] == [table]


def test_the_page_and_the_metrics_show_nothing_of_another_namespace(cluster):
    for path in "/metrics", "/api/activity":
        assert SECRET in get(cluster, "operator", path)[1]
        status, text = get(cluster, "ads-reader", path)
        assert (status, "clicks" in text, SECRET in text) == (200, True, False)
    activity = json.loads(text)
    assert not any("load" in server for server in activity["servers"])
    assert {key for key, value in activity["total"].items() if value} <= {
        "rows_read_per_second",
        "rows_written_per_second",
    }
    samples = [
        line for line in get(cluster, "ads-reader", "/metrics")[1].splitlines() if line[0] != "#"
    ]
    assert [line.split("{")[0] for line in samples if 'namespace="ads"' not in line] == [
        "rowbank_build_info"
    ]

    for path in "stats", "row", "nearest":
        theirs = f"/api/{path}?table={SECRET}-product&key=1"
        assert get(cluster, "operator", f"{theirs}&namespace={SECRET}-team")[0] == 200
        assert get(cluster, "ads-reader", theirs)[0] == 404
        assert get(cluster, "ads-reader", f"{theirs}&namespace=default")[0] == 403
        assert get(cluster, "ads-reader", f"/api/{path}?table=clicks&key=1")[0] == 200


def test_destructive_calls_are_logged_with_a_name_and_never_the_token(cluster):
    with connect(cluster, "ads") as bank:
        unit_table(bank, "scratch")
        table = unit_table(bank, "scratch", reset=True)
        table.push([1], [[1]])
        wait_until(lambda: table.describe().writers)
        assert table.describe().writers[0].endswith("token ads-nightly")
        table.alter(lr=2)
        bank.snapshot("s")
        bank.restore("s", "scratch")
        bank.rename_table("scratch", "old")
        bank.drop_tables("old")
        bank.delete_snapshot("s")
    log = "".join(server.log.read_text() for server in cluster.servers)
    named = "\n".join(re.findall(r"(.*), in namespace 'ads', for token 'ads-nightly'", log))
    for what in (
        "reset table",
        "altered table",
        "replaced table",
        "renamed table",
        "dropped table",
        "deleted snapshot",
    ):
        assert what in named
    assert re.search(r"set the quota.*for token 'admin-[0-9a-f]{8}'", log)
    assert "0123456789abcdef" not in log


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "cluster").mkdir()
    with WatchedCluster(tmp_path / "cluster", 1) as own:
        yield own


@pytest.fixture
def backed_up(shared, tmp_path):
    """Three namespaces, whose table "t" has the length of the namespace's name in row 1."""
    for name in "default", "ads", "feed":
        with rowbank.connect(shared.address, namespace=name) as bank:
            unit_table(bank).assign([1], [[len(name)]])
    shared.cli("namespace", "quota", "ads", "--tables=4")
    assert list(shared.json("backup", tmp_path / "all")["namespaces"]) == ["ads", "default", "feed"]
    return tmp_path / "all"


def row_in(server, namespace):
    with rowbank.connect(server.address, namespace=namespace) as bank:
        return bank.table("t").lookup([1]).item() if bank.tables() else None


def test_an_operators_backup_brings_back_every_namespace_and_its_quota(shared, backed_up):
    for name in "default", "ads":
        shared.cli("namespace", "drop", name, "--yes")
    shared.cli("namespace", "quota", "ads", "--tables=none")
    assert "in namespace 'feed'" in shared.cli("restore", backed_up, status=2)
    assert row_in(shared, "ads") is None
    shared.cli("restore", backed_up, "--namespace=ads")
    assert [row_in(shared, name) for name in ("default", "ads")] == [None, 3]
    shared.cli("restore", backed_up, "--yes")
    assert [row_in(shared, name) for name in ("default", "ads", "feed")] == [7, 3, 4]
    assert shared.json("namespace", "describe", "ads")["quota"]["tables"] == 4

    assert "name its folder" in shared.cli("restore", backed_up, "--namespace=new", status=1)
    folder = rowbank.describe_backup(backed_up).namespaces["feed"]
    shared.cli("restore", folder, "--namespace=new")
    assert row_in(shared, "new") == 4
    assert "in namespace 'feed'" in shared.cli("restore", folder, "--yes")
    assert row_in(shared, "default") == 7


def test_a_namespaces_folder_that_is_damaged_or_swapped_is_named(shared, backed_up, tmp_path):
    assert "No damage in 7 files" in shared.cli("verify", backed_up)
    shutil.rmtree(backed_up / "namespace-ads")
    shared.cli("backup", backed_up / "namespace-ads", "--namespace=feed")
    (backed_up / "namespace-feed/table-0000.rows").unlink()
    said = shared.cli("verify", backed_up, status=1)
    assert "found 2 problems" in said
    shared.cli("drop", "t", "--yes")
    said = shared.cli("restore", backed_up, "--yes", status=1)
    assert "not the backup that" in said
    assert "failed for 'ads', 'feed', and is whole for 1 other" in said
    assert [row_in(shared, name) for name in ("ads", "default")] == [3, 7]


def test_a_backup_of_namespaces_that_was_cut_short_may_be_written_over(shared, backed_up):
    assert "not empty" in shared.cli("backup", backed_up, status=1)
    (backed_up / "backup.json").rename(backed_up / "backup.json.unfinished")
    assert "unfinished" in shared.cli("restore", backed_up, "--yes", status=1)
    (mine := backed_up / "namespace-ads/notes.txt").write_text("mine")
    assert "namespace-ads/notes.txt" in shared.cli("backup", backed_up, status=1)
    mine.unlink()
    shared.cli("backup", backed_up)
    shared.cli("verify", backed_up)
