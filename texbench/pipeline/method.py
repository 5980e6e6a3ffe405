"""A method: a descriptor and a classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags
lazy from sklearn.pipeline import Pipeline

from texbench._utils.catalog import get_config_options
from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench._utils.validation import check_choice
from texbench.classifiers.base import DistanceClassifier
from texbench.descriptors.adapter import convert_to_descriptor
from texbench.descriptors.base import Descriptor
from texbench.descriptors.channels import PerChannel
from texbench.descriptors.grey_input import convert_to_grey_input
from texbench.descriptors.per_band import expand_bands
from texbench.storage.estimator_specs import (
    deserialize_estimator,
    serialize_estimator,
    summarize_spec,
)

type MethodLike = Method | BaseEstimator | type | str | tuple[BaseEstimator, BaseEstimator]

# The columns of rates.csv that are not descriptor parameters.
_RESERVED_COLUMNS = {"method", "descriptor", "classifier", "degradation", "protocol", "seed"}
_RESERVED_COLUMNS |= {"images", "problem", "train_per_class", "bins", "split", "rate", "data"}
_RESERVED_COLUMNS |= {"balanced_rate", "splits", "code", "run", "tested", "low", "high"}
_RESERVED_COLUMNS |= {"bands", "intensity_range"}


@dataclass
class Method:
    """A descriptor and a classifier, for `evaluate` and `train`.

    Parameters
    ----------
    descriptor : estimator
        A `Descriptor`, or any scikit-learn transformer of a list of images.
    classifier : estimator, optional
        Any scikit-learn classifier; by default the one that the descriptor's tags name.
    label : str, optional
        The method's name in tables; by default `descriptor_name`.
    descriptor_name, classifier_name : str, optional
        By default the name of the estimator's config, or else of its class.

    Examples
    --------
    >>> from texbench import LBP, SVM
    >>> Method(LBP(), SVM()).classifier_name
    'svm'
    """

    descriptor: BaseEstimator
    classifier: BaseEstimator = None
    label: str = ""
    descriptor_name: str = ""
    classifier_name: str = ""

    def __post_init__(self) -> None:
        self.descriptor_name = self.descriptor_name or _find_name("descriptor", self.descriptor)
        if not hasattr(self.descriptor, "transform") or not hasattr(self.descriptor, "get_params"):
            raise InputError(
                "descriptor must be a texbench.Descriptor, a scikit-learn transformer of images, or"
                f" a pipeline that starts with one, got {self.descriptor_name}"
            )
        if isinstance(self.descriptor, Descriptor):
            self.descriptor.check_parameters()
        tags = (
            self.descriptor if isinstance(self.descriptor, Descriptor) else self.extractor
        ).get_tags()
        if self.classifier is None:
            config = get_config_options("classifier")[tags.default_classifier]
            self.classifier = deserialize_estimator(config)
        self.classifier_name = self.classifier_name or _find_name("classifier", self.classifier)
        self.label = self.label or self.descriptor_name
        if not hasattr(self.classifier, "get_params") or not is_classifier(self.classifier):
            raise InputError(
                f"classifier must be a scikit-learn classifier, got {self.classifier_name}"
            )
        if isinstance(self.classifier, DistanceClassifier):
            self.classifier.check_parameters()
        if tags.signed_features and get_tags(self.classifier).input_tags.positive_only:
            raise InputError(
                f"descriptor={self.descriptor_name} returns negative features, which classifier="
                f"{self.classifier_name} does not accept; use classifier=kernel_ridge or svm"
            )

    @classmethod
    def of(cls, method: MethodLike, label: str = "") -> Method:
        """Convert any form of method that `evaluate` accepts.

        Parameters
        ----------
        method : str, estimator, tuple or Method
            A descriptor or its name, a pipeline that ends in a classifier, or a pair of a
            descriptor and a classifier.
        label : str, optional
            The method's name in tables.

        Returns
        -------
        Method
        """
        if isinstance(method, Method):
            return replace(method, label=label or method.label)
        if isinstance(method, str):
            check_choice("descriptor", method, get_config_options("descriptor"))
            method = deserialize_estimator(get_config_options("descriptor")[method])
        if isinstance(method, type):
            method = method()
        if isinstance(method, tuple) and len(method) == 2:
            return cls(method[0], method[1], label)
        # The first test avoids importing sklearn.pipeline, which takes half a second.
        is_pipeline = hasattr(method, "steps") and isinstance(method, Pipeline)
        if is_pipeline and len(method) > 1 and is_classifier(method):
            # Steps after a Descriptor take vectors, so its features can be shared by all splits.
            boundary = 1 if isinstance(method[0], Descriptor) else len(method) - 1
            return cls(
                _unwrap_single_step(method[:boundary]),
                _unwrap_single_step(method[boundary:]),
                label,
            )
        return cls(method, label=label)

    @property
    def extractor(self) -> Descriptor:
        """The descriptor, wrapped if it is a plain scikit-learn transformer."""
        return convert_to_descriptor(self.descriptor)

    @property
    def settings(self) -> dict[str, object]:
        """The method's columns of rates.csv."""
        settings: dict[str, object] = {"descriptor": self.descriptor_name}
        for name, value in _summarize_parameters(self.descriptor).items():
            settings[f"descriptor.{name}" if name in _RESERVED_COLUMNS else name] = value
        settings["classifier"] = self.classifier_name
        for name, value in _summarize_parameters(self.classifier).items():
            settings[f"classifier.{name}"] = value
        return settings

    def with_seed(self, seed: int) -> Method:
        """Return a copy in which every `random_state` that is None equals `seed`."""
        descriptor, classifier = _set_seed(self.descriptor, seed), _set_seed(self.classifier, seed)
        return replace(self, descriptor=descriptor, classifier=classifier)

    def for_bands(self, band_count: int | None) -> Method:
        """Return the method for `band_count`, the result of `Dataset.get_band_count`."""
        if band_count is None:
            return self
        return replace(self, descriptor=expand_bands(self.extractor, band_count))

    def get_luma_method(self, convert_input: bool) -> Method | None:
        """Return the method without its colour-only parts, or None if that is no different.

        With `convert_input`, parts that still read RGB, such as a network, receive grey images.
        """
        descriptor = self.extractor
        luma_descriptor = descriptor.get_grey_equivalent()
        if luma_descriptor is not None and convert_input:
            luma_descriptor = convert_to_grey_input(luma_descriptor)
        if luma_descriptor is None or luma_descriptor is descriptor:
            return None
        return replace(self, descriptor=luma_descriptor)

    def make_classifier(self, classes: Sequence[str]) -> BaseEstimator:
        """Return the classifier, with each `class_weight` keyed by the index in `classes`."""
        classifier = self.classifier
        if not (
            isinstance(classifier, DistanceClassifier)
            and isinstance(classifier.class_weight, Mapping)
        ):
            return classifier
        weights = dict.fromkeys(range(len(classes)), 1.0)
        for label, weight in classifier.class_weight.items():
            if str(label) not in classes:
                raise InputError(
                    f"class_weight has the unknown label {label}; the classes are"
                    f" {format_truncated_list(classes, 12)}"
                )
            weights[classes.index(str(label))] = weight
        return clone(classifier).set_params(class_weight=weights)


