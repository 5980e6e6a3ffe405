"""Evaluation of colour methods under the routing of `pipeline.color_routing`."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from numpy import ndarray as Array

from texbench.datasets.dataset import Dataset
from texbench.evaluation.cross_validation import SplitPredictions
from texbench.evaluation.scheduler import Scheduler
from texbench.pipeline.color_routing import ColorRouting, find_grey_classes, get_color_flags
from texbench.pipeline.features import create_feature_reader
from texbench.pipeline.fitting import fit_descriptor
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace


def predict_problems(
    methods: Sequence[Method],
    data: Dataset,
    workspace: Workspace,
    get_upcoming_methods: Callable[[], list[Method]],
) -> list[list[SplitPredictions]]:
    """Return each method's predictions for each problem, running luma methods only if required."""

    def run_methods(selected: Sequence[Method]) -> list[list[SplitPredictions]]:
        return Scheduler(data, workspace, selected).compute_predictions(get_upcoming_methods)

    has_color, train = get_color_flags(data), data.training_indices
    has_grey_class = bool(find_grey_classes(has_color[train], data.labels[train]))
    luma_methods = {
        i: luma_method
        for i, method in enumerate(methods)
        if (luma_method := method.get_luma_method(has_grey_class))
    }
    if not luma_methods or has_color.all():
        return run_methods(methods)
    if not has_color.any():
        return run_methods([luma_methods.get(i, method) for i, method in enumerate(methods)])
    predictions = run_methods([*methods, *luma_methods.values()])
    for i, luma_predictions in zip(luma_methods, predictions[len(methods) :], strict=True):
        predictions[i] = _route_predictions(
            luma_methods[i], luma_predictions, predictions[i], data, workspace
        )
    return predictions[: len(methods)]


def _route_predictions(
    luma_method: Method,
    luma_predictions: list[SplitPredictions],
    color_predictions: list[SplitPredictions],
    data: Dataset,
    workspace: Workspace,
) -> list[SplitPredictions]:
    descriptor, has_color = luma_method.extractor, get_color_flags(data)
    get_reader = cache(partial(create_feature_reader, descriptor, data.images, workspace))

    def get_luma_features(train: Array) -> Array:
        return fit_descriptor(descriptor, get_reader(), data, train)[1]

    routed = []
    for problem, luma, color in zip(
        data.problems, luma_predictions, color_predictions, strict=True
    ):
        masks = []
        for (train, test), luma_labels in zip(
            problem.splits, np.split(luma.labels, problem.test_offsets[1:]), strict=True
        ):
            routing = ColorRouting.fit(
                has_color[train], data.labels[train], partial(get_luma_features, train)
            )
            masks.append(routing.requires_color(has_color[test], luma_labels))
        use_color = np.concatenate(masks)
        labels = np.where(use_color, color.labels, luma.labels)
        margins = np.where(use_color, color.margins, luma.margins)
        routed.append(SplitPredictions(labels, margins, color.feature_count))
    return routed
