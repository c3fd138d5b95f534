import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/tensorflow.md"


def test_the_examples_of_the_tensorflow_page_run_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    try:
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(example, names)
        assert names["history"].history["accuracy"][-1] > 0.95
        assert names["loaded"].layers[0].table == names["words"]
        assert names["words"].describe().step == 3 * 32 + 1
    finally:
        if "bank" in names:
            names["bank"].close()
