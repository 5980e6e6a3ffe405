"""Benchmark texbench against other libraries in one process, and print the speed ratios.

The default input is scikit-image's sample photographs. With --tables, the input is Outex and UIUC,
and both of the paper's tables are also timed. --commands adds the benchmark of whole commands.
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from timeit import default_timer

import cv2
import numpy as np
from bench_commands import benchmark_commands
from numpy import ndarray as Array
from scipy import ndimage
from skimage import data
from skimage.feature import local_binary_pattern
from sklearn.metrics.pairwise import additive_chi2_kernel
from timing import COMMAND, Workload, measure_peak_memory, time_command, time_workloads

import texbench
from texbench import (
    CHLBP,
    LBP,
    ColorCHLBP,
    Descriptor,
    Gaussian,
    Method,
    MultiScaleCHLBP,
    Pretrained,
    Protocol,
    Workspace,
    chi2_distances,
)
from texbench._utils import catalog
from texbench._utils.estimators import clone_with_threads
from texbench.descriptors._engine.filtering import apply_filter_chains
from texbench.descriptors._engine.stack import map_stacks
from texbench.io.arrays import as_image, as_images
from texbench.kernels.simd import REGISTER_BYTES
from texbench.reporting.table import Table

RINGS = (8, 1), (16, 2), (24, 3)


def make_crops(count: int, height: int, width: int) -> Array:
    """Return random crops of a mosaic of sample photographs."""
    mosaic = np.block([[data.brick(), data.grass()], [data.gravel(), data.camera()]])
    corners = np.random.default_rng(0).integers(0, [1024 - height, 1024 - width], (count, 2))
    return np.array([mosaic[y : y + height, x : x + width] for y, x in corners])


def load_images(protocol: str, count: int) -> Array:
    """Return `count` evenly spaced greyscale images of a published data set."""
    image_refs = Workspace().load_dataset(Protocol.of(protocol)).images
    image_refs = image_refs[:: len(image_refs) // count][:count]
    return np.array([image_ref.read().to_grey().to_array() for image_ref in image_refs])


def measure_speedups(baseline: Workload, *workloads: Workload) -> list[str]:
    """Return the formatted speedup of each workload over `baseline`."""
    baseline_time, *times = time_workloads(baseline, *workloads)
    return [f"{baseline_time / time:.1f}x" for time in times]


def run_skimage_lbp(images: Array, points: int, radius: int) -> None:
    """Compute scikit-image's LBP codes, which are the baseline of most ratios."""
    for image in images:
        local_binary_pattern(image, points, radius, "uniform")


def run_opencv_lbp(images: Array, points: int, radius: int) -> None:
    """Compute OpenCV's LBP histograms. They have 2**points bins, so use at most 16 points."""
    recognizer = cv2.face.LBPHFaceRecognizer.create(radius, points, 1, 1)
    recognizer.train(list(images), np.zeros(len(images), np.int32))


def run_numpy_lbp(images: Array, points: int, radius: int) -> None:
    """Compute LBP codes with `sample_ring` and `encode_ring`."""
    for image in images:
        centres = image[radius:-radius, radius:-radius]
        texbench.encode_ring(texbench.sample_ring(image, points, radius) >= centres, "riu2")


def transform_unbatched(descriptor: Descriptor, images: Array) -> None:
    """Call `transform` once for each image."""
    for image in images:
        descriptor.transform([image])


def format_size(images: Array) -> str:
    """Format the image size of a batch as WIDTHxHEIGHT."""
    return f"{images.shape[2]}x{images.shape[1]}"


def benchmark_lbp(batches: list[Array]) -> Table:
    """Compare LBP implementations with scikit-image's, for each image size and ring."""
    rows = []
    for images in batches:
        for ring in RINGS:
            descriptors = LBP(*ring, n_jobs=1), CHLBP(*ring, n_jobs=1)
            workloads: list[Workload] = [partial(d.transform, images) for d in descriptors]
            workloads += [partial(transform_unbatched, d, images) for d in descriptors]
            workloads.append(partial(run_numpy_lbp, images, *ring))
            if ring[0] <= 16:
                workloads.append(partial(run_opencv_lbp, images, *ring))
            speedups = measure_speedups(partial(run_skimage_lbp, images, *ring), *workloads)
            rows.append([format_size(images), str(ring), *speedups, *[""] * (6 - len(speedups))])
    header = ["Images", "(P, R)", "LBP", "CHLBP", "LBP, unbatched", "CHLBP, unbatched"]
    header += ["sample_ring", "OpenCV"]
    return Table(
        "Speedup over scikit-image's LBP, on one thread", header, rows, label_column_count=2
    )


