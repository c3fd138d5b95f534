"""The click model on Criteo's logs, and its export."""

import numpy as np

from keras_tests.helpers import assert_close
from support import numbers, run_python

SERVE = """
    import sys

    sys.modules["rowbank"] = sys.modules["keras"] = None  # Neither can be imported.
    import numpy as np, tensorflow as tf

    with np.load("inputs.npz") as file:
        inputs = [file["counts"], file["categories"]]
    exported = tf.saved_model.load("exported")
    np.save("found.npy", exported.serve(inputs))
"""


def test_the_exported_model_predicts_the_same_in_a_process_without_rowbank(
    test_data, example, output_of, monkeypatch, tmp_path
):
    program, log = example("click_model_keras"), test_data / "criteo/train-10k.txt"
    counts, categories, _ = example("clicks").read(log)
    assert not np.isin(categories[8000:], categories[:8000]).all()  # Some were never trained.
    np.savez(tmp_path / "inputs.npz", counts=counts, categories=categories)
    train, expected = program.train, []

    def train_and_predict(*arguments):
        model = train(*arguments)
        expected.append(model([counts, categories]))
        return model

    monkeypatch.setattr(program, "train", train_and_predict)
    _, loss, auc = numbers(output_of(program, log, "--export", tmp_path / "exported"))
    assert loss < 0.5
    assert auc > 0.7
    run_python(SERVE, cwd=tmp_path)
    assert_close(np.load(tmp_path / "found.npy"), expected[0], 1e-6)
