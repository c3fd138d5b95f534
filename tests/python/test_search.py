"""Table.search, against NumPy in float64."""

import base64
import json
import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import rowbank
from support import Server, unit_table


def random_floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def by_numpy(ids, rows, queries, top, metric="dot", exclude=None):
    rows, queries = rows.astype(np.float64), queries.astype(np.float64)
    scores = queries @ rows.T
    if metric == "cosine":
        scores /= np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    for own, left_out in zip(scores, exclude or (), strict=False):
        own[np.isin(ids, list(left_out))] = -np.inf
    order = np.lexsort((np.broadcast_to(ids, scores.shape), -scores))[:, :top]
    return ids[order], np.take_along_axis(scores, order, 1)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=2e-7)


@pytest.fixture
def filled(make_table):
    """A table whose ids are spread over all of int64, with those and its rows."""
    ids = np.random.default_rng(1).integers(-(2**63), 2**63, 3000)
    ids[:2] = -(2**63), 2**63 - 1
    table, rows = make_table(24), random_floats(len(ids), 24)
    table.assign(ids, rows)
    return table, ids, rows


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize(("count", "top"), [(1, 1), (100, 10), (70, 2500), (4200, 3)])
def test_each_query_gets_its_best_rows(filled, metric, count, top):
    table, ids, rows = filled
    queries = random_floats(count, 24, seed=2)
    found = table.search(queries, top=top, metric=metric)
    assert (found[0].dtype, found[1].dtype) == (np.int64, np.float32)
    assert_same(found, by_numpy(ids, rows, queries, top, metric))


def test_exclusions_may_be_more_than_one_request_holds(filled):
    table, ids, rows = filled
    queries, random = random_floats(90, 24, seed=2), np.random.default_rng(3)
    exclude = [random.choice(ids, random.integers(4000)) for _ in queries]
    assert sum(map(len, exclude)) > 2 * 65_536
    assert_same(
        table.search(queries, exclude=exclude), by_numpy(ids, rows, queries, 10, exclude=exclude)
    )


SEEN = [[4, 3], [], [0]]
SEEN_MATRIX = scipy.sparse.coo_array(([1, 1, 1, 0], ([0, 0, 2, 1], [4, 3, 0, 4])), (3, 5))


@pytest.mark.parametrize(
    "exclude",
    [
        SEEN,
        tuple(map(set, SEEN)),
        [np.array(one, np.int32) for one in SEEN],
        np.array([[4, 3], [-1, -1], [0, -1]]),
        dict(enumerate(SEEN)).values(),
        pd.Series(SEEN),
        pd.Series(list(map(set, SEEN))),
        rowbank.Bags([4, 3, 0], [0, 2, 2]),
        SEEN_MATRIX,
        scipy.sparse.csr_matrix(SEEN_MATRIX),
    ],
    ids=lambda exclude: type(exclude).__name__,
)
def test_exclusions_come_in_any_usual_form(make_table, exclude):
    table = make_table()
    table.assign(range(5), np.arange(5)[:, None])
    assert table.search([[1], [1], [-1]], top=2, exclude=exclude)[0].tolist() == [
        [2, 1],
        [4, 3],
        [1, 2],
    ]


def test_one_query_takes_a_sparse_row_and_a_result_can_be_excluded(make_table):
    table, words = make_table(), make_table(keys="string")
    table.assign(range(5), np.arange(5)[:, None])
    assert table.search([1], top=1, exclude=SEEN_MATRIX.tocsr()[[0]])[0].tolist() == [2]
    assert table.search([[1]], top=1, exclude=([4] for _ in "a"))[0].tolist() == [[3]]
    words.assign(["a"], [[1]])
    found = words.search([[1]], top=2)[0]
    words.assign(["b"], [[0]])
    assert words.search([[1]], top=2, exclude=found)[0].tolist() == [["b", None]]


