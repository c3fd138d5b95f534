"""Tables of string keys, against a real server."""

import ctypes
import pickle
import re
import sys

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import rowbank
from collisions import FIRST, SECOND, colliding
from support import ROOT, unit_table

LIMIT = 16_384
ODD = [b"", b" ", b"a", b"a\0", b"\0", b"\xff\xfe", "é".encode(), b"e\xcc\x81", b"\x1b[2J", b"7"]
ODD += ["猫🐈".encode(), b"\xed\xa0\x80", b"x" * LIMIT]


def text(key):
    return key.decode(errors="surrogateescape")


def stored(table):
    """The first value of each stored row, by its key's bytes."""
    pairs = [
        (key.encode(errors="surrogateescape"), row[0])
        for keys, rows in table.scan()
        for key, row in zip(keys, rows.tolist(), strict=True)
    ]
    assert len(pairs) == len(dict(pairs)) == len(table)
    return dict(pairs)


@pytest.fixture
def words(make_table):
    return make_table(keys="string")


def test_a_lookup_leaves_no_copy_of_a_key_in_its_str(words: rowbank.Table) -> None:
    keys = [f"{word}{number}" for number, word in enumerate(["cat", "é", "猫"])]
    sizes = [sys.getsizeof(key) for key in keys]
    words.lookup(keys)
    assert [sys.getsizeof(key) for key in keys] == sizes


def test_an_id_is_the_xxh3_of_the_keys_bytes():
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_int64
    random = np.random.default_rng(0)
    keys = [*ODD, *(random.bytes(size) for size in [*range(260), 1023, 1024, 1025, 5000])]
    expected = [xxh3(key, len(key)) for key in keys]
    assert rowbank.key_id(keys).tolist() == expected
    assert [rowbank.key_id(text(key)) for key in keys] == expected
    assert xxh3(FIRST, 32) == xxh3(SECOND, 32)
    page = (ROOT / "docs/internals/hashes.md").read_text()
    pinned = re.findall(r'^\| `"(.*)"` \| `0x(\w+)` \| (-?\d+) \|', page, re.MULTILINE)
    assert len(pinned) == 3
    for key, bits, number in pinned:
        assert rowbank.key_id(key) == int(number)
        assert int(number) % 2**64 == int(bits, 16)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_learns_bit_for_bit_as_a_table_of_the_keys_ids(make_table, dtype):
    spec = {"optimizer": rowbank.Adam(lr=0.1), "init": rowbank.Normal(), "seed": 1, "dtype": dtype}
    by_key, by_id = make_table(3, keys="string", **spec), make_table(3, **spec)
    random = np.random.default_rng(1)
    vocabulary = np.array([*ODD, *(b"%08x" % n for n in range(40))], object)
    for _ in range(40):
        keys = random.choice(vocabulary, (4, 3))
        values = random.normal(size=(4, 3, 3))
        write = random.choice(["push", "assign", "scatter_add", "scatter_sub", "delete", "pooled"])
        for table, names in ((by_key, keys), (by_id, rowbank.key_id(keys))):
            if write == "delete":
                table.delete(names)
            elif write == "pooled":
                table.push_pooled(names, None, values[:, 0], mode="mean")
            else:
                getattr(table, write)(names, values)
        assert np.array_equal(by_key.lookup(vocabulary), by_id.lookup(rowbank.key_id(vocabulary)))
    ids = sorted(int(one) for ids, _ in by_id.scan() for one in ids)
    assert sorted(rowbank.key_id(list(stored(by_key)))) == ids


def test_any_bytes_are_a_key_and_come_back(words):
    assert not words.lookup(ODD).any()
    assert stored(words) == {}
    words.assign(ODD, np.arange(len(ODD))[:, None])
    assert stored(words) == {key: n for n, key in enumerate(ODD)}
    assert words.lookup(list(map(text, ODD)))[:, 0].tolist() == list(range(len(ODD)))
    words.delete(ODD[1:])
    assert stored(words) == {b"": 0}


def test_keys_come_in_any_container_and_shape(words):
    words.assign(["a", "é"], [[1], [2]])
    nested = [["a", "é"], ["é", "new"]]
    encoded = [[key.encode() for key in row] for row in nested]
    forms = [nested, encoded, tuple(map(tuple, nested)), np.array(nested), np.array(encoded)]
    forms += [np.array(nested, object), np.array(nested).T.T, np.asfortranarray(nested)]
    if hasattr(np.dtypes, "StringDType"):
        forms.append(np.array(nested, np.dtypes.StringDType()))
    for keys in forms:
        assert words.lookup(keys).tolist() == [[[1], [2]], [[2], [0]]]
        assert words.lookup_pooled(keys).tolist() == [[3], [2]]
    assert words.lookup("é").tolist() == words.lookup(np.bytes_("é".encode())).tolist() == [2]
    assert words.lookup([]).shape == (0, 1)
    assert words.lookup([[], []]).shape == (2, 0, 1)
    words.push([], [])
    assert words.describe().step == 1


