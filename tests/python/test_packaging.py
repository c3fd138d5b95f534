"""The package as pip builds and installs it, away from the checkout."""

import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

import rowbank
from support import ROOT, run, run_with_rowbank_from

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it there.

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(3600)]

PROGRAM = """
import subprocess, sys, rowbank
assert rowbank.__file__.startswith(sys.prefix), rowbank.__file__
with rowbank.local("data", shards=2) as bank:
    table = bank.create_table("users", 2, optimizer=rowbank.SGD(lr=1), init=rowbank.Zeros())
    table.push([7], [[1, 2]])
    print(table.lookup(7).tolist(), flush=True)
    subprocess.run([f"{sys.prefix}/bin/rowbank", "--server", bank.address, "tables"], check=True)
"""
# The frameworks are too large to install again, so they come from the tests' own environment.
WITH_FRAMEWORKS = f"""
import runpy, sys
sys.path.append({sysconfig.get_path("purelib")!r})
runpy.run_path("example.py", run_name="__main__")
assert sys.modules["rowbank"].__file__.startswith(sys.prefix)
"""
# What the manylinux policy lets a wheel take from the system.
SYSTEM_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|libz|libgcc_s|libstdc\+\+)\.so")

FRAMEWORKS = {
    "arrow": {"pyarrow"},
    "jax": {"jax", "jaxlib"},
    "keras": {"keras", "tensorflow"},
    "torch": {"torch"},
}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))


@pytest.fixture(scope="module")
def environment():
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    variables["PIP_NO_COMPILE"] = "0"  # pip reads this as "--no-compile".
    # With the flags of build/, ccache has every object already.
    cache = ROOT / "build/CMakeCache.txt"
    if cache.exists() and "ROWBANK_WERROR:BOOL=ON" in cache.read_text():
        variables["CMAKE_ARGS"] = "-DROWBANK_WERROR=ON"
    return variables


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository whose one commit is the working tree as it is now."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-mTest"]):
        run([*git, *command], cwd=copy)
    return copy


@pytest.fixture(scope="module")
def installed_from_git(tmp_path_factory, repository, environment):
    """The folder of an installation from a git URL, with pip's cache."""
    folder = tmp_path_factory.mktemp("git")
    commit = run(["git", "rev-parse", "HEAD"], cwd=repository).stdout.strip()
    install(folder, environment, f"git+file://{repository}@{commit}", "--cache-dir=cache")
    return folder


@pytest.fixture(scope="module")
def wheel(installed_from_git):
    """The wheel that pip built for that. It keeps one if the URL names a commit."""
    (wheel,) = installed_from_git.glob("cache/wheels/**/rowbank-*.whl")
    return wheel


def install(folder, environment, *arguments):
    """Installs in a new virtual environment."""
    options = {"cwd": folder, "env": environment}
    run([sys.executable, "-m", "venv", "venv"], **options)
    run([folder / "venv/bin/pip", "install", *arguments], timeout=3000, **options)


def use(folder, environment):
    """Tries that installation, and returns its site-packages."""
    options = {"cwd": folder, "env": environment}
    programs = folder / "venv/bin"
    installed = run([programs / "pip", "freeze"], **options).stdout
    assert re.findall(r"^[\w-]+", installed, re.M) == ["nanobind-backend", "numpy", "rowbank"]

    output = run([programs / "python", "-c", PROGRAM], **options).stdout
    assert output.startswith("[-1.0, -2.0]\n")
    assert "users" in output
    assert rowbank.__version__ in run([programs / "rowbank-server", "--version"], **options).stdout

    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)[1]
    (folder / "example.py").write_text(example)
    assert run([programs / "python", "-c", WITH_FRAMEWORKS], **options).stdout
    (site_packages,) = folder.glob("venv/lib/*/site-packages")
    return site_packages


def test_a_wheel_installs_and_carries_its_libraries(tmp_path, wheel, environment):
    install(tmp_path, environment, wheel)
    site_packages = use(tmp_path, environment)
    package = site_packages / "rowbank"
    binaries = [*package.glob("_native*.so"), *package.glob("_bin/*")]
    assert len(binaries) == 3
    for binary in binaries:
        libraries = re.findall(r"(\S+) => (\S+)", run(["ldd", binary]).stdout)
        assert any("protobuf" in name for name, _ in libraries)
        for name, path in libraries:
            assert SYSTEM_LIBRARY.match(name) or Path(path).is_relative_to(site_packages), name

    found = run_with_rowbank_from(site_packages, "-c", "import rowbank; print(rowbank.__file__)")
    assert found.stdout.startswith(str(package))
    neighbours = [ROOT / "tests/python/neighbours.py", tmp_path, "torch", "tensorflow", "grpc"]
    assert run_with_rowbank_from(site_packages, *neighbours, "rowbank").stdout == "done\n"


