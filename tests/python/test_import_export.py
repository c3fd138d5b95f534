"""Our files in the programs that their formats come from, and theirs in ours."""

import csv
import gzip
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from gensim.models import KeyedVectors

import rowbank
from float_bits import any_floats, assert_holds, assert_same_bits

WORDS = ["the", "café", "007", "1e5", "=1+1", "'s", '"', ",", "#", "-0.5", "日本"]
ANY_KEYS = [*WORDS, "", " a b ", "a\r\nb", "a\tb", 'say "hi"', "\x1b[2J", "caf\udce9", "a\0"]
IDS = [-(2**63), -1, 0, 7, 2**53 + 1, 2**63 - 1]


@pytest.fixture
def filled(make_table):
    """Makes a table of these keys or ids, and returns it with its values."""

    def make(keys, **options):
        values = any_floats(len(keys))
        table = make_table(5, keys="string" if isinstance(keys[0], str) else "integer", **options)
        table.assign(keys, values)
        return table, values

    return make


@pytest.mark.parametrize(
    ("keys", "endings"),
    [
        (IDS, "npz safetensors vec txt.gz bin glove csv tsv jsonl"),
        (WORDS, "npz vec bin bin.gz glove.gz jsonl.gz"),
        (ANY_KEYS, "safetensors csv csv.gz tsv"),
        (ANY_KEYS[:-1], "npz"),
        (["1", "2"], "npz safetensors csv jsonl"),
    ],
)
def test_keys_and_floats_make_the_round_trip_bit_for_bit(filled, load, tmp_path, keys, endings):
    table, values = filled(keys)
    for ending in endings.split():
        result = table.export(tmp_path / f"t.{ending}")
        assert (result.rows, result.bytes) == (len(keys), (tmp_path / f"t.{ending}").stat().st_size)
        again = load((tmp_path / f"t.{ending}").rename(tmp_path / "no-ending"))
        assert (again.keys, again.rows) == (table.keys, None)
        assert_holds(again, keys, values)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_bounded_table_is_written_whole_as_lookups_give_it(make_table, load, tmp_path, dtype):
    table = make_table(3, rows=50, padding_id=4, init=rowbank.Normal(), dtype=dtype)
    table.assign([0, 7, 8, 48], np.arange(12).reshape(4, 3) / 7)
    dense = table.to_dense()
    readers = {
        "npy": np.load,
        "npz": lambda path: np.load(path)["weight"],
        "mtx": scipy.io.mmread,
        "csv": lambda path: np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:],
        "safetensors": None
        if dtype == "bfloat16"
        else lambda path: safetensors.numpy.load_file(path)["weight"],
    }
    for ending, read in readers.items():
        table.export(path := tmp_path / f"t.{ending}")
        if read:
            assert_same_bits(read(path).astype("f4"), dense)
        again = load(path, rows=50 if ending == "csv" else None)
        assert_same_bits(again.to_dense(), dense)
        if ending == "safetensors" or (ending in ("npy", "npz") and dtype == "float16"):
            assert again.dtype == dtype
    table.export(tmp_path / "some.npz", only_stored=True)
    assert np.load(tmp_path / "some.npz")["ids"].tolist() == [0, 7, 8, 48]


@pytest.mark.parametrize("ending", ["npy", "npz", "safetensors", "vec", "bin", "csv", "mtx"])
def test_an_empty_table_keeps_its_dim(make_table, load, tmp_path, ending):
    make_table(3).export(tmp_path / f"t.{ending}")
    again = load(tmp_path / f"t.{ending}")
    assert (len(again), again.dim) == (0, 3)


def test_numpy_and_safetensors_read_our_keys(filled, tmp_path):
    table, values = filled(IDS)
    for path, read in [("t.npz", np.load), ("t.safetensors", safetensors.numpy.load_file)]:
        table.export(tmp_path / path, tensor="vectors")
        arrays = read(tmp_path / path)
        assert arrays["ids"].tolist() == IDS
        assert_same_bits(arrays["vectors"], values)

    table, _ = filled(WORDS)
    table.export(tmp_path / "t.npz")
    table.export(tmp_path / "t.safetensors")
    table.export(tmp_path / "t.npy", keys_file=tmp_path / "keys.txt")
    arrays = np.load(tmp_path / "t.npz")
    keys = arrays["keys"].tolist()
    assert_holds(table, keys, arrays["weight"])
    assert (tmp_path / "keys.txt").read_text().splitlines() == keys
    assert_holds(table, keys, np.load(tmp_path / "t.npy"))
    arrays = safetensors.numpy.load_file(tmp_path / "t.safetensors")
    pieces = np.split(arrays["keys"], arrays["key_offsets"][1:-1])
    assert [piece.tobytes().decode() for piece in pieces] == keys
    assert_holds(table, keys, arrays["weight"])