def benchmark_large_image(batch: Array) -> Table:
    """Compare with scikit-image on one large image: RGB, masked and multi-scale."""
    grey = np.block([[batch[0], batch[1]], [batch[2], batch[3]]])
    grey = np.block([[grey, grey[:, ::-1]], [grey[::-1], grey[::-1, ::-1]]])
    rgb = np.tile(data.immunohistochemistry(), (4, 5, 1))
    luma = as_image(rgb).to_grey().to_array().round().astype(np.uint8)
    y, x = np.indices(grey.shape) / np.reshape(grey.shape, (2, 1, 1)) - 0.5
    mask = y**2 + x**2 < 0.25
    lbp, multi_scale = LBP(n_jobs=1), MultiScaleCHLBP(n_jobs=1)
    cases = {
        "LBP (8, 1) of RGB": (luma, (8, 1), partial(lbp.transform, [rgb])),
        "LBP (8, 1) with a mask": (grey, (8, 1), partial(lbp.transform, [grey], [mask])),
        "ms_chlbp, against (24, 3)": (grey, (24, 3), partial(multi_scale.transform, [grey])),
    }
    rows = [
        [name, *measure_speedups(partial(run_skimage_lbp, image[None], *ring), workload)]
        for name, (image, ring, workload) in cases.items()
    ]
    return Table("One image of five million pixels, on one thread", ["Case", "Ratio"], rows)


def benchmark_descriptors(batches: list[Array]) -> Table:
    """Time the default config of each descriptor that uses no network."""
    rows = []
    names = catalog.get_config_options("descriptor").keys() - {"dinov2", "resnet50", "fusion"}
    for name in sorted(names):
        rows.append([name])
        for images in batches:
            descriptor = clone_with_threads(Method.of(name).descriptor, 1)
            descriptor.fit(images, np.arange(len(images)) % 4)
            baseline_time, time = time_workloads(
                partial(run_skimage_lbp, images[:2], 24, 3), partial(descriptor.transform, images)
            )
            time /= len(images)
            rows[-1] += [f"{1000 * time:.3g}", f"{baseline_time / 2 / time:.1f}x"]
    header = [text for images in batches for text in (f"ms at {format_size(images)}", "Ratio")]
    title = "Each descriptor's defaults against scikit-image's LBP at (24, 3), on one thread"
    return Table(title, ["Descriptor", *header], rows)


