"""Compiled kernels load at any address, and their cache key covers the compiler's options."""

import subprocess
import sys
import time

import pytest

from texbench import CHLBP
from texbench._utils.parallel import parallel_map
from texbench.descriptors._engine import program
from texbench.kernels import jit, simd

# Leaves only single free pages, 3 GiB apart, so that sections mapped one at a time are out of
# range of a 32-bit relocation. The arrays are never written, so they commit no memory.
FRAGMENTED_ADDRESS_SPACE_SCRIPT = """
import mmap
import numpy as np
from texbench import LBP

images = np.random.default_rng(0).integers(0, 256, (1, 40, 40), np.uint8)
LBP(8, 1).transform(images)
gap_fillers = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20_000)]
pages, arrays = [], []
for _ in range(100):
    arrays.append(np.zeros((3072, 1024, 1024), np.uint8))
    pages.append(mmap.mmap(-1, mmap.PAGESIZE))
for page in pages:
    page.close()
for radius in np.linspace(1.1, 4, 10):
    assert np.isclose(LBP(8, radius).transform(images).sum(), 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's memory overcommit")
def test_kernels_load_while_the_process_holds_large_arrays():
    subprocess.run([sys.executable, "-c", FRAGMENTED_ADDRESS_SPACE_SCRIPT], check=True)


@pytest.mark.parametrize(
    ("option", "value"), [("_CODE_MODEL", "large"), ("_USE_LLVMLITE_MEMORY_MANAGER", False)]
)
def test_cache_key_includes_the_compiler_option(option, value, tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda: tmp_path)

    def count_objects_after_compiling():
        simd.SimdFunction(arguments=1, lanes=4).compile()
        return len(list(tmp_path.glob("*.o")))

    assert count_objects_after_compiling() == 1
    assert count_objects_after_compiling() == 1
    monkeypatch.setattr(simd, option, value)
    assert count_objects_after_compiling() == 2


def test_concurrent_threads_compile_each_kernel_once(image, monkeypatch):
    compile_row_function, modes = program.compile_row_function, []

    def record_compilation(site, scalars, float_type, mode, formula):
        modes.append((mode, float_type))
        time.sleep(0.05)  # lets the other threads reach the cache
        return compile_row_function(site, scalars, float_type, mode, formula)

    monkeypatch.setattr(program, "compile_row_function", record_compilation)
    parallel_map(lambda _: CHLBP(6, 1.37, n_jobs=1).transform([image]), range(8), 8)
    assert len(modes) == len(set(modes)) >= 2