@pytest.mark.parametrize(
    "dtype", ["<f4", ">f4", "<f8", ">f8", "<f2", ">f2", ">i2", "u1", "i8", "?"]
)
@pytest.mark.parametrize("order", "CF")
def test_numpys_arrays_of_any_type_and_order_are_read(load, tmp_path, dtype, order):
    array = np.random.default_rng(0).uniform(0, 99, (37, 3)).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", array)
    for name in ("a.npy", "a.npz"):
        table = load(tmp_path / name)
        assert table.dtype == ("float16" if dtype.endswith("f2") else "float32")
        assert_same_bits(table.to_dense(), array.astype("f4", order="C"))


def test_arrays_are_picked_by_name_and_bring_their_keys(load, tmp_path, monkeypatch):
    a, b = any_floats(3), any_floats(3, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        np.savez(tmp_path / "t.npz", a=a, b=b, words=WORDS[:3], other=np.array([5, 6, -7], ">i2"))
    with pytest.raises(ValueError, match=r"(?s)tensor=.*'a' \(3 x 5\).*'b' \(3 x 5\)"):
        load(tmp_path / "t.npz")
    assert_holds(load(tmp_path / "t.npz", tensor="b"), WORDS[:3], b)
    assert_holds(load(tmp_path / "t.npz", tensor="a", key_column="other"), [5, 6, -7], a)
    assert load(tmp_path / "t.npz", tensor="a", key_column="none").rows == 3

    tensors = {"w": a, "half": np.float16([[0.1, -6e-8]]), "bias": b[0]}
    safetensors.numpy.save_file(tensors, tmp_path / "t.safetensors", metadata={"format": "pt"})
    for name, tensor in tensors.items():
        dense = load(tmp_path / "t.safetensors", tensor=name).to_dense()
        assert_same_bits(dense, tensor.astype("f4").reshape(len(tensor), -1))


def test_keys_beside_or_within_an_array_are_not_lost_unseen(load, tmp_path):
    values = any_floats(3)
    np.savez(path := tmp_path / "t.npz", user_ids=[9, 5, 7], vectors=values, bias=values[:, 0])
    with pytest.raises(ValueError, match=r"'user_ids' \(3\) may have the keys"):
        load(path)
    assert_holds(load(path, key_column="user_ids"), [9, 5, 7], values)
    assert_holds(load(path, key_column="none"), [0, 1, 2], values)
    (tmp_path / "keys").write_text("a\nb\nc\n")
    assert_holds(load(path, keys_file=tmp_path / "keys"), ["a", "b", "c"], values)

    np.savez(path, user_ids=[9.0, 5.0, 7.0], vectors=values)
    with pytest.raises(ValueError, match=r"'user_ids' \(3\) may have the keys"):
        load(path)

    np.savez(path, ids=[0, 1, 2], words=WORDS[:3], vectors=values)
    with pytest.raises(ValueError, match=r"both 'ids' \(3\) and 'words' \(3\)"):
        load(path)
    assert_holds(load(path, key_column="words"), WORDS[:3], values)

    np.save(tmp_path / "t.npy", [[9, 0.5], [5, 1.5]])
    with pytest.raises(ValueError, match="does not apply"):
        load(tmp_path / "t.npy", key_column=1)


def test_utf16_without_a_byte_order_mark_needs_its_encoding_named(load, tmp_path):
    (path := tmp_path / "t.csv").write_bytes("café,0.5\n".encode("utf-16-le"))
    with pytest.raises(rowbank.InvalidArgumentError, match="byte-order mark.*encoding="):
        load(path)
    assert_holds(load(path, encoding="UTF-16LE"), ["café"], [[0.5]])


def test_pytorch_and_we_agree_on_bfloat16(load, tmp_path):
    import safetensors.torch
    import torch

    weight = torch.randn(9, 3).bfloat16()
    safetensors.torch.save_file({"weight": weight}, tmp_path / "a.safetensors")
    table = load(tmp_path / "a.safetensors")
    assert table.dtype == "bfloat16"
    assert_same_bits(table.to_dense(), weight.float().numpy())
    table.export(tmp_path / "b.safetensors")
    assert torch.equal(safetensors.torch.load_file(tmp_path / "b.safetensors")["weight"], weight)
    torch.save({"weight": weight}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="PyTorch pickle"):
        load(tmp_path / "a.pt")


def test_an_array_that_is_no_table_is_refused_with_the_cause(load, tmp_path):
    for array, cause in [
        (np.zeros((2, 2, 2)), "3 dimensions"),
        (np.zeros((2, 2), complex), "complex"),
        (np.array([{}, {}]), "pickled"),
        (np.array([[1, 2], [3, np.nan]]), "row 1: the value at index 1 is NaN"),
        (np.array([[1e300]]), "too large for float32"),
    ]:
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(rowbank.InvalidArgumentError, match=cause):
            load(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.vec", {}),
        ("t.txt.gz", {}),
        ("t.bin", {"binary": True}),
        ("t.glove", {"no_header": True}),
    ],
)
def test_gensim_reads_our_vectors_and_we_read_its(filled, load, tmp_path, name, options):
    table, values = filled(WORDS)
    table.export(tmp_path / name)
    vectors = KeyedVectors.load_word2vec_format(str(tmp_path / name), **options)
    assert_holds(table, vectors.index_to_key, vectors.vectors)

    theirs = str(tmp_path / f"their-{name}")
    vectors.save_word2vec_format(
        theirs, binary="binary" in options, write_header="no_header" not in options
    )
    assert_holds(load(theirs), WORDS, values)