def benchmark_color() -> Table:
    """Compare color_chlbp with ms_chlbp on RGB images."""
    photo, rows = np.tile(data.immunohistochemistry(), (1, 2, 1)), []
    for count, height, width in (64, 128, 128), (4, 480, 640):
        images = np.array(
            [photo[i // 4 : i // 4 + height, 5 * i : 5 * i + width] for i in range(count)]
        )
        descriptors = MultiScaleCHLBP(n_jobs=1), ColorCHLBP(n_jobs=1)
        grey_time, time = time_workloads(*(partial(d.transform, images) for d in descriptors))
        rows.append([format_size(images), f"{1000 * time / count:.3g}", f"{time / grey_time:.2f}"])
    header = ["Images", "ms", "Time relative to ms_chlbp"]
    return Table("color_chlbp on RGB, on one thread", header, rows)


def benchmark_networks(images: Array) -> Table:
    """Compare with the bare model on preprocessed tensors, at the faster of two batch sizes."""
    import torch
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()

    def run_model(model: Callable[..., object], batch_size: int) -> None:
        with torch.inference_mode():
            for batch in pixels.split(batch_size):
                model(batch, output_hidden_states=True)

    pixels, rows = torch.rand(len(images), 3, 224, 224), []
    for name in "facebook/dinov2-small", "microsoft/resnet-50":
        baseline = partial(run_model, AutoModel.from_pretrained(name))
        time, *baseline_times = time_workloads(
            partial(Pretrained(name).transform, images), partial(baseline, 4), partial(baseline, 16)
        )
        ratio = min(baseline_times) / time
        rows.append([name, f"{1000 * time / len(images):.3g}", f"{ratio:.2f}x"])
    return Table("Networks against direct calls, on all cores", ["Model", "ms", "Ratio"], rows)


def benchmark_components(images: Array) -> Table:
    """Time the chi-square distance, the Gaussian filter, thread scaling and start-up."""
    rows = []
    for ring in RINGS:
        features = CHLBP(*ring).transform(images)
        test, train = features[480:], features[:480]
        speedups = measure_speedups(
            partial(additive_chi2_kernel, test, train),
            partial(chi2_distances, test, train, n_jobs=1),
        )
        rows.append([f"Chi-square on {features.shape[1]} bins, against scikit-learn", *speedups])
    for sigma in 0.6, 2.1:
        apply_filter = partial(apply_filter_chains, views=[(Gaussian(sigma),)])
        speedups = measure_speedups(
            partial(ndimage.gaussian_filter, images[:32], (0, sigma, sigma), output=float),
            partial(map_stacks, apply_filter, as_images(images[:32])),
        )
        rows.append([f"Gaussian filter of sigma {sigma}, against SciPy", *speedups])
    for cls in LBP, CHLBP:
        workloads = (partial(cls(24, 3, n_jobs=n_jobs).transform, images) for n_jobs in (1, 2))
        rows.append([f"{cls.__name__}, two threads against one", *measure_speedups(*workloads)])
    help_time = min(time_command([*COMMAND, "--help"]) for _ in range(3))
    rows.append(["texbench --help", f"{help_time:.2f} s"])
    script = "import numpy, texbench as t; t.chi2_distances(t.CHLBP().transform([numpy.eye(9)]))"
    with tempfile.TemporaryDirectory() as directory:
        cold_time = time_command([sys.executable, "-c", script], NUMBA_CACHE_DIR=directory)
    rows.append(["Cold start: import and compile", f"{cold_time:.1f} s"])
    return Table("Distances, threads and start-up", ["Measurement", "Result"], rows)


def benchmark_tables(outex_images: Array, uiuc_images: Array) -> Table:
    """Time experiment=tables with an empty and a full cache, and measure its peak memory."""
    time_command([*COMMAND, "task=download", "experiment=tables"])
    samples = (outex_images[::32], 4320 + 9120), (uiuc_images, 1000)
    baseline_time = sum(
        time_workloads(partial(run_skimage_lbp, images, *ring))[0] * total_count / len(images)
        for images, total_count in samples
        for ring in RINGS
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = f"output_dir={directory}", f"cache_dir={directory}"
        command = [*COMMAND, "experiment=tables", *paths]
        start = default_timer()
        peak_bytes = measure_peak_memory(command)
        cold_time = default_timer() - start
        warm_time = time_command(command)
    rows = [
        ["scikit-image, only the LBP row's codes (extrapolated)", f"{baseline_time:.0f} s"],
        ["texbench, files to tables, with an empty cache", f"{cold_time:.0f} s"],
        ["Ratio", f"{cold_time / baseline_time:.2f}"],
        ["texbench, with a full cache", f"{warm_time:.1f} s"],
        ["Peak memory", f"{peak_bytes / 1e9:.2f} GB"],
    ]
    return Table("Both tables", ["Measurement", "Result"], rows)


def main() -> None:
    """Run each benchmark and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", action="store_true")
    parser.add_argument("--commands", action="store_true")
    arguments = parser.parse_args()
    include_tables = arguments.tables
    cv2.setNumThreads(1)
    libraries = ", ".join(f"{n} {version(n)}" for n in ("numba", "scikit-image", "scikit-learn"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, {8 * REGISTER_BYTES}-bit; {libraries}\n")
    small = load_images("outex_tc12", 1000) if include_tables else make_crops(1000, 128, 128)
    large = load_images("uiuc", 4) if include_tables else make_crops(4, 480, 640)
    print(benchmark_lbp([small[::16], large]).to_text(), flush=True)
    print(benchmark_large_image(large).to_text(), flush=True)
    print(benchmark_descriptors([small[::16], large]).to_text(), flush=True)
    print(benchmark_color().to_text(), flush=True)
    if find_spec("torch") and find_spec("transformers"):
        print(benchmark_networks(small[:16]).to_text(), flush=True)
    print(benchmark_components(small).to_text(), flush=True)
    if include_tables:
        print(benchmark_tables(small, large).to_text(), flush=True)
    if arguments.commands:
        large_directory = Workspace().data_dir / "uiuc" if include_tables else None
        print(benchmark_commands(large_directory).to_text())


if __name__ == "__main__":
    main()
