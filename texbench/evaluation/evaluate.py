"""`evaluate`, the entry point of every benchmark run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench._utils.validation import check_choice, check_integer
from texbench.datasets.dataset import Dataset
from texbench.datasets.degraded import degrade_test_images
from texbench.datasets.protocol import Protocol, ProtocolLike
from texbench.datasets.summary import describe_dataset
from texbench.evaluation.cross_validation import SplitPredictions, can_share_features
from texbench.evaluation.gallery import add_gallery
from texbench.evaluation.measures import MEASURES, measure_descriptors
from texbench.evaluation.mixed_color import predict_problems
from texbench.evaluation.results import Results
from texbench.evaluation.scores import Case, DatasetInfo, Score, Setup
from texbench.pipeline.memory import check_memory
from texbench.pipeline.method import Method, MethodLike
from texbench.pipeline.preparation import prepare_samples
from texbench.pipeline.workspace import Workspace
from texbench.storage import provenance
from texbench.storage.estimator_specs import serialize_estimator

type OneOrMore[T] = T | Sequence[T] | Mapping[str, T]


def evaluate(
    methods: OneOrMore[MethodLike],
    protocols: OneOrMore[ProtocolLike],
    seed: int = 0,
    *,
    measure: str | None = None,
    workspace: Workspace | None = None,
) -> Results:
    """Evaluate every method under every protocol.

    Parameters
    ----------
    methods : method, list of methods or dict of methods by label
        Each method is a descriptor, a descriptor's name, a scikit-learn pipeline that ends in a
        classifier, or a `Method`.
    protocols : protocol, list of protocols or dict of protocols by title
        Each protocol is a name such as "outex_tc10", the path of a directory or CSV file, a tuple
        ``(images, labels)`` or ``(images, labels, groups)``, a `Dataset` or a `Protocol`.
    seed : int, default=0
        Random seed for the splits, the degradation and each `random_state` that is None.
    measure : {"time_per_image", "transitions"} or None, default=None
        An additional measurement for the summary: each descriptor's extraction time, or the
        distribution of bit transitions after the Gaussian filter of `SCLBP`.
    workspace : Workspace or None, default=None
        The data directory, feature cache and thread count. None uses ``Workspace()``.

    Returns
    -------
    Results
        The classification rates, the prediction for each test image, and their provenance.

    Raises
    ------
    InputError
        If an argument is invalid, or the evaluation would exceed the physical memory.

    Examples
    --------
    >>> from texbench import LBP
    >>> evaluate({"plain": LBP()}, "demo").rates.problem.tolist()
    ['turned', 'dim', 'bright']
    """
    check_integer("seed", seed, 0)
    if measure is not None:
        check_choice("measure", measure, MEASURES)
    workspace, seed = workspace or Workspace(), int(seed)
    with workspace.enter_call_scope():
        return _evaluate_combinations(methods, protocols, seed, measure, workspace)


def check_evaluation_memory(method: Method, data: Dataset) -> None:
    """Raise `InputError` if evaluating `method` on `data` would exceed the physical memory."""
    method = method.for_bands(data.get_band_count())
    train_count = max(len(split.train) for problem in data.problems for split in problem.splits)
    vector_count = len(data.images) if can_share_features(method.extractor, data) else train_count
    is_predefined = data.problems[0].kind == "given"
    advice = "fewer images" if is_predefined else "a smaller protocol.train_per_class"
    check_memory(method, vector_count, train_count, advice)


def _evaluate_combinations(
    methods: OneOrMore[MethodLike],
    protocols: OneOrMore[ProtocolLike],
    seed: int,
    measure: str | None,
    workspace: Workspace,
) -> Results:
    labeled_methods = _list_named_items("methods", methods)
    methods = [Method.of(method, label).with_seed(seed) for label, method in labeled_methods]
    for method in methods:
        method.extractor.depends_on()  # reports missing weights before any data is loaded
    protocols = [
        _resolve_protocol(protocol, title, workspace)
        for title, protocol in _list_named_items("protocols", protocols)
    ]
    # Validate every combination before any feature extraction.
    datasets = [workspace.load_splits(protocol, seed) for protocol in protocols]
    for method, data in product(methods, datasets):
        check_evaluation_memory(method, data)
        method.make_classifier(data.classes)

    protocol_scores = [
        _evaluate_protocol(methods, protocol, data, seed, measure, workspace)
        for protocol, data in zip(protocols, datasets, strict=True)
    ]
    method_scores = zip(*protocol_scores, strict=True)
    return Results(score for score_lists in method_scores for score in chain(*score_lists))


def _resolve_protocol(value: ProtocolLike, title: str, workspace: Workspace) -> Protocol:
    """Convert `value` to a protocol, with the code digest of a user-defined degradation."""
    protocol = Protocol.of(value)
    degradation = protocol.degradation
    if degradation and callable(degradation.kind):
        degradation = replace(degradation, code_digest=workspace.get_cache_key(degradation.kind))
    return replace(protocol, title=title or protocol.title, degradation=degradation)


def _list_named_items(parameter: str, value: object) -> list[tuple[str, Any]]:
    """Return the (name, item) pairs of `value`: a mapping, a sequence or a single item.

    Only a mapping's items have non-empty names. `parameter` is the name for error messages.
    """
    if isinstance(value, Mapping):
        items = [(str(name), item) for name, item in value.items()]
    elif isinstance(value, list) or (isinstance(value, tuple) and not _is_single_item(value)):
        items = [("", item) for item in value]
    else:
        items = [("", value)]
    if not items:
        raise InputError(f"{parameter} must contain at least one item, got {value}")
    return items


def _is_single_item(items: tuple[object, ...]) -> bool:
    """Return whether `items` is (images, labels) or (descriptor, classifier)."""
    if len(items) < 2 or isinstance(
        items[0], str | os.PathLike | Protocol | Dataset | Method | tuple
    ):
        return False
    return not hasattr(items[1], "transform") and not hasattr(items[1], "steps")


def _evaluate_protocol(
    methods: Sequence[Method],
    protocol: Protocol,
    data: Dataset,
    seed: int,
    measure: str | None,
    workspace: Workspace,
) -> list[list[Score]]:
    """Return the scores of each of `methods` on `data`, the split data set of `protocol`.

    `seed`, `measure` and `workspace` are as for `evaluate`.
    """
    setups = [_make_setup(method, protocol, seed, workspace) for method in methods]
    band_count = data.get_band_count()
    methods = [method.for_bands(band_count) for method in methods]
    extractors = [method.extractor for method in methods]
    data = prepare_samples(data, extractors, workspace)
    degraded = degrade_test_images(data, protocol.degradation, seed)
    cases = _make_cases(protocol, data, degraded, workspace.load_dataset(protocol).digest)
    predictions = predict_problems(
        methods, degraded, workspace, lambda: workspace.get_upcoming_methods(protocol, seed)
    )

    scores = [
        [_make_score(setup, *pair) for pair in zip(cases, method_predictions, strict=True)]
        for setup, method_predictions in zip(setups, predictions, strict=True)
    ]
    if measure:
        measurements = measure_descriptors(measure, extractors, degraded, workspace)
        for method_scores, values in zip(scores, measurements, strict=True):
            for score in method_scores:
                score.measures = values
    best = max(range(len(methods)), key=lambda i: sum(score.rate for score in scores[i]))
    add_gallery(scores[best], predictions[best], methods[best], degraded, workspace)
    return scores


def _make_score(setup: Setup, case: Case, predictions: SplitPredictions) -> Score:
    is_correct = predictions.labels == case.true_labels
    rates, balanced_rates = case.compute_rates(is_correct), case.compute_balanced_rates(is_correct)
    feature_count = int(predictions.feature_count)
    return Score(setup, case, feature_count, rates, balanced_rates, predictions.labels)


def _make_cases(protocol: Protocol, data: Dataset, degraded: Dataset, digest: str) -> list[Case]:
    """Return one `Case` for each problem of `data` under `protocol`.

    `degraded` is `data` with degraded test images, and `digest` identifies the unsplit data set.
    """
    files, description = [image_ref.name for image_ref in data.images], describe_dataset(data)
    info = DatasetInfo(
        data.title, digest, files, data.classes, data.labels, data.groups, description
    )
    is_degraded = protocol.degradation is not None and not protocol.degradation.is_identity
    content_digest = compute_digest((degraded if is_degraded else data).digest, data.groups)
    cases = []
    for problem in data.problems:
        repeats = getattr(protocol.splitter, "repeats", len(problem.splits))
        key = compute_digest(content_digest, problem.digest)
        cases.append(Case(info, problem, key, None if problem.kind == "given" else int(repeats)))
    return cases


def _make_setup(method: Method, protocol: Protocol, seed: int, workspace: Workspace) -> Setup:
    referenced_code: list[provenance.Code] = []
    specs = {
        component: serialize_estimator(getattr(method, component), referenced_code)
        for component in ("descriptor", "classifier")
    }
    if protocol.degradation and callable(protocol.degradation.kind):
        specs["degradation"] = serialize_estimator(protocol.degradation.kind, referenced_code)
    return Setup(
        label=method.label,
        settings=method.settings | protocol.get_settings(seed),
        specs=specs,
        protocol=protocol.to_config(),
        plugins=workspace.inspect_plugins(referenced_code),
        provenance={
            "versions": provenance.get_versions(),
            "source": provenance.compute_source_digest(),
        }
        | provenance.get_dependencies(method.extractor),
    )
