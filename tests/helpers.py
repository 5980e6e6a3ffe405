"""Synthetic images and other helpers that several test modules import."""

import multiprocessing
import subprocess
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
from PIL import Image
from scipy import ndimage

from texbench.cli.main import run_command
from texbench.descriptors._engine import precision

NETWORK_DESCRIPTORS = {"dinov2", "resnet50", "fusion"}  # tested in tests/deep
COMMAND = [sys.executable, "-m", "texbench"]


def make_texture(seed, shape=(37, 45), sigma=1.0):
    """Return 8-bit blurred noise with a constant patch, which causes ties."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    image = np.clip(noise / noise.std() * 40 + 120, 0, 255).astype(np.uint8)
    image[2:13, 3:12] = 77
    return image


def tint_image(grey, hue):
    """Return an RGB image in one of three hues, with nearly the same luma."""
    offsets = [[30, -15, 0], [-30, 15, 0], [0, -8, 40]][hue]
    return (grey[..., None] + np.array(offsets)).clip(0, 255).astype(np.uint8)


def force_float64():
    """Return a context manager in which the engine computes every image in float64."""

    def choose_float64(views, mask, limits, border_width):
        return np.array([precision.make_float64_frame(low, high) for low, high in limits.T])

    return mock.patch.object(precision, "choose_precision", choose_float64)


def save_image(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def make_photos(directory, classes=("a", "b", "c"), class_size=6, seed=0, shape=(37, 45)):
    """Write one subdirectory for each class. The classes are similar enough to cause errors."""
    for class_index, name in enumerate(classes):
        for index in range(class_size):
            texture = make_texture([seed, class_index, index], shape, 0.8 + 0.1 * class_index)
            save_image(directory / name / f"{index}.png", texture)
    return directory


def run_process(*arguments, **options):
    """Run the command in a subprocess. Use it only where the process itself is under test."""
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def run_forked(*arguments, check=False):
    """Run the command in a fork of this process, which discards the plug-ins that it imports.

    The fork skips the imports that `run_process` repeats, and returns the same type.
    """
    if sys.platform != "linux":
        return run_process(*arguments, check=check)

    def run_redirected():
        sys.stdout, sys.stderr = streams
        sys.dont_write_bytecode = True  # bytecode hides an edit of equal size in the same second
        run_command(list(arguments))

    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        streams = stdout, stderr
        process = multiprocessing.get_context("fork").Process(target=run_redirected)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()  # warns about xdist's idle I/O thread
        process.join()
        for stream in streams:
            stream.seek(0)
        output = [stream.read() for stream in streams]
    assert not check or process.exitcode == 0, output[1]
    return subprocess.CompletedProcess(arguments, process.exitcode, *output)