def test_a_zipped_text_file_is_read(load, tmp_path):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("1d.txt", "a 0.5\n")
        archive.writestr("2d.txt", "a 0.5 1.5\n")
    with pytest.raises(ValueError, match=r"'1d\.txt', '2d\.txt'"):
        load(tmp_path / "glove.zip")
    assert_holds(load(tmp_path / "glove.zip", tensor="2d.txt"), ["a"], [[0.5, 1.5]])

    np.save(tmp_path / "other.npy", np.eye(2))
    with zipfile.ZipFile(tmp_path / "glove.zip", "a") as archive:
        archive.write(tmp_path / "other.npy", "other.npy")
        archive.writestr("packed.txt.gz", gzip.compress(b"b 2.5\n"))
    assert_holds(load(tmp_path / "glove.zip", tensor="packed.txt.gz"), ["b"], [[2.5]])


def test_a_zipped_file_of_several_arrays_is_read(load, tmp_path):
    arrays = {"a": any_floats(3), "b": any_floats(3, seed=1)}
    np.savez(tmp_path / "t.npz", **arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "t.safetensors")
    for name in ("t.npz", "t.safetensors"):
        with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(tmp_path / name, f"model/{name}")
            archive.writestr("model/.DS_Store", "")
        assert_same_bits(load(tmp_path / "t.zip", tensor="b").to_dense(), arrays["b"])


def test_no_key_in_a_csv_file_is_a_formula_or_a_number(filled, tmp_path):
    table, _ = filled(ANY_KEYS[:-1])

    def first_cells(**options):
        table.export(tmp_path / "t.csv.gz", **options)
        with gzip.open(tmp_path / "t.csv.gz", "rt", errors="surrogateescape", newline="") as file:
            return [row[0] for row in csv.reader(file)][1:]

    assert not [cell for cell in first_cells() if cell.startswith((*"=+-@\t\r0123456789.",))]
    assert sorted(cell.removeprefix("'") for cell in first_cells()) == sorted(ANY_KEYS[:-1])
    assert sorted(first_cells(raw_keys=True)) == sorted(ANY_KEYS[:-1])


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_scipy_reads_our_matrices_and_we_read_its(load, tmp_path, symmetry):
    matrix = scipy.sparse.random(40, 40, 0.1, "csr", "f4", 1)
    matrix = {"general": matrix, "symmetric": matrix + matrix.T}.get(symmetry, matrix - matrix.T)
    scipy.io.mmwrite(tmp_path / "dense.mtx", matrix.toarray(), symmetry=symmetry)
    np.testing.assert_array_equal(load(tmp_path / "dense.mtx").to_dense(), matrix.toarray())
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix, symmetry=symmetry)
    variable = load(tmp_path / "a.mtx")
    assert (variable.nnz, (variable.to_scipy() != matrix).nnz) == (matrix.nnz, 0)
    assert variable.export(tmp_path / "b.mtx.gz").rows == matrix.nnz
    assert (scipy.io.mmread(tmp_path / "b.mtx.gz").astype("f4") != matrix).nnz == 0


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
def test_what_scipy_saves_as_npz_is_a_sparse_variable(load, tmp_path, kind, dtype):
    dense = np.random.default_rng(0).integers(-3, 4, (12, 9)) * (np.arange(12) % 5 > 1)[:, None]
    matrix = scipy.sparse.csr_array(dense.astype(dtype))
    matrix = matrix.tobsr((2, 3)) if kind == "bsr" else matrix.asformat(kind)
    if kind == "dia" and dtype == "f8":
        matrix.data = np.asfortranarray(matrix.data)
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix, compressed=dtype == "f4")
    variable = load(tmp_path / "a.npz")
    assert variable.nnz == matrix.tocoo().nnz
    np.testing.assert_array_equal(variable.to_dense(), matrix.toarray().astype("f4"))


