"""The readers of Cora and bAbI that the programs in examples/sparse/ share."""

import numpy as np
import pytest

from sparse_data import EDGES, FILES, NODES, TEST, TRAIN, write_small_data


@pytest.fixture
def read(sparse_example, monkeypatch, tmp_path):
    def read(reader, changed=None):
        write_small_data(tmp_path, changed)
        monkeypatch.setattr("sys.argv", ["program", str(tmp_path)])
        return sparse_example(reader).from_command_line("")

    return read


def test_a_graph_is_normalized_and_has_each_edge_once(read):
    nodes = "1\ttest\t1\t0 2 2\n0\ttrain\t0\t1\n2\tval\t0\t\n"
    graph, _ = read("cora", {NODES: nodes, EDGES: "0\t1\n1\t0\n1\t1\n2\t1\n"})
    np.testing.assert_equal(graph.words, ([[0, 1], [1, 0], [1, 2]], [1, 0.5, 0.5], (3, 3)))
    assert graph.adjacency.indices.tolist() == np.argwhere([[1, 1, 0], [1] * 3, [0, 1, 1]]).tolist()
    np.testing.assert_allclose(graph.adjacency.values**-2, [4, 6, 6, 9, 6, 6, 4], 1e-6)
    np.testing.assert_equal(graph[2:], ([0, 1, 0], [1, 0, 0], [0, 1, 0]))


def test_a_story_has_its_latest_sentence_first(read):
    training, _, words = read("babi", {TRAIN: "1 Ann ran.\n2 Bo ran.\n3 Who? \tBo\t2\n"})
    assert training.stories[0, :3, :4].tolist() == [[1, 2, 3, 0], [4, 2, 5, 0], [0] * 4]
    assert (training.questions[0, :2].tolist(), training.answers.tolist(), words) == (
        [6, 0],
        [1],
        10,
    )


@pytest.mark.parametrize("reader", ["cora", "babi"])
def test_files_saved_on_windows_read_the_same(read, reader):
    saved = {name: "\ufeff" + text.replace("\n", " \r\n") + "\r\n" for name, text in FILES.items()}
    np.testing.assert_equal(read(reader, saved), read(reader))


@pytest.mark.parametrize(
    ("reader", "changed", "words"),
    [
        ("cora", {NODES: "id\tsplit\tclass\twords\n"}, "nodes.tsv, line 1: expected an id"),
        ("cora", {NODES: "0\ttrain\t0\t0\n2\ttest\t0\t0\n"}, "the ids from 0 to 1"),
        ("cora", {NODES: "0\ttrain\t0\t0\n"}, 'papers in the splits "train" and "test"'),
        ("cora", {NODES: "0\ttraining\t0\t0\n"}, "line 1: expected the split train, val"),
        ("cora", {EDGES: ""}, "has no citations"),
        ("cora", {EDGES: "0\t1\n\n0\t4\n"}, "edges.tsv, line 3: expected two ids from 0 to 3"),
        ("cora", {EDGES: "0\t1\n".encode("utf-16")}, "edges.tsv is not UTF-8"),
        ("babi", {TEST: "1 Ann ran.\n2 Who?\n"}, "test.txt, line 2: expected a number"),
        ("babi", {TEST: "1 Who?\tAnn\n"}, "a question before any sentence"),
        ("babi", {TEST: ""}, "has no questions"),
    ],
)
def test_a_bad_file_is_named(read, capsys, reader, changed, words):
    with pytest.raises(SystemExit):
        read(reader, changed)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("reader", ["cora", "babi"])
def test_a_missing_file_is_named(sparse_example, monkeypatch, tmp_path, capsys, reader):
    monkeypatch.setattr("sys.argv", ["program", str(tmp_path)])
    with pytest.raises(SystemExit):
        sparse_example(reader).from_command_line("")
    assert "No such file" in capsys.readouterr().err