def test_the_other_calls_take_keys(bank, words, make_table):
    numbers = make_table()
    words.prefetch(["a", "b"])
    bank.push_async({words: (["a", "b", "a"], [[1], [2], [3]]), numbers: ([5], [[7]])}).result()
    found = bank.lookup_async([(numbers, [5]), (words, ["a", "b"])]).result()
    assert [rows.tolist() for rows in found] == [[[-7]], [[-4], [-2]]]

    slices = rowbank.IndexedSlices([[1], [2], [3]], ["c", "d", "c"]).coalesce()
    assert dict(zip(slices.keys, slices.values[:, 0], strict=True)) == {"c": 4, "d": 2}
    words.assign(pickle.loads(pickle.dumps(slices)))
    (saved,) = bank.lookup_saved([(words, rowbank.Bags(["e", "a", "c"], [0, 1], mode="max"))])
    words.push(saved.row_gradients([[10], [20]]))
    assert stored(words) == {b"a": -4, b"b": -2, b"c": -16, b"d": 2, b"e": -10}
    assert pickle.loads(pickle.dumps(words)).lookup("d").tolist() == [2]


def test_a_call_is_cut_by_the_bytes_of_its_keys(words):
    keys = [b"%d" % n + b"." * (n % 7 * 2500) for n in range(1500)]  # 11 MB.
    words.assign(keys, np.arange(1500)[:, None])
    assert words.lookup(keys)[:, 0].tolist() == list(range(1500))
    assert stored(words) == {key: n for n, key in enumerate(keys)}


def test_what_is_no_key_is_refused(words, make_table):
    for keys, cause in (
        ([1, 2], "1, at position 0, is of type int"),
        (np.array([1, 2]), "is of type int"),
        (["a", None], "None, at position 1"),
        (["a", float("nan")], "float"),
        ([["a"], ["b", "c"]], "rectangular"),
        (["a", "\ud800"], "surrogate"),
        (["a", "x" * (LIMIT + 1)], f"{LIMIT + 1} bytes, but the limit is {LIMIT}"),
    ):
        with pytest.raises(rowbank.InvalidArgumentError, match=f"{words.name}.*{cause}"):
            words.lookup(keys)
        with pytest.raises(rowbank.InvalidArgumentError, match=cause) as refusal:
            words.assign(keys, [[1], [2]])
        assert refusal.value.outcome == rowbank.WriteOutcome.NOT_APPLIED
    with pytest.raises(rowbank.InvalidArgumentError, match="it has string keys"):
        words.push(rowbank.IndexedSlices([[1]], [rowbank.key_id("a")]))
    with pytest.raises(rowbank.InvalidArgumentError, match="key 'b', column 0, is NaN"):
        words.push(["a", "b"], [[1], [np.nan]])
    assert stored(words) == {}

    numbers = make_table()
    with pytest.raises(rowbank.InvalidTypeError, match='created with keys="string"'):
        numbers.lookup(["7"])
    with pytest.raises(rowbank.InvalidArgumentError, match="it has integer ids"):
        numbers.lookup_pooled([["7"]])
    with pytest.raises(rowbank.InvalidArgumentError, match="it has integer ids"):
        numbers.push(rowbank.IndexedSlices([[1]], ["7"]))


def test_a_spec_that_does_not_suit_its_keys_is_refused(bank, make_table, words):
    for options, cause in (
        ({"keys": "str"}, "'integer' or 'string'"),
        ({"keys": "string", "rows": 5}, "takes no rows"),
        ({"keys": "string", "padding_id": 0}, "takes padding_key"),
        ({"keys": "string", "padding_id": ""}, "goes in padding_key"),
        ({"keys": "string", "padding_key": 0}, "must be str or bytes"),
        ({"padding_key": ""}, "is for a table of string keys"),
    ):
        with pytest.raises(rowbank.InvalidArgumentError, match=cause):
            make_table(**options)
    with pytest.raises(rowbank.AlreadyExistsError, match="keys is string, not integer"):
        unit_table(bank, words.name)


