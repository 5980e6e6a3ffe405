"""Unoptimised NumPy implementations of the descriptors, independent of the package's code."""

import itertools
import math

import numpy as np
from scipy import ndimage


def normalise_image(image):
    if image.min() == image.max():
        return np.full(image.shape, 128.0)
    x = image / 255
    mean = x.T.ravel().cumsum()[-1] / x.size  # cumsum sums sequentially
    deviation = math.sqrt(((x - mean) ** 2).T.ravel().cumsum()[-1] / (x.size - 1))
    return (x - mean) / deviation * 20 + 128


def crop_shifted(image, border, y=0, x=0):
    return image[border + y : len(image) - border + y, border + x : image.shape[1] - border + x]


def sample_ring(image, points, radius, border=None):
    border = border or math.ceil(radius)
    origin, ring_samples = math.ceil(radius) + 1, []
    for p in range(points):
        y = -radius * math.sin(p * (2 * math.pi / points)) + origin
        x = radius * math.cos(p * (2 * math.pi / points)) + origin

        def crop_at(row, column):
            return crop_shifted(image, border, row - origin, column - origin)

        if abs(y - round(y)) < 1e-6 and abs(x - round(x)) < 1e-6:
            ring_samples.append(crop_at(round(y), round(x)))
            continue
        top, bottom, left, right = math.floor(y), math.ceil(y), math.floor(x), math.ceil(x)
        ty, tx = y - top, x - left
        ring_samples.append(
            ((1 - tx) * (1 - ty)) * crop_at(top, left)
            + (tx * (1 - ty)) * crop_at(top, right)
            + ((1 - tx) * ty) * crop_at(bottom, left)
            + (tx * ty) * crop_at(bottom, right)
        )
    return np.array(ring_samples)


def compute_tolerance(image):
    return 2.0**-40 * max(np.ptp(image), np.abs(image).max() / 64)


def encode_riu2(bits):
    transitions = (bits != np.roll(bits, 1, axis=0)).sum(0)
    return np.where(transitions <= 2, bits.sum(0), len(bits) + 1), len(bits) + 2


def encode_count(bits):
    return bits.sum(0), len(bits) + 1


def encode_raw(bits):
    return sum(bit.astype(int) << p for p, bit in enumerate(bits)), 2 ** len(bits)


def join_codes(*codes):
    values, sizes = zip(*codes, strict=True)
    return np.ravel_multi_index(values, sizes), math.prod(sizes)


def compute_histogram(*codes):
    values, size = join_codes(*codes)
    return np.bincount(values.ravel(), minlength=size)


def concatenate_normalised(*parts):
    vector = np.concatenate(parts)
    return vector / vector.sum()


