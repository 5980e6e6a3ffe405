"""The equations of the CHLBP paper (Yuan et al., 2014), in the pattern language of `patterns`.

The hybrid codes of eq. 16 and 17 are `hybrid`, at the end of this module.
"""

from collections.abc import Callable

from texbench.descriptors.patterns import (
    Bits,
    Code,
    Operand,
    Ring,
    mean_of_positive,
    mean_over_image,
)

type Binarizer = Callable[[Operand], Bits]  # converts differences to the bits of S or M


def sample_centre(ring: Ring, alg: int = 0) -> Operand:
    """Return the centre pixel, or for `alg` 1 and 3 the mean of its 3x3 block (eq. 18)."""
    return ring.block_mean if alg in (1, 3) else ring.centre


def sample_neighbours(ring: Ring, alg: int = 0) -> Operand:
    """Return the neighbours, for `alg` 2 and 3 averaged with the two adjacent ones (eq. 19)."""
    g = ring.neighbours
    return (g.turned(-1) + g + g.turned(1)) / 3 if alg in (2, 3) else g


def compute_first_order(ring: Ring, alg: int = 0) -> Operand:
    """Return each neighbour on `ring` minus the centre, both averaged as `alg` specifies."""
    return sample_neighbours(ring, alg) - sample_centre(ring, alg)


def compute_second_order(ring: Ring, alg: int = 0) -> Operand:
    """Return the mean of each opposite pair on `ring` minus the centre (eq. 11, line 2).

    The neighbours and the centre are averaged as `alg` specifies.
    """
    g, opposite = sample_neighbours(ring, alg).opposites()
    return (g + opposite) / 2 - sample_centre(ring, alg)


def binarize_sign(differences: Operand) -> Bits:
    """Return the sign bits S: whether each of `differences` is >= 0 (eq. 1)."""
    return differences >= 0


def binarize_absolute_magnitude(differences: Operand) -> Bits:
    """Return the magnitude bits M: whether `abs(differences)` is >= its mean (eq. 8 and 14)."""
    return abs(differences) >= mean_over_image(abs(differences))


def binarize_signed_magnitude(differences: Operand) -> Bits:
    """Return the magnitude bits M: whether `differences` is >= its mean non-negative value.

    This definition reproduces the paper's rates for its proposed methods.
    """
    return differences >= mean_of_positive(differences)


MAGNITUDES = {"absolute": binarize_absolute_magnitude, "signed": binarize_signed_magnitude}


def encode_centre(ring: Ring, alg: int = 0) -> Code:
    """Return the centre code C: whether the centre of `ring` is >= the image mean (eq. 10)."""
    return (sample_centre(ring, alg) >= ring.image_mean).code()


def hybrid(binarize: Binarizer, ring: Ring, alg: int = 0) -> tuple[Code, Code]:
    """Return the hybrid code CHLBP_S (eq. 16) or CHLBP_M (eq. 17), depending on `binarize`.

    The pair is counted as ``first * (P/2 + 2) + second``, because `second` has P/2 + 2 values.
    """
    first = binarize(compute_first_order(ring, alg)).code("riu2")
    second = binarize(compute_second_order(ring, alg)).code("riu2")
    return first, second