def test_a_short_result_is_padded_and_ties_go_to_the_lower_id(make_table):
    table = make_table(2, rows=100, padding_id=0)
    assert table.search([[1, 1]], top=1)[0].tolist() == [[-1]]
    table.assign([9, 0, 3, 5], [[1, 0], [7, 7], [0, 1], [0, 0]])
    ids, scores = table.search([[2, 2], [0, 0]], top=4, exclude=[[], []])
    assert ids.tolist() == [[3, 9, 5, -1], [3, 5, 9, -1]]
    assert scores.tolist() == [[2, 2, 0, -np.inf], [0, 0, 0, -np.inf]]
    assert table.search([2, 1], top=2, exclude={3})[0].tolist() == [9, 5]
    assert table.search(np.empty((0, 2)), exclude=[])[0].shape == (0, 10)
    assert table.search([[1, 1]], top=0)[1].shape == (1, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_rows_score_as_they_read(make_table, dtype):
    table, ids, queries = make_table(9, dtype=dtype), np.arange(500), random_floats(5, 9, seed=1)
    table.assign(ids, random_floats(500, 9))
    assert_same(table.search(queries), by_numpy(ids, table.lookup(ids), queries, 10))


def test_deleted_and_expired_rows_are_not_found(make_table):
    table = make_table(expire_after_steps=2)
    table.assign([1, 2, 3], [[9], [8], [7]])
    table.push([3, 4], [[0], [-1]], step=10)
    table.delete([3])
    assert table.search([[1]], top=2)[0].tolist() == [[4, -1]]


def test_a_snapshot_is_searched_as_it_was_by_key_while_its_table_is_trained(
    bank, make_table, new_name
):
    table, rows, queries = (
        make_table(8, keys="string"),
        random_floats(400, 8),
        random_floats(6, 8, seed=1),
    )
    keys = np.array([f"item {i}" for i in range(400)], object)
    table.assign(keys, rows)
    kept = bank.table(table.name, snapshot=bank.snapshot(new_name(), tables=table.name).name)
    ids, scores = by_numpy(np.arange(400), rows, queries, 12)
    table.delete(keys[ids[:, 1]])
    training = [table.push_async(keys, rows) for _ in range(5)]
    found = kept.search(queries, top=11, exclude=keys[ids[:, :1]])
    assert_same(found, (keys[ids[:, 1:]], scores[:, 1:]))
    assert kept.search(queries[0], top=401)[0][-1] is None
    assert kept.nearest(vector=queries[0], metric="dot", top=1)[0].key == keys[ids[0, 0]]
    assert kept.inspect(["item 7"])[0].values.tolist() == rows[7].tolist()
    training[-1].result()
    bank.delete_snapshot(kept.snapshot)
    with pytest.raises(rowbank.NotFoundError):
        kept.search(queries)


def test_no_bit_depends_on_the_shards_or_on_where_the_rows_lie(filled, tmp_path):
    table, ids, rows = filled
    queries = random_floats(40, 24, seed=5)
    expected = [array.tobytes() for array in table.search(queries, metric="cosine")]
    with rowbank.local(tmp_path, shards=1) as bank:
        unit_table(bank, dim=24).assign(ids[::-1], rows[::-1] * (ids[::-1, None] % 2))
    with rowbank.local(tmp_path) as bank:  # Half are on disk, and half await a checkpoint.
        bank.table("t").assign(ids[ids % 2 == 0], rows[ids % 2 == 0])
        found = bank.table("t").search(queries, metric="cosine")
    assert [array.tobytes() for array in found] == expected


def test_searches_of_a_table_larger_than_the_memory_stay_within_it(tmp_path):
    server = Server(tmp_path, shards=1, memory="128MiB", flags=["--no-sync"])
    try:
        with rowbank.connect(server.address) as bank:
            table, ids = unit_table(bank, dim=256), np.arange(150_000)
            rows, queries = random_floats(len(ids), 256), random_floats(1024, 256, seed=1)
            table.assign(ids, rows)
            found = []
            threads = [
                threading.Thread(target=lambda: found.append(table.search(queries, top=64)))
                for _ in range(3)
            ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
        assert int(peak[1]) < 128 << 10
    finally:
        server.kill()
    assert len(found) == 3
    for one in found:
        assert_same([array[::64] for array in one], by_numpy(ids, rows, queries[::64], 64))


@pytest.mark.parametrize(
    ("queries", "options", "cause"),
    [
        ([[1, 2, 3]], {}, r"shape \(count, 2\)"),
        ([[[1, 2]]], {}, r"shape \(count, 2\)"),
        ([[1, 2], [np.nan, 0]], {}, "query 1 must be finite"),
        ([[1, 2], [0, 0]], {"metric": "cosine"}, "query 1 is all zeros"),
        ([[1, 2]], {"metric": "l2"}, "metric"),
        ([[1, 2]], {"top": 10_001}, "top must be from 0 to 10000"),
        (np.ones((30_000, 2)), {"top": 10_000}, "split them"),
        ([[1, 2]], {"exclude": [[1], [2]]}, "has 2 for 1"),
        ([[1, 2], [3, 4]], {"exclude": [1, 2]}, "a list of rows for each query"),
        ([[1, 2]], {"exclude": {0: [1]}}, "is a dict"),
        ([[1, 2]], {"exclude": [["a"]]}, "String keys need"),
        ([[1, 2]], {"exclude": [np.arange(65_537)]}, "at most 65536"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make_table, queries, options, cause):
    table = make_table(2)
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{table.name}.*{cause}"):
        table.search(queries, **options)


def test_a_sparse_variable_is_refused(bank, new_name):
    with pytest.raises(rowbank.InvalidArgumentError, match="only a dense table"):
        bank.create_sparse(new_name(), np.eye(3)).search(np.eye(3))


@pytest.fixture
def shop(watched, new_name):
    """Items by key and users by id, in a snapshot too. The live items have changed since."""
    with rowbank.connect(watched.address) as bank:
        items, users = (
            unit_table(bank, new_name(), 2, keys="string"),
            unit_table(bank, new_name(), 2),
        )
        items.assign(["tea", "jam", "oil"], [[3, 0], [2, 1], [0, 2]])
        users.assign([7, 8], [[1, 0], [0, 1]])
        snapshot = bank.snapshot(new_name(), tables=[items.name, users.name]).name
        items.assign(["oil"], [[5, 5]])
        return items.name, users.name, snapshot


def test_a_plain_grpc_client_searches(watched, shop):
    items, _, snapshot = shop

    def keys(**fields):
        results = watched.call("Inspection/Search", table=items, top=2, **fields)["results"]
        return [[base64.b64decode(row["key"]) for row in one["neighbors"]] for one in results]

    assert keys(queries=[1, 0, 0, 1]) == [[b"oil", b"tea"], [b"oil", b"jam"]]
    packed = base64.b64encode(np.float32([1, 0, 0, 1])).decode()
    exclude = [{"keys": [base64.b64encode(b"tea").decode()]}, {}]
    assert keys(queries_bytes=packed, snapshot=snapshot, exclude=exclude) == [
        [b"jam", b"oil"],
        [b"oil", b"jam"],
    ]
    with pytest.raises(Exception, match="the queries have 3 floats"):
        keys(queries=[1, 2, 3])


def test_the_cli_searches_for_rows_of_a_table_or_of_a_file(watched, shop, tmp_path):
    items, users, snapshot = shop
    lines = watched.cli("search", items, "--from", users, 8, 7, "--top=1", f"--snapshot={snapshot}")
    assert lines.split() == ["QUERY", "KEY", "DOT", "8", "oil", "2", "7", "tea", "3"]

    (tmp_path / "queries.csv").write_text("name,x,y\nann,1,0\nbob,0,1\ncy,-1,0\ndi,0,-1\n")
    (tmp_path / "seen").write_text('["tea"]\r\n[]\r\n\r\n["tea", "jam"]\r\n[]', "utf-16")
    words = [
        "search",
        items,
        "--queries",
        tmp_path / "queries.csv",
        "--exclude=oil",
        "--exclude-file",
        tmp_path / "seen",
    ]
    found = {
        one["query"]["key"]: [row["key"] for row in one["neighbors"]]
        for one in watched.json(*words)["results"]
    }
    assert found == {"ann": ["jam"], "bob": ["jam", "tea"], "cy": [], "di": ["tea", "jam"]}

    (tmp_path / "seen").write_text(json.dumps(["tea"]))
    assert "it has 1 list, and needs 4" in watched.cli(*words, status=1)
    (tmp_path / "seen").write_text("[]\ntea,jam")
    assert "line 2: it must be a JSON list of keys" in watched.cli(*words, status=1)
    np.save(tmp_path / "wide.npy", np.ones((2, 3)))
    assert "wide.npy" in watched.cli("search", items, "--queries", tmp_path / "wide.npy", status=1)
    assert "give either" in watched.cli("search", items, "tea", status=2)
