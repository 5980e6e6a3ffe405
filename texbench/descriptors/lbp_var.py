"""LBP/VAR: the joint histogram of the LBP code and the local variance."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.validation import check_integer
from texbench.descriptors._engine.kernel import PixelEvaluator, sum_ring
from texbench.descriptors._engine.passes import plan_passes
from texbench.descriptors._engine.program import PreparedStack, Program
from texbench.descriptors._engine.rows import MAPS, KernelOutputs
from texbench.descriptors._engine.stack import ImageStack, map_stacks
from texbench.descriptors.base import Descriptor, DescriptorTags, RawFeatures
from texbench.descriptors.chlbp import LBP
from texbench.descriptors.histograms import make_site
from texbench.descriptors.patterns import Ring
from texbench.descriptors.ring_descriptor import Points, Radius
from texbench.io.arrays import as_image
from texbench.io.image import Image
from texbench.kernels.simd import SimdVector, min_max

# Variances are first quantised to fixed logarithmic steps, 2% apart, so that the counts can be
# cached. The steps range from 2**-16 to 2**4 times the whole image's variance.
_MIN_EXPONENT, _STEPS_PER_OCTAVE, _STEP_COUNT = -16, 32, 640
_STEP_TOLERANCE = 1e-6  # in steps, so that rounding error does not decide a variance on an edge


@dataclass(eq=False, repr=False)
class LBPVAR(Descriptor):
    """The joint histogram of the riu2 code and the variance of the ring's samples.

    Parameters
    ----------
    points : int or sequence of int, default=24
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=3
        The radius R, as for `LBP`.
    levels : int, default=16
        The number of variance bins, from 2 to 64. The edges are quantiles of the training pixels.
        The variance is measured on the image scaled to unit standard deviation.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    Attributes
    ----------
    level_of_step_ : list of ndarray of shape (640,)
        For each ring, the mapping from logarithmic variance steps to bins.

    References
    ----------
    Ojala, Pietikäinen and Mäenpää, "Multiresolution gray-scale and rotation invariant texture
    classification with local binary patterns", 2002.

    Examples
    --------
    >>> from skimage.data import brick, grass
    >>> LBPVAR(points=8, radius=1).fit_transform([brick(), grass()]).shape
    (2, 160)
    """

    points: Points = 24
    radius: Radius = 3
    levels: int = 16
    n_jobs: int | None = None

    @override
    def get_tags(self) -> DescriptorTags:
        return super().get_tags()._replace(fit_parameters=("levels",), requires_labels=False)

    def _get_rings(self) -> list[Ring]:
        return LBP(self.points, self.radius).get_rings()

    @override
    def check_parameters(self) -> None:
        self._get_rings()
        check_integer("levels", self.levels, 2, 64)

    @override
    def describe(self, image: Array) -> Array:
        return np.asarray(self._extract_images([as_image(image)])[0])

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        """Return each image's histogram of (code, variance step), concatenated over the rings."""
        rings = self._get_rings()

        def count_stack(stack: ImageStack) -> Array:
            return np.hstack([_count_steps(stack, ring) for ring in rings])

        return np.concatenate(map_stacks(count_stack, images, self.n_jobs))

    def _split_by_ring(self, counts: Array) -> list[Array]:
        """Return an array of shape (..., n_codes, n_steps) for each ring."""
        ends = np.cumsum([ring.points + 2 for ring in self._get_rings()])
        return np.split(counts.reshape(*counts.shape[:-1], -1, _STEP_COUNT), ends[:-1], axis=-2)

    @override
    def learn(self, raw: RawFeatures, labels: Array) -> None:
        self.level_of_step_ = []
        for counts in self._split_by_ring(np.asarray(np.sum(raw, axis=0, dtype=np.int64))):
            frequencies = counts.sum(0) / counts.sum()
            quantiles = np.cumsum(frequencies) - frequencies / 2
            self.level_of_step_.append(
                np.minimum(quantiles * self.levels, self.levels - 1).astype(int)
            )

    @override
    def features(self, raw: RawFeatures) -> Array:
        ring_counts, parts = self._split_by_ring(np.asarray(raw)), []
        for counts, levels in zip(ring_counts, self.level_of_step_, strict=True):
            edges = np.searchsorted(levels, np.arange(self.levels + 1))
            joint = np.stack([counts[..., a:b].sum(2) for a, b in pairwise(edges)], axis=2)
            joint = joint.reshape(len(joint), -1)
            parts.append(joint / joint.sum(1, keepdims=True))
        return np.hstack(parts) / len(parts)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names, such as "P24R3_S0_V0". `input_features` is ignored."""
        names = [
            f"P{ring.points}R{ring.radius:g}_S{code}_V{level}"
            for ring in self._get_rings()
            for code, level in np.ndindex(ring.points + 2, self.levels)
        ]
        return np.array(names, object)


def _count_steps(stack: ImageStack, ring: Ring) -> Array:
    """Return each image's flattened histogram of (code, variance step) on one ring."""
    (code_pass,) = plan_passes([(h.site, h.joint) for h in LBP().declare(ring)])
    codes, masks = code_pass.compute_code_maps(stack)
    program = _get_step_program(ring)
    prepared = PreparedStack(program, stack)
    # Convert the sample standard deviation to the population standard deviation.
    pixel_counts = stack.get_summary()[3]
    prepared.scalars[:, program.scalars.index(ring.image_deviation)] *= (
        1 - 1 / pixel_counts
    ) ** 0.5
    steps = prepared.run(MAPS, codes.shape, np.uint32, [])
    counts = np.empty((len(codes), (ring.points + 2) * _STEP_COUNT), np.uint32)
    for i in range(len(codes)):
        bins = codes[i, 0] * _STEP_COUNT + steps[i, 0]
        valid_bins = bins.ravel() if masks is None else bins[masks[i]]
        counts[i] = np.bincount(valid_bins, minlength=counts.shape[1])
    return counts


@lru_cache(64)
def _get_step_program(ring: Ring) -> Program:
    """Return the program that maps each pixel to the step of its ring's relative variance."""
    residuals = ring.neighbours - ring.neighbours.ring_mean()

    def compute_steps(evaluator: PixelEvaluator, valid: SimdVector) -> KernelOutputs:
        (deviation,) = evaluator.get_values(ring.image_deviation)
        squares = sum_ring([residual * residual for residual in evaluator.get_values(residuals)])
        return KernelOutputs([_quantise_variance(squares / (deviation * deviation * ring.points))])

    site, operands = make_site(ring, []), [ring.image_deviation]
    return Program(site, operands, {MAPS: compute_steps}, force_float64=True, is_centred=True)


def _quantise_variance(variance: SimdVector) -> SimdVector:
    """Return `floor(32 * (log2(variance) - _MIN_EXPONENT))`, clipped to the range of steps.

    No logarithm is needed: `floor(32 * log2(x))` is the floating-point exponent of `x**32`.
    """
    ratio = variance * 2.0**-_MIN_EXPONENT
    ratio = min_max(ratio, ratio.make_constant(1))[1]
    power = min_max(ratio, ratio.make_constant(2 ** ((_STEP_COUNT - 1) / _STEPS_PER_OCTAVE)))[0]
    for _ in range(_STEPS_PER_OCTAVE.bit_length() - 1):
        power = power * power
    biased_exponent = (power * 2**_STEP_TOLERANCE).view(np.uint64) >> 52
    return (biased_exponent - 1023).astype(np.uint32)