@pytest.mark.parametrize("padding", ["", "\udcff<pad>"])
def test_the_padding_key_reads_as_zeros_and_is_left_out(bank, new_name, padding):
    spec = {"keys": "string", "padding_key": padding, "init": rowbank.Constant(3)}
    table = bank.create_table(new_name(), 1, **spec)
    assert bank.create_table(table.name, 1, **spec) == table
    assert (table.padding_key, table.padding_id) == (padding, rowbank.key_id(padding))
    table.assign([padding, "a"], [[1], [5]])
    assert table.lookup([padding, "a"]).tolist() == [[0], [5]]
    assert table.lookup_pooled([["a", padding, "new"]], mode="mean").tolist() == [[4]]
    assert stored(table) == {b"a": 5}


def test_a_row_that_is_not_stored_leaves_no_key(make_table):
    table = make_table(keys="string", optimizer=rowbank.SGD(lr=1e30))
    with pytest.warns(rowbank.NotFiniteWarning, match="key '.*first"):
        table.push([FIRST, "fine"], [[1e30], [0]])
    table.assign([SECOND], [[1]])
    assert stored(table) == {b"fine": 0, SECOND: 1}


def test_a_collision_within_a_call_is_refused_whole(words, make_table):
    with pytest.raises(rowbank.InvalidArgumentError, match=r"second.* collides with key .*first"):
        words.lookup([FIRST, "a", SECOND])
    with pytest.raises(rowbank.InvalidArgumentError, match="collides") as refusal:
        words.push([FIRST, "a", SECOND], [[1], [2], [3]])
    assert refusal.value.outcome == rowbank.WriteOutcome.NOT_APPLIED
    with pytest.raises(rowbank.InvalidArgumentError, match="collides"):
        words.push(rowbank.IndexedSlices([[1], [2]], [FIRST, SECOND]).coalesce())
    assert stored(words) == {}
    with pytest.raises(rowbank.InvalidArgumentError, match="collides with the padding key"):
        make_table(keys="string", padding_key=FIRST).lookup([SECOND])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_key_never_reaches_the_row_of_another(bank, make_table, dtype):
    table = make_table(keys="string", dtype=dtype)
    table.assign([FIRST], [[1]])
    names_both = f"{table.name}.*second.* collides with the stored key .*first"
    with pytest.raises(rowbank.InvalidArgumentError, match=names_both):
        table.lookup(["a", SECOND])
    others = [b"%d" % n for n in range(30)]
    keys, twos = [*others[:15], SECOND, *others[15:]], np.full((31, 1), 2)
    for write, left in (
        (lambda: table.assign(keys, twos), dict.fromkeys(others, 2)),
        (lambda: table.push(keys, twos * 2), dict.fromkeys(others, -2)),
        (lambda: table.delete(keys), {}),
    ):
        with pytest.raises(rowbank.InvalidArgumentError, match=names_both) as refusal:
            write()
        assert refusal.value.outcome == rowbank.WriteOutcome.INCOMPLETE
        bank.flush()
        assert stored(table) == {FIRST: 1, **left}
    table.delete([FIRST])
    table.assign([SECOND], [[5]])
    assert stored(table) == {SECOND: 5}


def test_keys_go_through_a_crash_a_snapshot_and_a_backup(own_server, bank, new_name, tmp_path):
    def check(table, expected):
        assert stored(table) == expected
        with pytest.raises(rowbank.InvalidArgumentError, match="collides"):
            table.lookup([SECOND])

    name = new_name()
    keys = [FIRST, *ODD, *(b"%d" % n + b"." * 9000 for n in range(400))]  # Several pages.
    before = {key: n for n, key in enumerate(keys)}
    with rowbank.connect(own_server.address) as own:
        table = unit_table(own, name, keys="string", padding_key=b"\xff")
        table.assign(keys, np.arange(len(keys))[:, None])
        with pytest.raises(rowbank.InvalidArgumentError, match="collides"):
            table.push([SECOND], [[1]])
        own_server.kill()
        own_server.start()
        check(table, before)
        assert own.snapshot("s").unfinished_writes == 0
        table.delete([b"7"])
        table.scatter_add(["new", b"\xff\xfe"], [[100], [50]])
        diff = own.diff("s")[name]
        assert (diff.rows_added, diff.rows_removed, diff.rows_changed) == (1, 1, 1)
        assert diff.moved_most == [("new", 100), ("\udcff\udcfe", 50), ("7", before[b"7"])]
        own.backup(tmp_path / "copy", snapshot="s")
        own.restore("s")
        check(own.table(name), before)
        unit_table(own, name, reset=True)
        assert own.diff("s")[name].change == "reshaped"
    bank.restore_backup(tmp_path / "copy")  # Onto more shards.
    check(bank.table(name), before)
    assert bank.table(name).padding_key == "\udcff"