def rescale_codes(code):
    values, size = code
    low, high = values.min(), values.max()
    return np.minimum((values - low) * size // max(high - low, 1), size - 1), size


def compute_completed_codes(
    image, kind, points, radius, alg, magnitude, conventions="exact", alpha=1
):
    image = normalise_image(image) if conventions == "paper" else image.astype(float)
    block_offsets = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    if kind == "CRLBP":
        neighbour_sum = sum(
            crop_shifted(image, 1, *offset) for offset in block_offsets if offset != (0, 0)
        )
        image = (neighbour_sum + alpha * crop_shifted(image, 1)) / (8 + alpha)
    tol, border = compute_tolerance(image) * (conventions == "exact"), math.ceil(radius)
    g, c = sample_ring(image, points, radius), crop_shifted(image, border)
    if alg in (1, 3):
        c = sum(crop_shifted(image, border, *offset) for offset in block_offsets) / 9
    if alg in (2, 3):
        g = (np.roll(g, 1, axis=0) + g + np.roll(g, -1, axis=0)) / 3
    first, second = g - c, (g[: points // 2] + g[points - points // 2 :]) / 2 - c
    orders = {"OCSCLBP": [second], "CHLBP": [first, second]}.get(kind, [first])

    def compute_magnitude_bits(x):
        if magnitude == "absolute":
            return np.abs(x) >= np.abs(x).mean() - tol
        return x >= (x[x >= -tol].mean() - tol if (x >= -tol).any() else np.inf)

    encode = encode_count if kind == "CLBC" else encode_riu2
    return {
        "S": join_codes(*(encode(x >= -tol) for x in orders)),
        "M": join_codes(*(encode(compute_magnitude_bits(x)) for x in orders)),
        "C": ((c >= image.mean() - tol).astype(int), 2),
    }


def compute_completed_features(image, kind, layout, conventions="exact", **settings):
    codes, parts = compute_completed_codes(image, kind, conventions=conventions, **settings), []
    for part in layout.split("_"):
        axes = [codes[name] for name in part.split("/")]
        if conventions == "paper" and len(axes) == 2:
            axes = [rescale_codes(axis) for axis in axes]
        if conventions == "paper" and len(axes) == 3:
            joint_code, n = rescale_codes(join_codes(axes[2], axes[1]))[0], axes[1][1]
            axes = [rescale_codes(axes[0]), (joint_code % n, n), (joint_code // n, 2)]
        parts.append(compute_histogram(*axes))
    return concatenate_normalised(*parts)


def compute_cs_lbp(image, points, radius, threshold):
    g = sample_ring(image.astype(float), points, radius)
    min_difference = threshold * np.ptp(image) - compute_tolerance(image)
    return concatenate_normalised(
        compute_histogram(encode_raw(g[: points // 2] - g[points // 2 :] >= min_difference))
    )


def compute_ltp(image, points, radius, threshold):
    image = normalise_image(image)
    d = sample_ring(image, points, radius) - crop_shifted(image, math.ceil(radius))
    min_difference = threshold - compute_tolerance(image)
    return concatenate_normalised(
        compute_histogram(encode_riu2(d >= min_difference)),
        compute_histogram(encode_riu2(-d >= min_difference)),
    )


def compute_mrelbp(image, points, radii):
    image, tol, parts = image.astype(float), compute_tolerance(image), []
    centre_medians = ndimage.median_filter(image, 3, mode="reflect")
    inner, inner_radius = centre_medians, 0
    for r in radii:
        smoothed = ndimage.median_filter(image, r + 1, mode="reflect")
        g, c = sample_ring(smoothed, points, r), crop_shifted(centre_medians, r)
        ni = encode_riu2(g >= g.mean(0) - tol)
        rd = encode_riu2(g >= sample_ring(inner, points, inner_radius, r) - tol)
        parts.append(
            concatenate_normalised(
                compute_histogram(ni, rd, ((c >= c.mean() - tol).astype(int), 2))
            )
        )
        inner, inner_radius = smoothed, r
    return concatenate_normalised(*parts)


def compute_ms_chlbp(image):
    parts = []
    for radius in 1, 1.5, 2, 3, 5, 8:
        smoothed = ndimage.gaussian_filter(image.astype(float), 0.3 * (radius - 1) * (radius >= 2))
        hybrid = compute_completed_codes(smoothed, "CHLBP", 16, radius, 0, "signed")
        plain = compute_completed_codes(smoothed, "CLBP", 16, radius, 0, "absolute")
        g = sample_ring(smoothed, 16, radius)
        n = encode_riu2(g >= g.mean(0) - compute_tolerance(smoothed))
        joints = [hybrid["S"]], [hybrid["M"]], [plain["S"], n], [plain["S"], plain["M"]]
        counts = [compute_histogram(*joint, hybrid["C"]) for joint in joints]
        parts.append(concatenate_normalised(*counts) * radius**-0.25)
    return concatenate_normalised(*parts)


def compute_run_lengths(bits):
    """Return the three longest run lengths of zeros, then of ones, in descending order."""
    bits = list(bits)
    start = next((i for i in range(len(bits)) if bits[i] != bits[i - 1]), 0)
    run_lengths = [
        (bit, len(list(run))) for bit, run in itertools.groupby(bits[start:] + bits[:start])
    ]
    lengths = [
        sorted((n for bit, n in run_lengths if bit == value), reverse=True) for value in (0, 1)
    ]
    return [n for group in lengths for n in [*group, 0, 0, 0][:3]]


def compute_sclbp_pixels(image, points, radius, sigma):
    image = ndimage.gaussian_filter(image.astype(float), sigma)
    image = (image - image.mean()) / image.std()
    c, tol = crop_shifted(image, math.ceil(radius)), compute_tolerance(image)
    d = (sample_ring(image, points, radius) - c).reshape(points, -1).T
    t = np.abs(d).mean() - tol
    return np.array(
        [
            [
                *compute_run_lengths(x >= -tol),
                *compute_run_lengths(x >= t),
                *compute_run_lengths(-x >= t),
                centre >= -tol,
            ]
            for x, centre in zip(d, c.ravel(), strict=True)
        ]
    )


def build_tree(pixels, depth, min_features, split_rule, level=0):
    """Return None for a leaf, and otherwise (axis, threshold, left, right)."""
    axes = range(19) if split_rule == "uniform" else [level % 19]
    thresholds = [
        (axis, threshold) for axis in axes for threshold in np.unique(pixels[:, axis])[:-1]
    ]
    if level == depth or len(pixels) < min_features or not thresholds:
        return None
    axis, threshold = min(
        thresholds, key=lambda c: abs(2 * np.sum(pixels[:, c[0]] <= c[1]) - len(pixels))
    )
    subsets = pixels[pixels[:, axis] <= threshold], pixels[pixels[:, axis] > threshold]
    return (
        axis,
        threshold,
        *(build_tree(subset, depth, min_features, split_rule, level + 1) for subset in subsets),
    )


def count_leaf_samples(tree, pixels):
    if tree is None:
        return [len(pixels)]
    axis, threshold, left, right = tree
    goes_left = pixels[:, axis] <= threshold
    return count_leaf_samples(left, pixels[goes_left]) + count_leaf_samples(
        right, pixels[~goes_left]
    )


def compute_sclbp(train, labels, images, points, radius, sigma, **limits):
    def compute_pixels(image):
        return compute_sclbp_pixels(image, points, radius, sigma)

    trees = [
        build_tree(
            np.vstack(
                [compute_pixels(x) for x, y in zip(train, labels, strict=True) if y == label]
            ),
            **limits,
        )
        for label in sorted(set(labels))
    ]
    return np.sqrt(
        [
            concatenate_normalised(*(count_leaf_samples(t, x) for t in trees))
            for x in map(compute_pixels, images)
        ]
    )


def compute_chi2_distance(h, k):
    return sum((a - b) ** 2 / (a + b) for a, b in zip(h, k, strict=True) if a + b)


def compute_lbp_var(train, images, points, radius, levels):
    def compute_pixels(image):
        image = normalise_image(image)
        g = sample_ring(image, points, radius)
        return encode_riu2(
            g - crop_shifted(image, math.ceil(radius)) >= -compute_tolerance(image)
        ), g.var(0)

    thresholds = np.quantile(
        [compute_pixels(image)[1] for image in train], np.arange(1, levels) / levels
    )
    return [
        concatenate_normalised(
            compute_histogram(code, (np.searchsorted(thresholds, variances), levels))
        )
        for code, variances in map(compute_pixels, images)
    ]