def test_a_fault_in_a_scipy_matrix_is_named(load, tmp_path):
    path = tmp_path / "a.npz"
    scipy.sparse.save_npz(path, scipy.sparse.coo_array(([1, 2, 4], ([0, 1, 0], [2, 0, 2]))))
    with pytest.raises(ValueError, match="entry 2 repeats entry 0, in row 0 and column 2"):
        load(path)
    assert load(path, on_repeat="sum").to_dense().tolist() == [[0, 0, 5], [2, 0, 0]]
    scipy.sparse.save_npz(path, scipy.sparse.csr_array((3, 4)))
    assert (load(path).nnz, load(path).shape) == (0, (3, 4))
    whole = {
        "format": b"csr",
        "shape": [2, 3],
        "data": [1, 2],
        "indices": [0, 2],
        "indptr": [0, 1, 2],
    }
    for damage, cause in [
        ({"indices": [0, 3]}, "entry 1 is in row 1 and column 3, outside"),
        ({"indptr": [0, 2, 1]}, "'indptr' falls"),
        ({"indptr": [0, 2]}, "do not make a csr matrix of 2 x 3"),
        ({"data": [1, np.inf]}, "entry 1, in row 1 and column 2, is not finite"),
        ({"data": [1j, 2]}, "complex"),
        ({"shape": [3]}, "1 dimension"),
        ({"format": "lil"}, "'lil' is not a format"),
    ]:
        np.savez(path, **whole | damage)
        with pytest.raises(rowbank.InvalidArgumentError, match=cause):
            load(path)


def test_a_sharded_model_is_read_through_its_index(load, tmp_path):
    import huggingface_hub
    import torch

    state = {name: torch.randn(9, 3) for name in ("embed.weight", "layer.weight", "head.weight")}
    huggingface_hub.save_torch_state_dict(state, tmp_path, max_shard_size=120)
    index = tmp_path / "model.safetensors.index.json"
    with pytest.raises(ValueError, match=r"3 arrays with tensor=:\n  'embed.weight' \(9 x 3\)"):
        load(index)
    shards = json.loads(index.read_text())["weight_map"]
    (tmp_path / shards["layer.weight"]).unlink()
    assert_same_bits(load(index, tensor="head.weight").to_dense(), state["head.weight"].numpy())
    with pytest.raises(rowbank.NotFoundError, match=shards["layer.weight"]):
        load(index, tensor="layer.weight")
    for shard, cause in [
        (shards["head.weight"], "lacks 'w', which the index puts there"),
        (str(tmp_path / shards["head.weight"]), "in its own directory"),
        ("../" + shards["head.weight"], "in its own directory"),
    ]:
        index.write_text(json.dumps({"weight_map": {"w": shard}}))
        with pytest.raises(ValueError, match=cause):
            load(index)


def test_ids_beyond_int64_count_by_their_bits(load, tmp_path):
    ids, values = [7, 2**63, 2**64 - 1], np.float32([[0.5], [1.5], [2.5]])
    np.savez(tmp_path / "t.npz", ids=np.array(ids, "u8"), weight=values)
    (tmp_path / "t.csv").write_text(
        "".join(f"{i},{v}\n" for i, (v,) in zip(ids, values, strict=True))
    )
    for name in ("t.npz", "t.csv"):
        assert_holds(load(tmp_path / name), ids, values)
    (tmp_path / "t.csv").write_text(f"{2**64},0.5\n")
    assert load(tmp_path / "t.csv").keys == "string"
    (tmp_path / "t.csv").write_text(f"-1,0.5\n{2**64 - 1},1.5\n")
    with pytest.raises(ValueError, match="line 2 repeats the id -1 of line 1"):
        load(tmp_path / "t.csv")