@pytest.fixture(scope="module")
def rpc(server):
    """Calls a method as a client that knows only what reflection tells."""
    with grpc.insecure_channel(server, [("grpc.enable_http_proxy", 0)]) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))

        def call(path, **fields):
            service, name = f"rowbank.v1.{path}".split("/")
            method = pool.FindServiceByName(service).methods_by_name[name]
            request = message_factory.GetMessageClass(method.input_type)(**fields)
            parse = message_factory.GetMessageClass(method.output_type).FromString
            send = channel.unary_stream(f"/{service}/{name}", response_deserializer=parse)
            replies = list(send(request.SerializeToString(), timeout=60))
            return replies if method.server_streaming else replies[0]

        yield call


def test_a_plain_client_uses_keys(rpc, bank, new_name):
    name = new_name()
    spec = {"name": name, "dim": 1, "optimizer": {"sgd": {"lr": 1}}, "init": {"zeros": {}}}
    rpc("Rowbank/CreateTable", spec={**spec, "keys": "KEY_TYPE_STRING"})
    push = {"table": name, "keys": [b"\xff", b"", FIRST, b"\xff"], "values": [1, 2, 3, 4]}
    clash = {"table": name, "keys": [SECOND, b""], "values": [1, 10]}
    for _ in range(2):  # As a retry would.
        rpc("Rowbank/Push", tables=[push], write_id={"client": name, "sequence": 1})
    for _ in range(2):
        with pytest.raises(grpc.RpcError, match=r"collides with the stored key.*incomplete"):
            rpc("Rowbank/Push", tables=[clash], write_id={"client": name, "sequence": 2})
    asked = [{"table": name, "keys": [b"", b"new", b"\xff"]}]
    rpc("Rowbank/Prefetch", tables=asked)
    assert rpc("Rowbank/Lookup", tables=asked).tables[0].values == [-12, 0, -5]
    rpc("Rowbank/DeleteRows", tables=[{"table": name, "keys": [b""]}])
    pages = rpc("Rowbank/ScanRows", table=name)
    rows = [row for page in pages for row in zip(page.keys, page.ids, page.values, strict=True)]
    assert sorted(rows) == [
        (key, rowbank.key_id(key), n) for key, n in ((FIRST, -3), (b"\xff", -5))
    ]
    for given, cause in (
        ({"ids": [1]}, "it has string keys"),
        ({"ids": [rowbank.key_id("a")], "keys": [b"a"]}, "it has string keys"),
        ({"keys": [SECOND]}, "collides"),
    ):
        with pytest.raises(grpc.RpcError, match=cause) as refusal:
            rpc("Rowbank/Lookup", tables=[{"table": name, **given}])
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_shard_stores_no_row_without_its_own_key(rpc, words, make_table):
    cluster = rpc("Rowbank/GetShardMap")
    shards = len(cluster.owners)

    def write(table, keys):
        """The messages of the shards, of which one holds the id."""
        info = rpc("Rowbank/DescribeTable", table=table.name).table
        ref = {"id": info.id, "generation": info.generation, "dim": 1, "name": table.name}
        stamp = {"client": info.id, "sequence": 1, "age_ms": 0, "part_counts": [1] * shards}
        reply = rpc(
            "Shards/WriteParts",
            payload=np.full(shards, rowbank.key_id("a")).tobytes() + bytes(4 * shards),
            cluster_id=cluster.cluster_id,
            kind="WRITE_KIND_ASSIGN",
            stamp=stamp,
            tables=[{"table": ref}],
            parts=[{"shard": n, "segments": [{"count": 1, "keys": keys}]} for n in range(shards)],
        )
        return " ".join(part.message for part in reply.parts)

    assert "gives only ids" in write(words, None)
    assert "'b' does not hash to id" in write(words, {"joined": b"b", "sizes": [1]})
    assert "a key for each" in write(words, {"joined": b"a", "sizes": [2]})
    assert "a key for each" in write(words, {"joined": b"a", "sizes": [1, 0]})
    assert "it has integer ids" in write(make_table(), {"joined": b"a", "sizes": [1]})
    assert stored(words) == {}
    write(words, {"joined": b"a", "sizes": [1]})
    assert stored(words) == {b"a": 0}


def test_many_collisions_in_a_write_are_counted(words):
    ends = [b"%016d" % n for n in range(9)]
    words.assign([colliding(b"first...", end) for end in ends], np.ones((9, 1)))
    with pytest.raises(rowbank.InvalidArgumentError, match="left out 9 colliding keys"):
        words.assign([colliding(b"second..", end) for end in ends], np.zeros((9, 1)))
    assert set(stored(words).values()) == {1}