def test_a_wheel_has_types_and_nothing_stray(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"rowbank/py.typed", "rowbank/_native.pyi", "rowbank/_native.abi3.so"} <= set(names)
    folders = {"rowbank", "rowbank.libs", f"rowbank-{rowbank.__version__}.dist-info"}
    assert {name.split("/")[0] for name in names} == folders
    assert not [name for name in names if name.endswith((".pyc", ".cc", ".h", ".a"))]


def test_one_wheel_serves_every_listed_python(wheel: Path) -> None:
    for tag in parse_wheel_filename(wheel.name)[3]:
        assert (tag.interpreter, tag.abi) == ("cp" + PYTHONS[0].replace(".", ""), "abi3")
        assert re.fullmatch(rf"manylinux_2_\d+_{platform.machine()}", tag.platform)
    audit = run([sys.executable, "-m", "abi3audit", "--strict", "--report", wheel]).stdout
    (audited,) = json.loads(audit)["specs"].values()
    results = {one["name"]: one["result"] for one in audited["wheel"]}
    assert results["_native.abi3.so"]["is_abi3"]
    assert results["_native.abi3.so"]["is_abi3_baseline_compatible"]


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="the texts come from Debian's packages")
def test_a_wheel_has_the_licence_of_all_that_it_bundles(wheel: Path) -> None:
    folder = zipfile.Path(wheel, f"rowbank-{rowbank.__version__}.dist-info/licenses/")
    texts = {file.name: file.read_text(encoding="utf-8") for file in folder.iterdir()}
    assert "Wenzel Jakob" in texts["nanobind.txt"]

    copies = {file.name for file in zipfile.Path(wheel, "rowbank.libs/").iterdir()}
    assert set(re.findall(r"^Library: (.*)", texts["shared-libraries.txt"], re.M)) == copies
    # tests/programs/install_test.py compares the list of these with the compiler's own.
    assert {"Boost", "gRPC"} <= set(re.findall(r"^Library: (.*)", texts["compiled-in.txt"], re.M))

    for text in texts.values():
        assert not re.findall(r"^Missing: .*", text, re.M)
        files = [
            Path("/usr/share/doc", package, "copyright")
            for package in re.findall(r"^Debian package: (\S+)", text, re.M)
        ]
        files += map(Path, re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text))
        assert [file for file in files if file.read_text(encoding="utf-8") not in text] == []


def test_the_package_description_has_an_example_that_runs(tmp_path: Path) -> None:
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / PROJECT["readme"]).read_text(), re.S)
    assert run([sys.executable, "-c", example], cwd=tmp_path).stdout == "3\n"


def test_a_git_url_installs(installed_from_git, environment):
    use(installed_from_git, environment)


def test_the_listed_pythons_start_at_the_oldest_that_pip_accepts_and_have_no_gap():
    minors = range(int(PYTHONS[-1].removeprefix("3.")) + 1)
    accepted = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in minors)
    assert list(accepted) == PYTHONS
    assert set(PROJECT["optional-dependencies"]) == set(FRAMEWORKS)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("extra", FRAMEWORKS)
def test_an_extra_resolves_to_wheels_of_its_framework(environment, extra, python):
    # uv reads only metadata. Unlike pip, it evaluates markers for the Python that it is told of.
    resolve = [sys.executable, "-m", "uv", "pip", "compile", "-", "--only-binary=:all:"]
    resolve += [f"--python={sys.executable}", f"--python-version={python}"]
    if index := environment.get("PIP_INDEX_URL"):
        resolve.append(f"--default-index={index}")
    wanted = "\n".join(PROJECT["dependencies"] + PROJECT["optional-dependencies"][extra])
    output = run(resolve, input=wanted, env=environment).stdout
    versions = dict(re.findall(r"^([\w-]+)==(\S+)", output, re.MULTILINE))
    assert FRAMEWORKS[extra] <= set(versions)
    if versions.get("tensorflow", "").startswith("2.22."):
        assert versions["numpy"] in SpecifierSet("<2.6"), "this TensorFlow would fail to import"
