"""The search for pairs of near-duplicates. docs/leakage.md describes the method."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
lazy from scipy import fft, ndimage
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from texbench._utils.logging import create_progress_bar
from texbench._utils.parallel import make_batch_slices, parallel_map
from texbench.datasets.thumbnail import Thumbnail
from texbench.kernels.hamming import MAX_DISTANCE, find_nearest_signatures
from texbench.kernels.registration import align_pairs
from texbench.kernels.thumbnails import (
    INVALID,
    KEYPOINT_COUNT,
    SIGNATURE_BITS,
    describe_keypoints,
    get_plane,
    mask_corner_fill,
    resize_planes,
)

COPY_SCORE = 0.97  # images that merely look alike rarely exceed it
# Thresholds on a match's score, from any match to copies of the whole image.
SCORE_LEVELS = 0.0, 0.9, COPY_SCORE, 0.99, 0.999
_MAX_PARTIAL_SCORE = 0.98  # of images that overlap only in part
_MIN_FRAME_CORRELATION = 0.8
_MIN_ALIGNED_CORRELATION = 0.7
_MAX_REPEAT_CORRELATION = 0.995  # of two parts of a photographed periodic pattern
_REPEAT_MARGIN = 0.3
_MIN_OVERLAP = 0.15
_MIN_SIGNIFICANCE = 21  # Fisher's z times the square root of the sample size
# A few similar edges, as in two parts of a brick wall, correlate up to this value by chance.
_MAX_EDGE_CORRELATION, _MAX_EDGE_SIGNIFICANCE = 0.95, 32
_CANDIDATE_COUNT = 8  # per image and round
_MAX_ROUNDS = 8
_FRAME_SIZE = 32
_BATCH_SIZE = 256  # images per task of a thread
_CHUNK_SIZE = 8192  # images


class Matches(NamedTuple):
    """Pairs of image indices, of shape (match_count, 2), and their scores, which are at most 1."""

    pairs: Array
    scores: Array


class _Batch(NamedTuple):
    """Thumbnails as the kernels take them, with their labels and groups."""

    levels: Array
    layout: Array
    labels: Array
    groups: Array


def find_matches(
    thumbnails: Sequence[Thumbnail], labels: Array, groups: Array, thread_count: int
) -> Matches:
    """Return enough pairs of `thumbnails` to connect each cluster of near-duplicates.

    Only images with equal `labels` and different `groups` are compared. The search uses
    `thread_count` threads.
    """
    # A few whole classes are searched at a time, which bounds the working memory.
    sizes = np.bincount(labels)
    chunk_ids = ((np.cumsum(sizes) - sizes) // _CHUNK_SIZE)[labels]
    results = []
    with create_progress_bar("Finding near-duplicates", len(labels)) as progress:
        for chunk_id in np.unique(chunk_ids):
            indices = np.flatnonzero(chunk_ids == chunk_id)
            chunk = [thumbnails[i] for i in indices.tolist()]
            pairs, scores = _match_chunk(chunk, labels[indices], groups[indices], thread_count)
            results.append(Matches(indices[pairs], scores))
            progress.update(len(indices))
    return _concatenate_matches(results)


def _match_chunk(
    thumbnails: Sequence[Thumbnail], labels: Array, groups: Array, thread_count: int
) -> Matches:
    batch = _pack_thumbnails(thumbnails, labels, groups, thread_count)
    results = [_match_frames(batch, thread_count), _match_keypoints(batch, thread_count)]
    # A crop, or a rotation that enlarges the canvas, changes the size but not the magnification.
    indices, rescaled = _select_common_scale(thumbnails, labels)
    if rescaled:
        pairs, scores = _concatenate_matches(results)
        groups = merge_components(groups, pairs[scores > SCORE_LEVELS[1]])
        batch = _pack_thumbnails(rescaled, labels[indices], groups[indices], thread_count)
        pairs, scores = _match_keypoints(batch, thread_count)
        results.append(Matches(indices[pairs], scores))
    return _concatenate_matches(results)


def merge_components(components: Array, pairs: Array) -> Array:
    """Return the images' `components` after joining `pairs`, numbered from 0."""
    node_count = components.max() + 1
    graph = coo_array((np.ones(len(pairs), bool), components[pairs.T]), (node_count, node_count))
    return connected_components(graph, directed=False)[1][components]


def _concatenate_matches(results: list[Matches]) -> Matches:
    return Matches(*map(np.concatenate, zip(*results, strict=True)))


def _pack_thumbnails(
    thumbnails: Sequence[Thumbnail], labels: Array, groups: Array, thread_count: int
) -> _Batch:
    shapes = np.array([thumbnail.shape for thumbnail in thumbnails], np.int64)
    sizes = shapes.prod(1)
    levels = np.frombuffer(bytearray().join(t.levels for t in thumbnails), np.uint8)
    layout = np.column_stack([np.cumsum(sizes) - sizes, shapes])
    batches = make_batch_slices(len(layout), _BATCH_SIZE)
    parallel_map(lambda rows: mask_corner_fill(levels, layout[rows]), batches, thread_count)
    return _Batch(levels, layout, labels, groups)


