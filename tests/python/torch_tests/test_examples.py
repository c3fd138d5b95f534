"""The README's example and the PyTorch programs in examples/, as a user runs them."""

import gzip
import math
import os
import re
import sys
import tempfile

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import support
from support import ROOT


def run(*arguments, cwd):
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = support.run([sys.executable, *arguments], cwd=cwd, env=environment)
    assert done.stderr == ""
    return done.stdout


def scores(output, name):
    line = re.search(f"^{name}  (.*)", output, re.MULTILINE)[1]
    return [float(number) for number in re.findall(r"\d\.\d+", line)]


def test_the_readmes_example_runs_twice_as_printed(tmp_path):
    code = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)[1]
    (tmp_path / "example.py").write_text(code)
    for _ in range(2):
        output = run("example.py", cwd=tmp_path)
        loss = re.fullmatch(r"loss (\S+), tables \['item', 'user'\]\n", output)[1]
        assert float(loss) < 0.05  # The ratings' variance is 4/3.


def test_matrix_factorization_reaches_the_in_process_score_on_movielens(movielens, tmp_path):
    movielens.to_csv(tmp_path / "ratings.csv")
    output = run(
        ROOT / "examples/matrix_factorization.py", "ratings.csv", "--compare", cwd=tmp_path
    )
    assert output.startswith("100004 ratings by 671 users")
    assert scores(output, "rowbank") == pytest.approx(scores(output, "in process"), abs=1e-3)
    spread = movielens["rating"].std()
    assert scores(output, "mean rating") == pytest.approx([spread], abs=0.02)
    assert scores(output, "rowbank")[0] < spread - 0.15


def test_a_second_process_reports_the_recall_of_each_two_tower_epoch(
    movielens, tmp_path, bank, example
):
    path = tmp_path / "ratings.csv"
    movielens.to_csv(path)
    output = run(
        ROOT / "examples/two_tower.py", path, "--epochs=3", f"--server={bank.address}", cwd=tmp_path
    )
    training, held_out = example("two_tower_recall").split(path)
    users, items = np.unique(held_out[:, 0]), np.unique(training[:, 1])
    for epoch in 1, 2, 3:
        name = f"two_tower/epoch-{epoch}"
        rows = bank.table("two_tower/items", snapshot=name).lookup(items).astype(np.float64)
        shares = []
        for user, query in zip(
            users, bank.table("two_tower/users", snapshot=name).lookup(users), strict=True
        ):
            seen = np.isin(items, training[training[:, 0] == user, 1])
            best = items[np.argsort(np.where(seen, np.inf, -rows @ query))[:10]]
            shares.append(np.isin(held_out[held_out[:, 0] == user, 1], best).mean())
        assert scores(output, name) == pytest.approx([np.mean(shares)], abs=1e-4)
    assert scores(output, name)[0] > 1.2 * scores(output, "most popular")[0]


def test_lightnings_best_checkpoint_on_movielens_has_the_unconverted_score(
    movielens, convert, tmp_path
):
    import lightning

    columns = [torch.tensor(movielens[name].to_numpy("int64")) for name in ("userId", "movieId")]
    columns = [column.unique(return_inverse=True)[1] for column in columns]
    columns.append(torch.tensor(movielens["rating"].to_numpy("float32")) - 3.5)
    batches = [[one[part] for one in columns] for part in torch.randperm(len(movielens)).chunk(10)]

    class Factorization(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.users, self.items = torch.nn.Embedding(671, 16), torch.nn.Embedding(9066, 16)
            for weight in self.parameters():
                torch.nn.init.normal_(weight, std=0.05)

        def training_step(self, batch):
            user, item, rating = batch
            return ((self.users(user) * self.items(item)).sum(1) - rating).square().sum()

        def validation_step(self, batch):
            self.log("rmse", (self.training_step(batch) / len(batch[0])).sqrt())

        def configure_optimizers(self):
            return torch.optim.Adagrad(self.parameters(), 0.2, initial_accumulator_value=0.1)

    def last_and_best(model):
        keep = lightning.pytorch.callbacks.ModelCheckpoint(
            tempfile.mkdtemp(dir=tmp_path), monitor="rmse"
        )
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=8, callbacks=keep, logger=False)
        loaders = [DataLoader(own, batch_size=None) for own in (batches[1:], batches[:1])]
        trainer.fit(model, *loaders)
        last = trainer.callback_metrics["rmse"].item()
        return last, trainer.validate(model, loaders[1], ckpt_path="best")[0]["rmse"]

    last, best = last_and_best(convert(Factorization()))
    assert (last, best) == pytest.approx(last_and_best(Factorization()), abs=1e-4)
    assert best < last - 0.01


def test_adam_alone_trains_the_click_models_rows(test_data, example, convert):
    click_model = example("click_model")
    _, categories, labels = click_model.read_clicks(test_data / "criteo/train-10k.txt")
    ids = categories % 100_003

    def held_out_auc(prepare):
        torch.manual_seed(0)
        layer = torch.nn.EmbeddingBag(100_003, 1, mode="sum")
        torch.nn.init.zeros_(prepare(layer).weight)
        optimizer = torch.optim.Adam(layer.parameters(), 0.01)
        for rows in torch.arange(8000).split(128):
            logits = layer(ids[rows])[:, 0]
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
        return click_model.auc(layer(ids[8000:])[:, 0].detach(), labels[8000:])

    # Adam is lazy in a table, so the two are only close.
    assert 0.6 < held_out_auc(convert) == pytest.approx(held_out_auc(lambda one: one), abs=0.03)


