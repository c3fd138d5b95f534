"""`get --state`, `stats` and `nearest`, against NumPy, on two servers."""

import base64
import re
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
import scipy.sparse

import rowbank
from support import unit_table
from watched import WatchedCluster

RANDOM = np.random.default_rng(7)
IDS = np.concatenate([[-(2**63), 2**63 - 1], RANDOM.integers(-(2**62), 2**62, 2998)])
ROWS = (RANDOM.normal(size=(len(IDS), 37)) * RANDOM.lognormal(size=(len(IDS), 1))).astype("f4")


@pytest.fixture
def bank(watched):
    with rowbank.connect(watched.address) as connection:
        yield connection


@pytest.fixture(scope="module")
def words(watched):
    with rowbank.connect(watched.address) as bank:
        table = unit_table(bank, "words", 2, keys="string")
        keys = ["east", "north", "\x1b[2Jne", b"caf\xe9", "west"]
        table.assign(keys, [[2, 0], [0, 1], [3, 3], [4, 3], [-1, 0]])
        table.push(["north"], [[0, -1]])
        yield table


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A server whose cache holds a fraction of a table."""
    with WatchedCluster(
        tmp_path_factory.mktemp("cramped"), 1, "--test-cache-per-shard=700000"
    ) as c:
        yield c


def norms_of(rows):
    return np.linalg.norm(rows.astype("f8"), axis=1)


def ranked(ids, scores, top):
    order = np.lexsort((ids, -scores))[:top]
    return ids[order].tolist(), scores[order]


def check_nearest(table, ids, rows, vector, metric, top=25):
    scores = rows.astype("f8") @ vector.astype("f8")
    if metric == "cosine":
        scores /= norms_of(rows) * np.linalg.norm(vector.astype("f8"))
    found = table.nearest(vector=vector, top=top, metric=metric)
    best, their_scores = ranked(ids, scores, top)
    assert [row.key for row in found] == best
    np.testing.assert_allclose([row.score for row in found], their_scores, rtol=1e-9)


def check_norms(stats, ids, rows):
    norms = norms_of(rows)
    assert stats.rows == len(ids) == sum(shard.rows for shard in stats.shards)
    summary = [stats.norms.min, stats.norms.mean, stats.norms.max]
    np.testing.assert_allclose(summary, [norms.min(), norms.mean(), norms.max()], rtol=1e-12)
    assert stats.norms.zeros == np.sum(norms == 0)
    assert stats.norms.counts.tolist() == np.histogram(norms, stats.norms.edges)[0].tolist()
    assert stats.norms.counts.sum() + stats.norms.zeros == len(ids)
    assert [row.key for row in stats.largest] == ranked(ids, norms, 5)[0]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_nearest_and_the_norms_agree_with_numpy(make_table, dtype):
    table = make_table(37, dtype=dtype, optimizer=rowbank.Adam())
    table.assign(IDS, ROWS)
    stored = table.lookup(IDS)
    for metric in ("cosine", "dot"):
        check_nearest(table, IDS, stored, ROWS[5] + 1, metric)
    check_nearest(table, IDS, stored, ROWS[5], "dot", top=10_000)
    by_vector = table.nearest(vector=stored[1], top=12)
    assert by_vector[0] == (IDS[1], pytest.approx(1))
    assert table.nearest(IDS[1], exclude={by_vector[3].key}) == by_vector[1:3] + by_vector[4:]
    check_norms(table.stats(), IDS, stored)


def test_ties_go_to_the_lower_id_and_extreme_rows_have_a_score(make_table):
    table = make_table(2)
    table.assign(np.arange(50, -50, -1), np.tile([1, 0], (100, 1)))
    assert table.nearest(0, top=4) == [(-49, 1), (-48, 1), (-47, 1), (-46, 1)]
    table.assign([60, 61, 62], [[0, 0], [0, 3e38], [0, -1e-44]])
    found = table.nearest(vector=[0, 3e38], top=103)
    assert (found[0], found[-2:]) == ((61, 1), [(60, 0), (62, -1)])
    assert table.nearest(61, metric="dot", top=0) == []
    norms = table.stats(bins=1).norms
    assert (norms.zeros, norms.counts.tolist()) == (1, [102])


def test_stats_count_each_rows_pushes_and_steps(watched, make_table):
    table = make_table(3, optimizer=rowbank.Adagrad())
    assert (table.stats().rows, table.stats().largest, table.stats().norms.edges.size) == (0, [], 0)
    random = np.random.default_rng(1)
    updates, last = np.zeros(300, int), np.zeros(300, int)
    for step in range(1, 21):
        ids = random.zipf(1.3, 40) % 300
        table.push(ids, np.ones((40, 3)))
        updates[ids] += 1
        last[ids] = step
    table.delete([1])
    updates[1] = 0
    ids = np.flatnonzero(updates)
    stats = table.stats(top=8, bins=4)
    assert (stats.rows, stats.step, stats.bytes) == (len(ids), 20, len(ids) * (16 + 12 + 12))
    assert [s.server for s in stats.shards] == [s.address for s in watched.servers] * 2
    assert len(stats.norms.counts) == 4
    assert [row.key for row in stats.most_updated] == ranked(ids, updates[ids], 8)[0]
    assert [row.key for row in stats.stalest] == ranked(ids, -last[ids], 8)[0]
    for row in stats.most_updated + stats.stalest:
        assert (row.updates, row.last_step) == (updates[row.key], last[row.key])
        assert time.time() - 600 < row.write_time.timestamp() <= time.time()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("optimizer", "state"),  # After one gradient of (3, 4), from zeros.
    [
        (rowbank.SGD(1), {}),
        (rowbank.SGD(1, momentum=0.5), {"momentum_buffer": [3, 4]}),
        (rowbank.Adagrad(), {"sum": [9, 16]}),
        (rowbank.RowwiseAdagrad(), {"sum": [12.5]}),
        (rowbank.Adam(), {"exp_avg": [0.3, 0.4], "exp_avg_sq": [0.009, 0.016]}),
        (rowbank.RowwiseAdam(), {"exp_avg": [0.3, 0.4], "exp_avg_sq": [0.0125]}),
        (rowbank.Ftrl(), {"accumulator": [9.1, 16.1], "linear": [3, 4]}),
    ],
)
def test_a_row_shows_its_optimizers_state(make_table, optimizer, state, dtype):
    table = make_table(2, optimizer=optimizer, dtype=dtype)
    table.push([7], [[3, 4]], step=5)
    (row,) = table.inspect(7)
    assert (row.key, row.stored, row.updates, row.last_step, row.columns) == (7, True, 1, 5, None)
    assert row.values.tolist() == table.lookup(7).tolist()
    assert row.state.keys() == state.keys()
    for name, values in state.items():
        np.testing.assert_allclose(row.state[name], values, rtol=1e-4)


def test_rows_come_in_the_order_asked_whether_stored_or_not(make_table):
    optimizer = rowbank.Adagrad(initial_accumulator_value=2)
    table = make_table(8192, init=rowbank.Normal(), optimizer=optimizer, padding_id=0)
    table.assign([3], np.ones((1, 8192)))
    ids = [3, *range(100), 3]  # Several replies from each shard.
    rows = table.inspect(ids)
    assert [(row.key, row.stored) for row in rows] == [(i, i == 3) for i in ids]
    assert np.array_equal([row.values for row in rows], table.lookup(ids))
    assert (set(rows[2].state["sum"]), rows[2].write_time, len(table)) == ({2}, None, 1)


def test_a_sparse_variable_has_stats_and_state_but_no_search(bank, watched, new_name):
    dense = np.zeros((6, 70_000), "f4")
    dense[0, [2, 9]] = 3, 4
    dense[2, :5000] = np.random.default_rng(2).random(5000) + 1  # Several chunks.
    dense[3, :2036] = 1  # Its values end with a chunk.
    dense[5] = 1
    w = bank.create_sparse(new_name(), scipy.sparse.csr_array(dense), optimizer=rowbank.Adagrad(0))
    w.push([0], np.full((1, 70_000), 2))
    stats = w.stats()
    check_norms(stats, np.array([0, 2, 3, 5]), dense[[0, 2, 3, 5]])
    assert (stats.most_updated[0].key, stats.bytes) == (0, 4 * (16 + 4) + 12 * w.nnz)
    first, empty, long = w.inspect([0, 1, 2])
    assert [x.tolist() for x in (first.columns, first.values, first.state["sum"])] == [
        [2, 9],
        [3, 4],
        [4, 4],
    ]
    assert (empty.stored, empty.values.size) == (False, 0)
    assert np.array_equal(long.values, dense[2, :5000])
    assert re.search(r"columns +2 +9\n +values +3 +4\n", watched.cli("get", w.name, 0, "--state"))
    with pytest.raises(rowbank.ResourceExhaustedError, match="row 5 has 70000 entries"):
        w.inspect(5)
    with pytest.raises(rowbank.InvalidArgumentError, match="is a sparse variable"):
        w.nearest(0)


def test_results_have_the_keys_of_a_string_table(words):
    assert words.nearest("east", top=2) == [
        ("caf\udce9", 0.8),
        ("\x1b[2Jne", pytest.approx(0.5**0.5)),
    ]
    assert words.nearest(b"caf\xe9", metric="dot", top=1, exclude="\x1b[2Jne") == [("east", 8)]
    stats = words.stats(top=1)
    assert (stats.largest[0].key, stats.most_updated[0].key) == ("caf\udce9", "north")
    assert [(row.key, row.stored) for row in words.inspect(["west", "up"])] == [
        ("west", True),
        ("up", False),
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"key": "eats"}, KeyError, "stores no row for key 'eats'"),
        ({"key": 7}, TypeError, "must be str or bytes"),
        ({"key": [1.0, 2.0]}, TypeError, "Give a vector as vector="),
        ({}, TypeError, "either a key or vector="),
        ({"vector": [1, 2, 3]}, ValueError, "shape"),
        ({"vector": [1, np.nan]}, ValueError, "finite"),
        ({"vector": [0, 0]}, ValueError, "all zeros"),
        ({"key": "east", "metric": "l2"}, ValueError, "'l2'"),
        ({"key": "east", "top": 10_001}, ValueError, "top must be from 0 to 10000"),
        ({"key": "east", "exclude": ["a"] * 65_536}, ValueError, "exclude at most 65536"),
    ],
)
def test_a_bad_search_names_its_table_and_its_cause(words, arguments, error, cause):
    with pytest.raises(error, match=f"table 'words'.*{re.escape(cause)}"):
        words.nearest(**arguments)


def test_a_dropped_table_and_an_id_out_of_range_are_refused(bank, make_table):
    table = make_table(rows=4)
    with pytest.raises(IndexError, match="id 4 is out of range"):
        table.inspect([4])
    bank.drop_table(table.name)
    for call in (table.stats, lambda: table.inspect(1), lambda: table.nearest(vector=[1])):
        with pytest.raises(rowbank.NotFoundError):
            call()


def test_the_command_line_shows_them_all(watched, words):
    assert watched.cli("nearest", "words", "east", "--top", 3).splitlines() == [
        "KEY        COSINE",
        "caf\\xe9    0.8000",
        "\\x1b[2Jne  0.7071",
        "north      0.0000",
    ]
    options = ["--vector", "[-1, 0.5]", "--metric=dot", "--top=1", "--exclude", "north"]
    assert watched.json("nearest", "words", *options) == {
        "table": "words",
        "metric": "dot",
        "neighbors": [{"id": rowbank.key_id("west"), "key": "west", "score": 1}],
    }
    text = watched.cli("stats", "words")
    assert text.startswith("Table 'words' stores 5 rows in 120 B, at step 1.\n")
    assert "Norms go from 1 to 5, with a mean of 2.84853." in text
    assert re.search(r"MOST UPDATED +NORM +UPDATES +LAST STEP\nnorth +2 +1 +1\n", text)
    assert "\x1b" not in text
    stats = watched.json("stats", "words", "--top=1", "--bins=2")
    assert (stats["rows"], stats["norms"]["counts"]) == (5, [3, 2])
    assert stats["largest"][0]["key_hex"] == b"caf\xe9".hex()
    assert re.fullmatch(
        r"north: norm 2, 1 update, last written in step 1 at 20\S+Z\n  values  0  2\n"
        r"up: norm 0, not stored\n  values  0  0\n",
        watched.cli("get", "words", "north", "up", "--state"),
    )
    (row,) = watched.json("get", "words", "north", "--state")["rows"]
    assert (row["values"], row["state"], row["updates"], row["stored"]) == ([0, 2], {}, 1, True)
    assert "either KEY or --vector" in watched.cli("nearest", "words", status=2)
    assert "no row for key 'eats'" in watched.cli("nearest", "words", "eats", status=1)


def test_an_edge_of_four_digits_has_no_point(watched, bank):
    unit_table(bank, "thousands").assign([1], [[1024]])
    assert re.search(r"\n1024 +1035 +1 ", watched.cli("stats", "thousands"))
    bank.drop_table("thousands")


def test_a_plain_client_gets_the_same_from_any_server(watched, words):
    def b64(key):
        return base64.b64encode(key).decode()

    found = watched.call("Inspection/FindNearest", table="words", key=b64(b"east"), top=1)
    assert [(row["key"], row["score"]) for row in found["neighbors"]] == [(b64(b"caf\xe9"), 0.8)]
    stats = watched.call("Inspection/GetTableStats", table="words")
    assert (stats["rows"], stats["norms"]["max"], len(stats["stalest"])) == ("5", 5, 5)
    (row,) = watched.call("Inspection/InspectRows", table="words", keys=[b64(b"north")])["rows"]
    assert (row["values"], row["updates"]) == ([0, 2], 1)
    for method, fields, cause in [
        ("FindNearest", {}, "the vector has 0 floats"),
        ("FindNearest", {"key": b64(b"east"), "vector": [1, 1]}, "only one of"),
        ("FindNearest", {"id": 7}, "it has string keys"),
        ("FindNearest", {"vector": [1, 1], "metric": 9}, "9 is not a metric"),
        ("GetTableStats", {"bins": 0}, "bins must be from 1"),
        ("InspectRows", {"keys": [""] * 20_000}, "the call is too large"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause):
            watched.call(f"Inspection/{method}", table="words", **fields)


def test_a_table_larger_than_the_cache_is_read_without_touching_it(cramped):
    ids = np.arange(20_000)
    rows = np.random.default_rng(3).normal(size=(len(ids), 100)).astype("f4")
    with rowbank.connect(cramped.address) as bank:
        table = unit_table(bank, "large", 100, keys="string")
        keys = np.array([str(i) for i in ids], object)
        table.assign(keys, rows)
        cramped.call("Server/Checkpoint")
        rows[:50] *= 9  # These are only in the cache, and so is the deletion.
        table.assign(keys[:50], rows[:50])
        table.delete(keys[-9:])
        hot = keys[100:600]
        table.lookup(hot)
        table.lookup(hot)

        def counts():
            total = cramped.metrics()
            names = ["cache_hits", "cache_misses", "cache_evictions", "checkpoints"]
            return [total(f"rowbank_{name}_total") for name in names]

        before = counts()
        assert before[2] > 10_000
        stats = table.stats()
        assert (stats.rows, stats.largest[0].key) == (19_991, str(norms_of(rows).argmax()))
        assert stats.norms.mean == pytest.approx(norms_of(rows[:-9]).mean(), rel=1e-12)
        scores = rows[:-9].astype("f8") @ rows[7000]
        best = [str(i) for i in np.argsort(-scores) if i != 7000][:500]
        assert [row.key for row in table.nearest("7000", top=500, metric="dot")] == best
        assert np.array_equal([row.values for row in table.inspect(keys[:3000])], rows[:3000])
        assert counts() == before
        table.lookup(hot)
        assert counts()[1:] == before[1:]

    tasks = Path(f"/proc/{cramped.servers[0].process.pid}/task")
    stats_of = [(task / "stat").read_text() for task in tasks.iterdir()]
    niceness = {
        re.search(r"\((.*)\)", s)[1]: int(s.rpartition(") ")[2].split()[16]) for s in stats_of
    }
    assert niceness["inspection"] > niceness["rowbank-server"]


@pytest.mark.parametrize("where", ["watched", "cramped"])
def test_each_row_counts_once_while_the_table_trains(request, where, new_name):
    cluster = request.getfixturevalue(where)
    rows = np.tile(ROWS, 8)
    stop = threading.Event()
    with rowbank.connect(cluster.address) as bank:
        table = unit_table(bank, new_name(), rows.shape[1])
        table.assign(IDS, rows)

        def train():
            for step in range(5000):
                table.push(IDS[step % 15 :: 15], np.zeros((200, table.dim), "f4"))
                if step % 5 == 0:
                    cluster.call("Server/Checkpoint")
                if stop.is_set():
                    return

        trainer = threading.Thread(target=train)
        trainer.start()
        try:
            while trainer.is_alive() and (stats := table.stats()).step < 30:
                check_norms(stats, IDS, rows)
                check_nearest(table, IDS, rows, rows[0], "cosine", top=3000)
        finally:
            stop.set()
            trainer.join()
        assert stats.step >= 30