def _select_common_scale(
    thumbnails: Sequence[Thumbnail], labels: Array
) -> tuple[Array, list[Thumbnail]]:
    """Return the indices and equally magnified thumbnails of the classes with mixed image sizes."""
    steps = np.array([thumbnail.step for thumbnail in thumbnails])
    indices, rescaled = [], []
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        if not len(members):
            continue
        step = steps[members][steps[members] <= 1.5 * np.median(steps[members])].max()
        members = members[(step / 2.5 <= steps[members]) & (steps[members] <= step)]
        if steps[members].min() < 0.95 * step:
            indices += members.tolist()
            rescaled += [thumbnails[i].reduce_to_step(step) for i in members]
    return np.array(indices, np.int64), rescaled


def _search_signatures(
    batch: _Batch,
    signatures: Array,
    is_used: Array,
    window: int,
    score_pairs: Callable[[Array], Array],
    thread_count: int,
) -> Matches:
    """Verify each image's nearest signatures, merge the matches, and repeat between the clusters.

    `signatures` has shape (image_count, slot_count, 32). `score_pairs` maps pairs of flat slot
    indices to scores, where 0 means no match. Later rounds find the matches that closer copies hid.
    """
    slots, slot_count = np.flatnonzero(is_used), is_used.shape[1]
    words, owners = signatures[is_used].view(np.uint64), slots // slot_count
    slot_labels, components = batch.labels[owners].astype(np.int32), batch.groups
    verified = np.full(is_used.size, -1, np.int32)
    matches = Matches(np.empty((0, 2), np.int64), np.empty(0))
    merge_levels = list(SCORE_LEVELS[:3])  # strongest first, so each level's clusters are complete
    for _ in range(_MAX_ROUNDS):
        nearest, distances = find_nearest_signatures(
            words, slot_labels, components[owners].astype(np.int32), window, thread_count
        )
        table = np.full(is_used.shape, MAX_DISTANCE, np.int16)
        table[is_used] = distances
        is_candidate = np.zeros(is_used.shape, bool)
        closest = np.argsort(table, axis=1, kind="stable")[:, :_CANDIDATE_COUNT]
        np.put_along_axis(is_candidate, closest, True, axis=1)
        rows = np.flatnonzero(is_candidate[is_used] & (distances < MAX_DISTANCE))
        rows = rows[verified[slots[rows]] != slots[nearest[rows]]]
        rows = rows[np.lexsort((distances[rows], owners[nearest[rows]], owners[rows]))]
        pairs = np.column_stack([slots[rows], slots[nearest[rows]]])
        verified[pairs[:, 0]] = pairs[:, 1]
        batches = [pairs[part] for part in make_batch_slices(len(pairs), 4 * _BATCH_SIZE)]
        scores = np.concatenate([[], *parallel_map(score_pairs, batches, thread_count)])
        new_matches = Matches(pairs[scores > 0] // slot_count, scores[scores > 0])
        matches = _concatenate_matches([matches, new_matches])
        is_new = np.not_equal(*components[matches.pairs.T])
        if not is_new.any():
            break
        while matches.scores[is_new].max() <= merge_levels[-1]:
            merge_levels.pop()
        components = merge_components(components, matches.pairs[matches.scores > merge_levels[-1]])
    return matches


def _match_keypoints(batch: _Batch, thread_count: int) -> Matches:
    """Find the images that correlate in their overlap after a rotation, reflection and shift."""
    responses = np.empty(len(batch.levels), np.int8)
    frames = np.zeros((len(batch.labels), KEYPOINT_COUNT, 4), np.float32)
    signatures = np.empty((len(batch.labels), KEYPOINT_COUNT, SIGNATURE_BITS // 8), np.uint8)

    @cache
    def get_periodicity(index: int) -> float:
        return _measure_periodicity(get_plane(responses, batch.layout, index))

    def describe_batch(rows: slice) -> None:
        bits = np.zeros((rows.stop - rows.start, KEYPOINT_COUNT, SIGNATURE_BITS), bool)
        describe_keypoints(batch.levels, batch.layout[rows], responses, frames[rows], bits)
        signatures[rows] = np.packbits(bits, axis=2)

    def score_pairs(pairs: Array) -> Array:
        correlation, overlap, sample_size = align_pairs(responses, batch.layout, frames, pairs).T
        significance = np.arctanh(correlation.clip(0, 0.999)) * np.sqrt(sample_size)
        is_match = (correlation > _MIN_ALIGNED_CORRELATION) & (overlap > _MIN_OVERLAP)
        is_match &= significance > _MIN_SIGNIFICANCE
        is_match &= (correlation > _MAX_EDGE_CORRELATION) | (significance > _MAX_EDGE_SIGNIFICANCE)
        # A periodic image must match the other image better than it matches itself after a shift.
        for row in np.flatnonzero(is_match & (correlation < _MAX_REPEAT_CORRELATION)):
            index = int(pairs[row, 0]) // KEYPOINT_COUNT
            is_match[row] = 1 - correlation[row] < _REPEAT_MARGIN * (1 - get_periodicity(index))
        return is_match * np.minimum(correlation, np.where(overlap > 0.85, 1, _MAX_PARTIAL_SCORE))

    parallel_map(describe_batch, make_batch_slices(len(batch.labels), _BATCH_SIZE), thread_count)
    is_used = frames[..., 3] != 0
    return _search_signatures(batch, signatures, is_used, 16, score_pairs, thread_count)


def _measure_periodicity(response: Array) -> float:
    """Return the highest autocorrelation at a shift between 4 pixels and half the size."""
    values = np.where(response == INVALID, np.float32(0), response)
    weights = _get_shift_weights(*values.shape)
    power = np.abs(fft.rfft2(values, weights.shape)) ** 2
    autocorrelation = fft.irfft2(power, weights.shape)
    return float((autocorrelation * weights).max() / autocorrelation[0, 0])


@lru_cache(64)
def _get_shift_weights(height: int, width: int) -> Array:
    """Return the reciprocal overlap of each shift of a padded FFT, and 0 for excluded shifts."""
    lengths = [fft.next_fast_len(3 * size // 2, real=True) for size in (height, width)]
    dy, dx = np.ix_(*(np.minimum(np.arange(n), n - np.arange(n)) for n in lengths))
    overlap = (1 - dy / height).clip(0) * (1 - dx / width).clip(0)
    is_included = (np.hypot(dy, dx) >= 4) & (overlap >= 0.5)
    return (is_included / overlap.clip(0.5)).astype(np.float32)


def _match_frames(batch: _Batch, thread_count: int) -> Matches:
    """Find the images that correlate as a whole, as they are or in a canonical orientation.

    This tolerates the changes of lighting and aspect ratio between two photographs of an object.
    """
    fine, coarse = _build_gaussian_matrix(0.7), _build_gaussian_matrix(2)
    # Integer weights make the projections exact, and so independent of the order of summation.
    random_bits = np.random.RandomState(0).randint(2, size=(_FRAME_SIZE**2, SIGNATURE_BITS))
    projection = (2 * random_bits - 1).astype(np.float32)
    vectors = np.empty((len(batch.labels), 2, _FRAME_SIZE**2), np.int8)
    signatures = np.empty((len(batch.labels), 2, SIGNATURE_BITS // 8), np.uint8)

    def describe_batch(rows: slice) -> None:
        planes = np.empty((rows.stop - rows.start, _FRAME_SIZE, _FRAME_SIZE), np.float32)
        resize_planes(batch.levels, batch.layout[rows], planes)
        planes = fine @ planes @ fine.T.copy() - coarse @ planes @ coarse.T.copy()
        amplitudes = np.abs(planes).max((1, 2), keepdims=True)
        planes = np.rint(planes * (127 / np.where(amplitudes > 0.5, amplitudes, np.inf)))
        both = np.stack([planes, _orient_canonically(planes)], 1).reshape(-1, _FRAME_SIZE**2)
        vectors[rows] = both.reshape(len(planes), 2, -1)
        signatures[rows] = np.packbits(both @ projection > 0, axis=1).reshape(len(planes), 2, -1)

    def score_pairs(pairs: Array) -> Array:
        first, second = vectors.reshape(-1, _FRAME_SIZE**2)[pairs.T].astype(np.float32)
        norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        correlations = np.vecdot(first, second) / norms
        return correlations * (correlations > _MIN_FRAME_CORRELATION)

    parallel_map(describe_batch, make_batch_slices(len(batch.labels), _BATCH_SIZE), thread_count)
    is_used = vectors.any(2)
    is_used[:, 1] &= (vectors[:, 0] != vectors[:, 1]).any(1)
    return _search_signatures(batch, signatures, is_used, 256, score_pairs, thread_count)


def _build_gaussian_matrix(sigma: float) -> Array:
    """Build the matrix that applies a Gaussian filter to each column and subtracts its mean."""
    matrix = ndimage.gaussian_filter1d(np.eye(_FRAME_SIZE), sigma, axis=0)
    return (matrix - matrix.mean(0)).astype(np.float32)


def _orient_canonically(planes: Array) -> Array:
    """Flip and transpose each square plane so that all its eight orientations give one result."""
    basis = np.cos(np.outer([5, 4], np.arange(_FRAME_SIZE) + 0.5) * np.pi / _FRAME_SIZE)
    odd, even = np.rint(10 * basis).astype(np.float32)
    vertical, horizontal = planes @ even @ odd, planes @ odd @ even
    planes = planes.copy()
    planes[vertical < 0] = planes[vertical < 0, ::-1]
    planes[horizontal < 0] = planes[horizontal < 0, :, ::-1]
    is_transposed = np.abs(vertical) < np.abs(horizontal)
    planes[is_transposed] = planes[is_transposed].mT
    return planes
