"""Benchmark whole commands against their floor: decoding each file once and calling `transform`.

The input is generated JPEG files. With --uiuc, the large images are that directory's instead.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from scipy import fft
from timing import COMMAND, measure_peak_memory, time_command, time_workloads

from texbench import Method
from texbench._utils.estimators import clone_with_threads
from texbench._utils.parallel import get_cpu_count, parallel_map
from texbench.datasets.discovery import find_images
from texbench.reporting.table import Table

CLASS_COUNT = 20
SMALL_COUNT, SMALL_SHAPE = 8000, (128, 128, 3)
LARGE_COUNT, LARGE_SHAPE = 1000, (480, 640, 1)
FLOOR_BATCH_SIZE = 32


class Case(NamedTuple):
    """A command: its descriptor, its other override, and its image directory."""

    descriptor: str
    override: str
    directory: Path


def write_images(directory: Path, count: int, shape: tuple[int, int, int]) -> Path:
    """Write `count` JPEG files of `shape` into class directories, and return `directory`.

    Each is independent noise with a power spectrum that depends on its class, so none is a
    near-duplicate of another. The file sizes are those of photographs.
    """
    height, width, band_count = shape
    frequencies = np.hypot(*np.ix_(fft.fftfreq(height), fft.rfftfreq(width))) + 0.02

    def write_image(index: int) -> None:
        label = index % CLASS_COUNT
        noise = np.random.default_rng(index).standard_normal((band_count, height, width), "f")
        planes = fft.irfft2(fft.rfft2(noise) / frequencies ** (1 + label / CLASS_COUNT))
        planes[1:] = planes[0] + 0.3 * planes[1:]
        pixels = (128 + 40 * planes / planes.std()).clip(0, 255).astype(np.uint8)
        path = directory / f"class_{label}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(np.moveaxis(pixels, 0, -1).squeeze()).save(path, quality=90)

    parallel_map(write_image, range(count), get_cpu_count())
    return directory


def run_floor(case: Case, thread_count: int) -> None:
    """Decode the files of `case` with Pillow and transform them, on `thread_count` threads."""
    descriptor = clone_with_threads(Method.of(case.descriptor).descriptor, 1)

    def transform_files(paths: tuple[Path, ...]) -> None:
        descriptor.transform([np.asarray(PIL.Image.open(path)) for path in paths])

    batches = batched(find_images(case.directory, []).values(), FLOOR_BATCH_SIZE, strict=False)
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(transform_files, batches))


def run_case[T](case: Case, thread_count: int, measure: Callable[[list[str]], T]) -> T:
    """Return `measure` of the command of `case`, on `thread_count` threads with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        overrides = [f"descriptor={case.descriptor}", case.override, f"images={case.directory}"]
        paths = [f"output_dir={directory}/run", f"cache_dir={directory}/cache"]
        return measure([*COMMAND, *overrides, *paths, f"jobs={thread_count}"])


def benchmark_case(case: Case, minimal_directory: Path) -> list[str]:
    """Return the table row of `case`. Its time on `minimal_directory` is its fixed cost."""
    core_count = get_cpu_count()
    floor_time, time, serial_time, fixed_time = time_workloads(
        partial(run_floor, case, core_count),
        partial(run_case, case, core_count, time_command),
        partial(run_case, case, 1, time_command),
        partial(run_case, case._replace(directory=minimal_directory), core_count, time_command),
        round_count=2,
    )
    return [
        f"descriptor={case.descriptor} {case.override}",
        *(f"{seconds:.1f}" for seconds in (floor_time, time, fixed_time)),
        f"{time / floor_time:.1f}",
        f"{(time - fixed_time) / floor_time:.1f}",
        f"{(serial_time - fixed_time) / (time - fixed_time):.2f}x",
        f"{run_case(case, core_count, measure_peak_memory) / 1e9:.2f}",
    ]


def benchmark_commands(large_directory: Path | None = None) -> Table:
    """Time three commands. `large_directory` replaces the generated images of 640x480."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        minimal_directory = write_images(root / "minimal", 4 * CLASS_COUNT, SMALL_SHAPE)
        small_directory = write_images(root / "small", SMALL_COUNT, SMALL_SHAPE)
        large_directory = large_directory or write_images(root / "large", LARGE_COUNT, LARGE_SHAPE)
        cases = [
            Case("lbp", "task=extract", small_directory),
            Case("color_chlbp", "protocol.repeats=2", small_directory),
            Case("ms_chlbp", "protocol.repeats=2", large_directory),
        ]
        rows = [benchmark_case(case, minimal_directory) for case in cases]
    header = ["Command", "Floor, s", "Command, s", "Fixed cost, s", "Ratio", "Net ratio"]
    header += ["Net speedup over one thread", "Peak GB"]
    title = f"Commands on {get_cpu_count()} cores; net figures exclude the fixed cost"
    return Table(title, header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uiuc", type=Path)
    sys.stdout.write(benchmark_commands(parser.parse_args().uiuc).to_text())
