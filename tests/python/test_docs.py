import re

import pytest

from support import ROOT, run_python


def test_the_examples_of_the_python_page_run_as_printed(tmp_path):
    page = (ROOT / "docs/python.md").read_text()
    first, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    reopen = 'bank = rowbank.local("rowbank-data")\nusers = bank.table("users")\n'
    check = "print(users.describe().step, items.describe().step)"
    assert run_python("".join([first, reopen, *others, check]), cwd=tmp_path).stdout == "3\n2 2\n"


@pytest.mark.parametrize(
    "name",
    [
        "checkpoints",
        "snapshots",
        "import-export",
        "parquet",
        "inspection",
        "pipelining",
        "namespaces",
        "search",
    ],
)
def test_the_examples_of_a_page_print_what_they_say(tmp_path, name):
    page = (ROOT / f"docs/{name}.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    said = re.findall(r"^ *print.*  # (.*)", code, re.MULTILINE)
    assert run_python(code, cwd=tmp_path).stdout.splitlines() == said != []