def _find_name(group: str, estimator: object) -> str:
    """Return the option of a config group that describes `estimator`, or else its class name."""
    if isinstance(estimator, PerChannel):
        return _find_name(group, estimator.descriptor)
    cls = type(estimator)
    if cls.__module__.startswith("texbench."):
        parameters = vars(estimator) | {"_target_": f"texbench.{cls.__name__}"}
        for name, config in get_config_options(group).items():
            if all(parameters.get(key) == value for key, value in config.items()):
                return name
    return cls.__name__


def _unwrap_single_step(pipeline: Pipeline) -> BaseEstimator:
    return pipeline[0] if len(pipeline) == 1 else pipeline


def _set_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    seeds = {
        name: seed % 2**32
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return clone(estimator).set_params(**seeds) if seeds else estimator


def _summarize_parameters(estimator: BaseEstimator) -> dict[str, object]:
    if isinstance(estimator, PerChannel):
        return _summarize_parameters(estimator.descriptor) | {"channels": estimator.channels}
    parameters = estimator.get_params()
    if isinstance(estimator, DistanceClassifier) and estimator.class_weight is None:
        del parameters["class_weight"]  # it would be an empty column in most tables
    return {
        name: summarize_spec(serialize_estimator(value, []))
        for name, value in parameters.items()
        if not name.endswith("n_jobs")
    }
