"""Ring sampling and encoding as array functions, for patterns written in NumPy."""

from functools import cache, lru_cache

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice
from texbench.descriptors._engine.kernel import PixelEvaluator, apply_mapping, pack_bits
from texbench.descriptors._engine.program import PreparedStack, Program
from texbench.descriptors._engine.rows import MAPS, KernelOutputs
from texbench.descriptors._engine.stack import ImageStack, map_stacks
from texbench.descriptors.histograms import make_site
from texbench.descriptors.patterns import MAPPINGS, Ring
from texbench.io.arrays import as_image
from texbench.kernels.jit import call_function, compile_kernel
from texbench.kernels.simd import MAX_LANES, SimdFunction, SimdVector


def sample_ring(image: ArrayLike, points: int = 8, radius: float = 1) -> Array:
    """Sample each pixel's neighbours on a ring by bilinear interpolation.

    A sample in a constant region, or one that ties with its centre, has exactly that value.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, 3)
        A greyscale or RGB image. RGB is converted to luma.
    points : int, default=8
        The number of samples P, from 4 to 32. Sample 0 is east; the order is counter-clockwise.
    radius : float, default=1
        The radius R in pixels.

    Returns
    -------
    ndarray of shape (P, height - 2b, width - 2b)
        The samples, where b is `ceil(R)`: float32 for an 8-bit image, and otherwise float64.

    Examples
    --------
    >>> from skimage.data import brick
    >>> image = brick()
    >>> samples = sample_ring(image, points=8, radius=1)
    >>> encode_ring(samples >= image[1:-1, 1:-1], mapping="riu2").shape
    (510, 510)
    """
    grey = as_image(image).to_grey()
    if grey.mask is not None:
        raise InputError(
            f"image must have no masked pixels for sample_ring, got {np.sum(~grey.mask)}; fill them"
        )
    float_type = np.float32 if grey.pixels.dtype.itemsize == 1 else np.float64
    program = _get_sampling_program(Ring(points, radius), float_type)

    def sample_stack(stack: ImageStack) -> Array:
        prepared = PreparedStack(program, stack)
        return prepared.run(MAPS, (1, points, *prepared.interior_shape), float_type, [])[0]

    return map_stacks(sample_stack, [grey], None)[0]


@lru_cache(64)
def _get_sampling_program(ring: Ring, float_type: type) -> Program:
    def compute_samples(evaluator: PixelEvaluator, valid: SimdVector) -> KernelOutputs:
        return KernelOutputs(
            [sample.astype(float_type) for sample in evaluator.clamp_samples(ring)]
        )

    return Program(make_site(ring, []), [], {MAPS: compute_samples}, force_float64=True)


def encode_ring(bits: ArrayLike, mapping: str = "riu2") -> Array:
    """Encode each ring of bits as one integer.

    Parameters
    ----------
    bits : bool array-like of shape (P, ...)
        The rings, with P from 1 to 32. Bit p has weight 2**p.
    mapping : {"riu2", "u2", "ri", "raw", "count"}, default="riu2"
        The mapping from bit patterns to codes. "riu2" has P + 2 codes; "count" counts the ones.

    Returns
    -------
    int64 ndarray of shape `bits.shape[1:]`
        The codes, numbered as in `LBP.codes`.

    References
    ----------
    Ojala, Pietikäinen and Mäenpää, "Multiresolution gray-scale and rotation invariant texture
    classification with local binary patterns", 2002.
    """
    check_choice("mapping", mapping, MAPPINGS)
    flags = np.asarray(bits)
    if flags.dtype != bool or not flags.ndim or not 1 <= len(flags) <= 32:
        raise InputError(
            "bits must be a boolean array with 1 to 32 rows, "
            f"got dtype {flags.dtype} and shape {flags.shape}"
        )
    rows = np.require(flags.reshape(len(flags), flags[0].size), requirements=["C", "W"])
    function = _compile_encoder(len(rows), mapping if len(rows) > 1 else "raw")
    count, aligned_count = rows.shape[1], rows.shape[1] // MAX_LANES * MAX_LANES
    codes = np.empty(count + MAX_LANES, np.int64)
    remainder = np.zeros((len(rows), MAX_LANES), bool)  # padded, to avoid reading out of bounds
    remainder[:, : count - aligned_count] = rows[:, aligned_count:]
    _run_encoder(function.address, rows, aligned_count, codes)
    _run_encoder(function.address, remainder, MAX_LANES, codes[aligned_count:])
    return codes[:count].reshape(flags.shape[1:])


@cache
def _compile_encoder(length: int, mapping: str) -> SimdFunction:
    function = SimdFunction(arguments=4, lanes=MAX_LANES)
    rows, row_stride, out, count = function.arguments
    with function.loop(count, function.lanes) as x:
        flags = [function.load(rows, np.uint8, row_stride * p + x) >= 1 for p in range(length)]
        function.store(
            out, x, apply_mapping(pack_bits(flags, "u4"), length, mapping).astype(np.int64)
        )
    function.compile()
    return function


@compile_kernel
def _run_encoder(address: int, rows: Array, count: int, codes: Array) -> None:
    call_function(address, (rows.ctypes.data, rows.shape[1], codes.ctypes.data, count))
