"""The extension in one process with other copies of gRPC and protobuf, and other allocators."""

import ctypes.util
import os
import re
import sys

import pytest

from rowbank._extension import native
from support import ROOT, run, run_python

NEIGHBOURS = ROOT / "tests/python/neighbours.py"


@pytest.mark.parametrize(
    "order", ["rowbank grpc torch tensorflow", "torch tensorflow grpc rowbank"]
)
def test_the_frameworks_may_be_imported_before_and_after(tmp_path, order):
    assert run([sys.executable, NEIGHBOURS, tmp_path, *order.split()]).stdout == "done\n"


def test_another_protobuf_in_the_global_scope_is_never_called(tmp_path, server):
    needed = run(["nm", "--dynamic", "--undefined-only", "-j", native.__file__]).stdout.split()
    names = [name for name in needed if "protobuf" in name]
    assert names
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
    impostor = tmp_path / "impostor.so"
    run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", impostor], input=source)
    code = """
        import ctypes, sys
        ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
        import rowbank
        print(type(rowbank.connect(sys.argv[2]).tables()).__name__)
    """
    assert run_python(code, impostor, server).stdout == "dict\n"


def test_the_process_may_have_another_allocator(tmp_path):
    jemalloc = ctypes.util.find_library("jemalloc")
    assert jemalloc, "the server's build needs jemalloc too"
    environment = {**os.environ, "LD_PRELOAD": jemalloc}
    done = run([sys.executable, NEIGHBOURS, tmp_path, "rowbank"], env=environment)
    assert (done.stdout, done.stderr) == ("done\n", "")


def test_importing_loads_no_framework_and_no_shared_grpc():
    code = """
        import sys
        flags = sys.getdlopenflags()
        import rowbank
        rowbank.IndexedSlices([[1]], [0], (1, 1)).coalesce().to_dense()
        assert sys.getdlopenflags() == flags
        assert not {"torch", "tensorflow", "keras", "grpc", "google.protobuf"} & set(sys.modules)
        print(open("/proc/self/maps").read())
    """
    maps = run_python(code).stdout
    assert "_native" in maps
    assert "libgrpc" not in maps
    assert "libgpr" not in maps


def test_the_extension_exports_nothing_of_grpc():
    symbols = run(["nm", "--dynamic", "--defined-only", "-j", native.__file__]).stdout.split()
    # Abseil's hook has the name of the linked release in it, so no other copy of Abseil takes it.
    replaced = "alloc|memalign|^free$|^AbslInternalPerThreadSemWait_(debian|lts_)[0-9]+$"
    assert [s for s in symbols if not re.search(replaced, s)] == ["PyInit__native"]
    assert len([s for s in symbols if not s.startswith("Absl")]) == 9
