import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[3] / "docs/tensorflow.md"


def test_the_examples_of_the_tensorflow_page_run_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    try:
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(example, names)
        assert names["history"].history["accuracy"][-1] > 0.95
        assert names["bank"].table("items").describe().step == 32
        assert names["rows"]["all"].shape == (1024, 16)
        assert names["words"].describe().step == 3 * 32 + 1
    finally:
        if "bank" in names:
            names["bank"].close()


@pytest.mark.parametrize("page", ["sparse-recipes.md", "products.md", "keras-checkpoints.md"])
def test_the_pages_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE.with_name(page).read_text(), re.DOTALL))
    names = {}
    try:
        exec(code, names)
    finally:
        if "bank" in names:
            names["bank"].close()
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code) != []
