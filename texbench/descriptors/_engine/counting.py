"""Histogram counting for several layouts, with one pass for each sampling site."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy import ndarray as Array

from texbench._utils.parallel import synchronize_calls
from texbench.descriptors._engine.layout import Layout
from texbench.descriptors._engine.passes import Pass, plan_passes
from texbench.descriptors._engine.stack import ImageStack


class HistogramCounter:
    """The passes that compute the histograms of several layouts."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.layouts = layouts
        self.passes: list[tuple[Pass, tuple[int, int]]] = []
        for grid in dict.fromkeys(layout.grid for layout in layouts):
            declared = [h for layout in layouts if layout.grid == grid for h in layout.histograms]
            passes = plan_passes([(h.site, h.joint) for h in declared])
            self.passes += [(image_pass, grid) for image_pass in passes]
        self.border = max(image_pass.site.border for image_pass, _ in self.passes)
        keys = [(p.site, joint, grid) for p, grid in self.passes for joint in p.joints]
        index_by_key = {key: index for index, key in enumerate(keys)}
        self.histogram_indices = []
        for layout in layouts:
            layout.check_size()
            indices = [index_by_key[h.site, h.joint, layout.grid] for h in layout.histograms]
            self.histogram_indices.append(indices)

    def count(self, stack: ImageStack) -> list[Array]:
        """Return the counts of each layout, with shape (image, bin)."""
        stack.require_border(self.border)  # fail before any filter runs
        counts = list(chain.from_iterable(p.count(stack, grid) for p, grid in self.passes))
        return [
            layout.assemble_counts([counts[index] for index in indices])
            for layout, indices in zip(self.layouts, self.histogram_indices, strict=True)
        ]


@synchronize_calls
@lru_cache(256)
def get_counter(layouts: tuple[Layout, ...]) -> HistogramCounter:
    """Return the cached counter for `layouts`."""
    return HistogramCounter(layouts)


def concatenate_batches(batches: list[list[Array]]) -> list[Array]:
    """Concatenate each layout's counts over the batches."""
    if len(batches) == 1:
        return batches[0]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
