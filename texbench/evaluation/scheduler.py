"""Run many methods on one data set, sharing their common work and reusing cached predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from texbench._utils.estimators import clone_with_threads
from texbench._utils.hashing import compute_digest
from texbench._utils.logging import create_progress_bar
from texbench._utils.parallel import parallel_map, split_thread_budget
from texbench.datasets.dataset import Dataset, Split, compute_splits_digest
from texbench.descriptors.base import Descriptor
from texbench.descriptors.ring_descriptor import can_share_pass
from texbench.evaluation.cross_validation import (
    MAX_MATRIX_IMAGES,
    SplitPredictions,
    can_share_features,
    group_splits,
    predict_splits,
)
from texbench.pipeline.features import FeatureStore
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace

# Concurrent descriptors multiply the memory, so they run one at a time beyond these limits.
_MAX_CONCURRENT_IMAGES, _MAX_CONCURRENT_VALUES = 20_000, 2**26

type _SplitBatches = list[tuple[str, list[Split]]]  # each batch with its cache key


@dataclass
class _ClassifierTask:
    """A classifier and its completed predictions, indexed by the cache key of a split batch."""

    cache_key: str
    classifier: BaseEstimator
    predictions: dict[str, SplitPredictions] = field(default_factory=dict)


@dataclass
class _DescriptorTask:
    """A descriptor, its batches of splits, and the classifiers that share its features."""

    descriptor: Descriptor
    batches: _SplitBatches
    classifier_tasks: dict[str, _ClassifierTask] = field(default_factory=dict)

    def find_pending_classifier_tasks(self, batch_key: str) -> list[_ClassifierTask]:
        """Return the classifier tasks that have no predictions for the batch `batch_key`."""
        return [
            task for task in self.classifier_tasks.values() if batch_key not in task.predictions
        ]


class Scheduler:
    """A runner that computes the predictions of `methods` on every split of `data`.

    It uses the cache and the thread count of `workspace`.
    """

    def __init__(self, data: Dataset, workspace: Workspace, methods: Sequence[Method]) -> None:
        self._data, self._workspace, self._methods = data, workspace, methods
        self._store = FeatureStore(data.images, workspace, [method.extractor for method in methods])
        bands = [(image_ref.color_digest, image_ref.intensity_range) for image_ref in data.images]
        self._data_key = compute_digest(data.digest, bands, data.get_fit_groups(slice(None)))
        self._tasks: dict[str, _DescriptorTask] = {}
        self._batches: dict[bool, _SplitBatches] = {}

    def compute_predictions(
        self, get_upcoming_methods: Callable[[], list[Method]]
    ) -> list[list[SplitPredictions]]:
        """Return each method's predictions for each problem.

        `get_upcoming_methods` returns the methods of a sweep's other jobs. Features and predictions
        that can be computed in the same pass are cached for them.
        """
        method_tasks = [self._add_method(method) for method in self._methods]
        pending = [
            task
            for task in self._tasks.values()
            if any(task.find_pending_classifier_tasks(key) for key, _ in task.batches)
        ]
        if pending:
            descriptors = [task.descriptor for task in pending]
            for method in get_upcoming_methods():
                descriptor = method.extractor
                if can_share_pass(descriptor, descriptors[0]):
                    descriptors.append(descriptor)
                elif (
                    descriptor.get_tags().requires_fit
                    and self._workspace.get_cache_key(descriptor) in self._tasks
                ):
                    self._add_method(method)
            self._store.precompute_features(descriptors)
            self._run_tasks(pending)
        return [self._split_by_problem(*tasks) for tasks in method_tasks]

    def _add_method(self, method: Method) -> tuple[_DescriptorTask, _ClassifierTask]:
        descriptor = method.extractor
        if (is_shared := can_share_features(descriptor, self._data)) not in self._batches:
            self._batches[is_shared] = [
                (compute_digest(self._data_key, compute_splits_digest(splits)), splits)
                for splits in group_splits(descriptor, self._data)
            ]
        descriptor_key = self._workspace.get_cache_key(descriptor)
        task = self._tasks.setdefault(
            descriptor_key, _DescriptorTask(descriptor, self._batches[is_shared])
        )
        key = compute_digest(descriptor_key, self._workspace.get_cache_key(method.classifier))
        if key not in task.classifier_tasks:
            task.classifier_tasks[key] = _ClassifierTask(
                key, method.make_classifier(self._data.classes)
            )
            for batch_key, _ in task.batches:
                if entry := self._workspace.cache.get(compute_digest(key, batch_key)):
                    task.classifier_tasks[key].predictions[batch_key] = SplitPredictions(*entry)
        return task, task.classifier_tasks[key]

    def _run_tasks(self, tasks: list[_DescriptorTask]) -> None:
        image_count, thread_count = len(self._data.images), self._workspace.thread_count
        value_count = image_count * max(task.descriptor.feature_count or 1 for task in tasks)
        is_small = image_count < _MAX_CONCURRENT_IMAGES and value_count < _MAX_CONCURRENT_VALUES
        concurrent, sequential = list[_DescriptorTask](), list[list[_DescriptorTask]]()
        for task in tasks:
            if is_small and not task.descriptor.get_tags().requires_fit:
                concurrent.append(task)
            else:
                sequential.append([task])
        with create_progress_bar("Classifying", sum(len(task.batches) for task in tasks)) as bar:
            for group in filter(None, [concurrent, *sequential]):
                worker_count, threads_per_worker = split_thread_budget(thread_count, len(group))
                # With shared features the splits run in parallel, so BLAS gets one thread.
                is_shared = can_share_features(group[0].descriptor, self._data)
                with threadpool_limits(1 if is_shared else threads_per_worker, "blas"):
                    run_task = partial(self._run_task, thread_count=threads_per_worker, bar=bar)
                    parallel_map(run_task, group, worker_count)

    def _run_task(self, task: _DescriptorTask, thread_count: int, bar: tqdm) -> None:
        descriptor = clone_with_threads(task.descriptor, thread_count)
        # On a large set, rereading the raw features is fast compared with each fit.
        keep_in_memory = (
            descriptor.get_tags().requires_fit
            and len(task.batches) > 1
            and len(self._data.images) <= MAX_MATRIX_IMAGES
        )
        read_features = self._store.get_reader(descriptor, thread_count, keep_in_memory)
        for batch_key, splits in task.batches:
            if pending := task.find_pending_classifier_tasks(batch_key):
                classifiers = [
                    clone_with_threads(item.classifier, thread_count) for item in pending
                ]
                results = predict_splits(
                    descriptor, classifiers, self._data, splits, read_features, thread_count
                )
                for item, predictions in zip(pending, results, strict=True):
                    self._workspace.cache.put(
                        compute_digest(item.cache_key, batch_key), predictions
                    )
                    item.predictions[batch_key] = predictions
            bar.update()

    def _split_by_problem(
        self, task: _DescriptorTask, classifier_task: _ClassifierTask
    ) -> list[SplitPredictions]:
        batches = [classifier_task.predictions[key] for key, _ in task.batches]
        labels = np.concatenate([batch.labels for batch in batches])
        margins = np.concatenate([batch.margins for batch in batches])
        batch_ends = np.cumsum([len(batch.labels) for batch in batches])
        predictions, start = [], 0
        for problem in self._data.problems:
            rows = slice(start, start + len(problem.test_indices))
            feature_count = batches[np.searchsorted(batch_ends, start, "right")].feature_count
            predictions.append(SplitPredictions(labels[rows], margins[rows], feature_count))
            start = rows.stop
        return predictions