def test_the_click_model_reaches_the_in_process_score_on_criteo(test_data, server, tmp_path):
    log = test_data / "criteo/train-10k.txt"
    output = run(
        ROOT / "examples/click_model.py", log, "--compare", "--server", server, cwd=tmp_path
    )
    loss, auc = scores(output, "rowbank")
    assert [loss, auc] == pytest.approx(scores(output, "in process"), abs=2e-3)
    labels = [int(line[0]) for line in log.read_text().splitlines()[8000:]]
    rate = sum(labels) / len(labels)
    assert loss < -rate * math.log(rate) - (1 - rate) * math.log(1 - rate) - 0.03
    assert auc > 0.7


RATINGS = [(user, 2**40 + user % 3, user % 9 / 2 + 0.5) for user in range(1, 13)]


def lines(pattern, head=""):
    return head + "".join(pattern.format(*rating) + "\n" for rating in RATINGS)


CSV = lines("{},{},{},964982703", "userId,movieId,rating,timestamp\n")
RATINGS_FILES = {
    "ratings.csv": CSV.encode(),
    "ratings.dat": lines("{}::{}::{}::978300760").encode(),
    "u.data": lines("{}\t{}\t{}\t881250949").encode(),
    "all floats": lines("{}.0,{}.0,{}", "# Saved from an array\n").encode(),
    "spaces": lines(" {}  {} {} ").encode(),
    "gzip": gzip.compress(CSV.encode()),
    "windows": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "decimal commas": CSV.replace(",", ";").replace(".", ",").encode(),
    "title and blanks": ("My ratings,,,\n\n" + CSV + ",,,\n\n").encode(),
    "from R": lines(
        '"7",{1},"Misérables, Les",{0},{2}', '"","movieId","title","userId","rating"\n'
    ).encode(),
}


@pytest.mark.parametrize("form", RATINGS_FILES)
def test_ratings_read_the_same_in_every_form(example, tmp_path, form):
    (tmp_path / "file").write_bytes(RATINGS_FILES[form])
    columns = example("matrix_factorization").read_ratings(tmp_path / "file")
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == RATINGS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_a_file_that_is_not_utf8_is_refused(example, tmp_path, encoding):
    (tmp_path / "file").write_text(CSV + "1,2,3,Misérables\n" * (encoding == "latin-1"), encoding)
    with pytest.raises(example("delimited").DataError, match="save it as UTF-8"):
        example("matrix_factorization").read_ratings(tmp_path / "file")


CLICK = "\t".join(["1", "-2", *[""] * 12, "68fd1e64", *[""] * 25]) + "\n"
CLICK_HEADER = ",".join(["label", *(f"I{i + 1}" for i in range(13)), *["C"] * 26]) + "\n"


@pytest.mark.parametrize("text", [CLICK * 10, CLICK_HEADER + CLICK.replace("\t", ",") * 10])
def test_a_click_log_reads_with_its_empty_fields(example, tmp_path, text):
    (tmp_path / "file").write_text(text)
    counts, categories, labels = example("click_model").read_clicks(tmp_path / "file")
    assert counts.tolist() == [[-2] + [0] * 12] * 10
    assert categories.tolist() == [[0x68FD1E64] + [-1] * 25] * 10
    assert labels.tolist() == [1] * 10


@pytest.mark.parametrize(
    ("program", "text", "message"),
    [
        ("matrix_factorization", None, "No such file"),
        ("matrix_factorization", "", "found 0 lines"),
        ("matrix_factorization", CSV + "1,2\n", "line 14 has 2 fields"),
        ("matrix_factorization", CSV + "1,2,3,5,964982703\n", "line 14 has 5 fields"),
        ("matrix_factorization", CSV + "1,2,NaN,0\n", "line 14: the rating is 'NaN'"),
        ("matrix_factorization", CSV + "1,1.2E+11,3,0\n", "line 14: the item is '1.2E"),
        ("matrix_factorization", "movieId,title,genres\n1,Toy Story,Comedy\n", "no user column"),
        ("click_model", CLICK + CLICK.rstrip() + "\n", "line 2 has 15 fields, not 40"),
        ("click_model", "#DIV/0!" + CLICK[1:], "line 1: the label is '#DIV/0!'"),
        ("click_model", CLICK.replace("-2", "1.382"), "line 1: a count is '1.382'"),
        ("click_model", CLICK + "2" + CLICK[1:], "line 2: the label is '2'"),
        ("click_model", CLICK.replace("68fd", "xyz"), "line 1: C1 is 'xyz1e64'"),
    ],
)
def test_a_bad_file_ends_with_the_cause(example, tmp_path, monkeypatch, program, text, message):
    if text is not None:
        (tmp_path / "file").write_text(text)
    monkeypatch.setattr(sys, "argv", [program, str(tmp_path / "file")])
    with pytest.raises(SystemExit, match=f"file: .*{message}"):
        example(program).main()
