"""Recovery from corrupt files in Numba's cache."""

import runpy
from pathlib import Path

import pytest

from texbench.kernels.jit import compile_kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_rebuilt(tmp_path, suffix):
    path = tmp_path / "kernel.py"
    path.write_text("def triple(value):\n    return 3 * value\n")
    function = runpy.run_path(str(path), run_name=__name__)["triple"]

    def run_new_kernel():
        kernel = compile_kernel(function)
        assert kernel(5) == 15
        return kernel.stats

    [cache_file] = Path(run_new_kernel().cache_path).glob(f"kernel.*.{suffix}")
    cache_file.write_bytes(cache_file.read_bytes()[:50])
    assert not run_new_kernel().cache_hits
    assert sum(run_new_kernel().cache_hits.values()) == 1
