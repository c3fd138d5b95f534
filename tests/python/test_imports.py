"""The package's layers, and scripts/lib/python_imports.py, which checks them."""

import subprocess
import sys

import pytest

from support import ROOT, run_python


def check(package):
    command = [sys.executable, ROOT / "scripts/lib/python_imports.py", package]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def package(tmp_path):
    """A package without a circle, in which `top` imports `sub.middle`, and that `bottom`."""
    files = {
        "__init__.py": "from p.top import name",
        "top.py": "import os\nfrom p.sub import middle",
        "sub/__init__.py": "",
        "sub/middle.py": "from p import bottom",
        "bottom.py": "import top",
    }
    (tmp_path / "p/sub").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "p" / name).write_text(text)
    return tmp_path / "p"


def test_rowbank_has_no_circle():
    assert check(ROOT / "client/python/rowbank") == (0, "")


def test_only_rowbank_jax_imports_jax_and_it_changes_nothing_there():
    code = """
        import sys
        import rowbank
        rowbank.Bags([[1]])
        assert "jax" not in sys.modules
        import jax
        state = lambda: [dict(jax.config.values), *(dict(vars(m)) for m in (jax, jax.numpy))]
        before = state()
        import rowbank.jax
        assert state() == before
        jax.config.update("jax_num_cpu_devices", 2)  # This fails once a backend has started.
        print({"optax", "orbax", "torch", "tensorflow"} & set(sys.modules), jax.device_count("cpu"))
    """
    assert run_python(code).stdout == "set() 2\n"


def test_imports_that_point_one_way_pass(package):
    assert check(package) == (0, "")


@pytest.mark.parametrize(
    "code",
    [
        "\nimport p.top",
        "\nfrom p import top",
        "\nfrom p.top import *",
        "\nfrom . import top",
        "\nfrom .top import name",
        "def late():\n    from p.top import name",
        "if TYPE_CHECKING:\n    from p.top import name",
    ],
)
def test_a_circle_is_found_however_its_import_is_written(package, code):
    (package / "bottom.py").write_text(code)
    status, output = check(package)
    assert (status, output.count("A circle")) == (1, 1)
    assert "p.bottom -> p.top -> p.sub.middle -> p.bottom" in output
    assert f"{package / 'bottom.py'}:2: imports p.top" in output


def test_a_name_from_the_package_itself_counts_as_importing_all_that_it_does(package):
    (package / "sub/middle.py").write_text("from .. import name")
    assert "p -> p.top -> p.sub.middle -> p\n" in check(package)[1]


def test_each_of_several_circles_is_printed(package):
    for one, other in "ab", "ba", "cd", "dc":
        (package / f"{one}.py").write_text(f"from p import {other}")
    assert check(package)[1].count("A circle") == 2


def test_what_cannot_be_checked_does_not_pass(package):
    assert check(package / "missing")[0] == 2
    (package / "top.py").write_text("import")
    status, output = check(package)
    assert (status, "top.py:1" in output) == (2, True)