def test_an_imported_matrix_is_the_one_that_create_sparse_makes(bank, load, tmp_path):
    matrix = scipy.sparse.coo_matrix((any_floats(2, 3).ravel(), ([0] * 5 + [9], range(6))))
    bank.create_sparse("made", matrix, reset=True).export(tmp_path / "a.mtx")
    variable = load(tmp_path / "a.mtx")
    assert_same_bits(variable.to_scipy().data, matrix.data)
    assert bank.create_sparse(variable.name, matrix) == variable


def test_the_projector_gets_a_label_for_each_row(filled, tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins import projector

    keys = ["a b", "tab\there", "two\nlines", " ", "caf\udce9"]
    table, values = filled(keys)
    table.export(tmp_path / "logs/words", format="projector")
    text = (tmp_path / "logs/words/projector_config.pbtxt").read_text()
    (embedding,) = text_format.Parse(text, projector.ProjectorConfig()).embeddings
    assert embedding.tensor_name == table.name
    labels = (tmp_path / "logs/words" / embedding.metadata_path).read_text().splitlines()
    rows = np.loadtxt(tmp_path / "logs/words" / embedding.tensor_path, "f4", delimiter="\t")
    order = [
        labels.index(label) for label in ["a b", r"tab\x09here", r"two\x0alines", "' '", r"caf\xe9"]
    ]
    assert_same_bits(rows[order], values)


def test_the_public_word_vectors_read_as_gensim_reads_them(load, test_data):
    folder = test_data / "wordvectors"
    for name, shape, options in [
        ("word2vec_pre_kv_c", (1750, 10), {}),
        ("euclidean_vectors.bin", (2747, 10), {"binary": True}),
        ("high_precision.kv.txt", (2, 2), {}),
        ("high_precision.kv.bin", (2, 2), {"binary": True}),
        ("test_glove.txt", (76, 50), {"no_header": True}),
        ("lee_fasttext.vec", (1762, 10), {}),
        ("cp852_fasttext.vec", (171, 2), {"unicode_errors": "surrogateescape"}),
    ]:
        vectors = KeyedVectors.load_word2vec_format(str(folder / name), **options)
        assert vectors.vectors.shape == shape
        assert_holds(load(folder / name), vectors.index_to_key, vectors.vectors)
    # It has the same vectors, as float64.
    vectors = KeyedVectors.load_word2vec_format(str(folder / "high_precision.kv.txt"))
    assert_holds(load(folder / "test.kv.bin"), vectors.index_to_key, vectors.vectors)


def test_the_public_matrices_read_as_scipy_reads_them(load, test_data):
    folder = test_data / "matrixmarket"
    for name, nnz in [("494_bus.mtx", 1666), ("qh882.mtx", 3354), ("dwt_592.mtx", 5104)]:
        variable = load(folder / name)
        assert variable.nnz == nnz
        assert (variable.to_scipy() != scipy.io.mmread(folder / name).astype("f4")).nnz == 0
    dense = scipy.io.mmread(folder / "facebook_coord.mtx").astype("f4")
    np.testing.assert_array_equal(load(folder / "facebook_coord.mtx").to_dense(), dense)
    with pytest.raises(ValueError, match="line 15 has 2 fields"):
        load(folder / "west0497.mtx")


def test_berts_words_import_and_have_the_neighbours_that_numpy_finds(bank, load):
    import huggingface_hub

    try:
        model, vocabulary = (
            huggingface_hub.hf_hub_download("google-bert/bert-base-uncased", name)
            for name in ("model.safetensors", "vocab.txt")
        )
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"BERT cannot be downloaded: {error}")
    tensor = "bert.embeddings.word_embeddings.weight"
    with pytest.raises(ValueError, match=rf"tensor=:\n  '{tensor}' \(30522 x 768\)"):
        load(model)
    table = load(model, tensor=tensor, keys_file=vocabulary, optimizer=rowbank.SGD())
    with safetensors.safe_open(model, "numpy") as file, open(vocabulary, encoding="utf-8") as lines:
        weight, words = file.get_tensor(tensor), [line.removesuffix("\n") for line in lines]
    assert_holds(table, words, weight)
    units = weight / np.linalg.norm(weight, axis=1, keepdims=True)
    for word in ("king", "1990", "##ing"):
        scores = units @ units[words.index(word)]
        best = np.argsort(-scores)[1:11]
        found = table.nearest(word, top=10)
        assert [one.key for one in found] == [words[i] for i in best]
        np.testing.assert_allclose([one.score for one in found], scores[best], atol=1e-5)
    bank.drop_table(table.name)
