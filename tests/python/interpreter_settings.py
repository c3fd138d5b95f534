"""Settings for the tests' interpreter and all that it starts. Import it before any library."""

import os
import sys

# The libraries are installed without bytecode. Unless it is kept, each interpreter that a test
# starts spends several times as long compiling them as running.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Tests run side by side, and the idle threads of these pools would spin on the others' cores.
for _pool in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS":
    os.environ.setdefault(_pool, "1")

# The tests compile one tiny model. Otherwise torch.compile would first start a pool of
# interpreters, try each of the CPU's vector extensions in one more, and precompile its headers.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
