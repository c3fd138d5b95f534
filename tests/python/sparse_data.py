"""Small files in the formats that the programs of examples/sparse/ read."""

NODES, EDGES = "planetoid_nodes.tsv", "planetoid_edges.tsv"
TRAIN, TEST = (f"qa1_single-supporting-fact_{part}.txt" for part in ("train", "test"))
_STORY = "1 Ann ran home.\n2 Where is Ann?\thome\t1\n"
FILES = {
    NODES: "0\ttrain\t0\t0\n1\ttrain\t1\t1\n2\ttest\t0\t0\n3\ttest\t1\t1\n",
    EDGES: "0\t2\n1\t3\n",
    TRAIN: _STORY * 300,
    TEST: _STORY,
}


def write_small_data(folder, changed=None):
    for name, text in (FILES | (changed or {})).items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
