"""The evaluation protocol: a data source, a splitter and a degradation of the test images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from texbench._utils import catalog
from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list, round_float
from texbench._utils.validation import check_boolean, check_keys
from texbench.datasets.dataset import Dataset
from texbench.datasets.demo import DemoSource
from texbench.datasets.directory import DirectorySource
from texbench.datasets.duplicates import remove_duplicates
from texbench.datasets.name_groups import group_by_names
from texbench.datasets.published import PublishedSource
from texbench.datasets.read_options import READ_KEYS
from texbench.datasets.splitters import Folds, GivenSplits, GroupsOut, RandomSplits, Splitter
from texbench.io.arrays import ImageBatch
from texbench.io.image import IntensityRange
from texbench.io.intensity_range import SAMPLE_KINDS, parse_intensity_range
from texbench.transforms.bands import check_bands, parse_bands
from texbench.transforms.degradation import Degradation
lazy from texbench.datasets.leakage import (
    exclude_leaked_test_images,
    exclude_leaked_training_images,
)
lazy from texbench.datasets.near_duplicates import cluster_near_duplicates, group_near_duplicates

type Source = DemoSource | PublishedSource | DirectorySource | Dataset
type LabelledImages = tuple[ImageBatch, ArrayLike] | tuple[ImageBatch, ArrayLike, ArrayLike]
type ProtocolLike = Protocol | Dataset | str | os.PathLike[str] | LabelledImages

_SPLITTER_KEYS = "train_per_class", "repeats", "folds"
SPLIT_KEYS = *_SPLITTER_KEYS, "group_retakes"
IMAGE_KEYS = "bands", "intensity_range"


@dataclass
class Protocol:
    """A data source, its splitter and an optional degradation. Create one with `Protocol.of`.

    Parameters
    ----------
    name : str
        The protocol's config name, recorded in the `protocol` column of the results.
    title : str
        The name in tables and reports.
    source : Dataset, DirectorySource, PublishedSource or DemoSource
        The source of the images.
    splitter : GivenSplits, RandomSplits, Folds or GroupsOut, default=None
        None selects the data set's predefined splits if it has any, and else `RandomSplits()`.
    degradation : Degradation, default=None
        The transform of the test images.
    group_retakes : bool, default=True
        Whether to group near-duplicates in custom data.
    intensity_range : IntensityRange, default=None
        The intensity range of all images. None infers it from the images.
    bands : tuple of int, default=None
        The bands to use, numbered from 1. None selects all.
    """

    name: str
    title: str
    source: Source
    splitter: Splitter | None = None
    degradation: Degradation | None = None
    group_retakes: bool = True
    intensity_range: IntensityRange | None = None
    bands: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        check_boolean("protocol.group_retakes", self.group_retakes)
        if self.intensity_range is not None:
            self.intensity_range = parse_intensity_range(self.intensity_range)
        if self.bands is not None:
            self.bands = parse_bands(self.bands)
        if self.has_given_splits:
            self._reject_custom_splitter()

    @classmethod
    def of(
        cls,
        data: ProtocolLike,
        splitter: Splitter | None = None,
        degradation: Degradation | None = None,
        *,
        pattern: str | None = None,
        masks: bool | str = False,
        mask_label: int | None = None,
        columns: Mapping[str, str] | None = None,
        group_retakes: bool = True,
        bands: Sequence[int] | None = None,
        intensity_range: Sequence[float] | None = None,
    ) -> Protocol:
        """Create a protocol from a name, a path or images in memory.

        Parameters
        ----------
        data : str, path-like, Dataset, Protocol or tuple
            A bundled protocol's name, a directory, a CSV, zip, tar or .npz file, a `Dataset`, a
            `Protocol`, or a tuple `(images, labels)` or `(images, labels, groups)`.
        splitter : GivenSplits, RandomSplits, Folds or GroupsOut, default=None
            None selects the default splitter of `data`.
        degradation : Degradation, default=None
            The transform of the test images. None retains that of `data`, if it is a `Protocol`.
        pattern : str, default=None
            For a directory, the path pattern that defines classes, groups and splits, such as
            ``{class}/{group}/*``.
        masks : bool or "objects", default=False
            Whether to apply the images' mask files, or to make each labelled object a sample.
        mask_label : int, default=None
            The mask value to select.
        columns : dict of str to str, default=None
            For a CSV file, the column of each of file, label, group, split and mask.
        group_retakes : bool, default=True
            For custom data, whether to group near-duplicates so that no split
            divides them between the training and test sets.
        bands : sequence of int, default=None
            The bands to use, numbered from 1. None selects all.
        intensity_range : pair of float, default=None
            The values of black and white. None infers one range from the images.

        Returns
        -------
        Protocol
            A protocol for `evaluate` or `train`.

        Examples
        --------
        >>> Protocol.of("uiuc", Folds(3), Degradation("noise", 0.1)).splitter
        Folds(folds=3, repeats=1)
        """
        if isinstance(data, tuple) and len(data) in (2, 3):
            data = Dataset.from_arrays(*data)
        names = sorted(catalog.get_config_options("protocol").keys() - {"folder"})
        if isinstance(data, Protocol):
            base = data
        elif isinstance(data, Dataset):
            base = cls("arrays", data.title, data)
        elif isinstance(data, str) and data in names:
            base = cls.from_config(data, catalog.get_config_options("protocol")[data])
        elif isinstance(data, str | os.PathLike):
            if not Path(data).expanduser().exists():
                raise InputError(
                    f"protocol must be an existing path or one of {', '.join(names)}, got {data}"
                )
            base = cls.from_config("folder", {"images": os.fspath(data)})
        else:
            raise InputError(
                "protocol must be a name, a path, a Dataset or a tuple (images, labels), got"
                f" {type(data).__name__}"
            )
        options: dict[str, Any] = {"pattern": pattern, "masks": masks or None}
        options |= {"mask_label": mask_label, "columns": columns}
        if options := _drop_none_values(options):
            if not isinstance(base.source, DirectorySource):
                raise InputError(f"{min(options)} requires image files; mask arrays with np.ma")
            base = replace(base, source=replace(base.source, **options))
        splitter, degradation = splitter or base.splitter, degradation or base.degradation
        group_retakes = group_retakes and base.group_retakes
        options = _drop_none_values({"bands": bands, "intensity_range": intensity_range})
        return replace(
            base, splitter=splitter, degradation=degradation, group_retakes=group_retakes, **options
        )

    @classmethod
    def from_config(
        cls,
        name: str,
        node: Mapping[str, Any],
        directory: DirectorySource | None = None,
        base_directory: str | None = None,
    ) -> Protocol:
        """Create the protocol `name` from `node`, the content of a file in conf/protocol.

        `directory` is the source that the `images=` override selects. Relative paths in `node` are
        resolved against `base_directory`.
        """
        valid_keys = [*SPLIT_KEYS, *IMAGE_KEYS, *READ_KEYS, "title", "images", "dataset"]
        check_keys("protocol", node, valid_keys)
        node = _drop_none_values(node)
        if directory and (node.keys() & {"dataset", "images"} or name == "demo"):
            raise InputError(f"images= and protocol={name} are mutually exclusive data sources")
        if "images" in node:
            check_keys("a protocol with images", node, [key for key in node if key != "dataset"])
            directory = DirectorySource(os.path.expanduser(str(node["images"])), base_directory)
        if directory:
            options: dict[str, Any] = {key: node[key] for key in READ_KEYS if key in node}
            source: Source = replace(directory, **options)
        elif invalid_keys := node.keys() & {*READ_KEYS, "group_retakes"}:
            raise InputError(f"protocol.{min(invalid_keys)} requires images=DIRECTORY")
        elif "dataset" in node:
            dataset_keys = [field.name for field in fields(PublishedSource)]
            check_keys("protocol.dataset", node["dataset"], dataset_keys)
            source = PublishedSource(**node["dataset"])
        elif name == "demo":
            source = DemoSource()
        else:
            raise InputError(f"protocol={name} requires images=DIRECTORY")
        title = str(node.get("title") or (directory.title if directory else name))
        options = {key: node[key] for key in ("group_retakes", *IMAGE_KEYS) if key in node}
        return cls(name, title, source, _make_splitter(node), **options)

    def to_config(self) -> dict[str, object] | None:
        """Return the inputs of `from_config`, or None if the images or splits are in memory."""
        has_index_splits = isinstance(self.splitter, GivenSplits) and self.splitter.splits
        if isinstance(self.source, Dataset) or has_index_splits:
            return None
        node: dict[str, object] = {"title": self.title} | self._image_settings
        if not self.group_retakes:
            node["group_retakes"] = False
        if isinstance(self.source, PublishedSource):
            node["dataset"] = asdict(self.source)
        if isinstance(self.splitter, RandomSplits | Folds):
            node |= {key: np.array(value).tolist() for key, value in asdict(self.splitter).items()}
        if isinstance(self.splitter, GroupsOut):
            node["folds"] = "groups"
        directory = self.source.to_config() if isinstance(self.source, DirectorySource) else None
        return {"node": node, "folder": directory}

    def get_settings(self, seed: int) -> dict[str, object]:
        """Return the protocol's columns of rates.csv for `seed`, by column name."""
        columns: dict[str, object] = {}
        if self.degradation:
            columns["degradation"] = self.degradation.label
            columns["degradation.strength"] = round_float(self.degradation.strength)
        columns |= {"protocol": self.name, "seed": seed} | self._image_settings
        if not self.group_retakes:
            columns["protocol.group_retakes"] = False
        return columns | (self.source.settings if isinstance(self.source, DirectorySource) else {})

    @property
    def has_given_splits(self) -> bool:
        """Whether the config alone shows that the source has predefined splits."""
        is_predefined = isinstance(self.source, PublishedSource) and self.source.has_given_splits
        return is_predefined or isinstance(self.source, DemoSource)

    @property
    def _has_custom_source(self) -> bool:
        return isinstance(self.source, DirectorySource | Dataset)

    @property
    def _image_settings(self) -> dict[str, object]:
        return {key: list(value) for key in IMAGE_KEYS if (value := getattr(self, key))}

    def apply_image_settings(self, data: Dataset) -> Dataset:
        """Return the source's `data` under `title`, with any `bands` and `intensity_range`."""
        data = replace(data, title=self.title)
        if self.intensity_range:
            data.intensity_ranges = dict.fromkeys(SAMPLE_KINDS, self.intensity_range)
        if self.bands:
            for image in data.images:
                check_bands(self.bands, image.band_count, image.name)
            data.images = [image.with_bands(self.bands) for image in data.images]
        return data

    def select_training_set(self, data: Dataset, seed: int, thread_count: int = 1) -> Dataset:
        """Return the first predefined training set of `data`, or else all distinct images.

        `seed` and `thread_count` are as for `split_dataset`.
        """
        data = self._apply_given_splits(data, seed)
        data = data.take(data.training_indices).drop_empty_classes()
        if self._should_group_near_duplicates:
            data.near_duplicate_groups = cluster_near_duplicates(data, thread_count).cluster_ids
        return data

    def split_dataset(self, data: Dataset, seed: int, thread_count: int = 1) -> Dataset:
        """Return `data`, the source's images, with the splits in its `problems`.

        `seed` determines random splits. The search for near-duplicates uses `thread_count` threads.
        """
        if len(data.classes) < 2:
            raise InputError(f"{data.title} has one class, {data.classes[0]}; expected at least 2")
        if data.problems:
            self._reject_custom_splitter()
        data = self._apply_given_splits(data, seed)
        should_group = self._should_group_near_duplicates
        if data.problems:
            _check_class_coverage(data)
            if not self._has_custom_source:
                return data
            clustering = cluster_near_duplicates(data, thread_count) if should_group else None
            return exclude_leaked_test_images(data, clustering)
        splitter = self.splitter or RandomSplits()
        if not should_group:
            return _apply_splitter(data, splitter, seed)
        if isinstance(splitter, GroupsOut):
            data = _apply_splitter(data, splitter, seed)
            return exclude_leaked_training_images(data, thread_count)
        sizes = splitter.train_sizes if isinstance(splitter, RandomSplits) else [1]
        grouped = group_near_duplicates(data, thread_count, max(size or 1 for size in sizes))
        try:
            return _apply_splitter(grouped, splitter, seed)
        except InputError:
            if data.groups is None:
                raise
        # The merged groups are too few to split, but the original groups may suffice.
        return exclude_leaked_training_images(_apply_splitter(data, splitter, seed), thread_count)

    @property
    def _should_group_near_duplicates(self) -> bool:
        return self.group_retakes and self._has_custom_source

    def _apply_given_splits(self, data: Dataset, seed: int) -> Dataset:
        """Attach any `GivenSplits`. In custom data, remove duplicates and group by name."""
        if isinstance(self.splitter, GivenSplits):
            data = replace(data, problems=self.splitter.make_problems(data, seed))
        data = remove_duplicates(data) if self._has_custom_source else data
        return group_by_names(data) if self._should_group_near_duplicates else data

    def _reject_custom_splitter(self) -> None:
        if isinstance(self.splitter, RandomSplits | Folds | GroupsOut):
            raise InputError(
                f"{self.title} has a predefined split, so protocol.train_per_class,"
                " protocol.repeats and protocol.folds must not be set"
            )


def _drop_none_values(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _make_splitter(node: Mapping[str, Any]) -> Splitter | None:
    """Return the splitter that a protocol's config selects, or None for the default."""
    options = {key: node[key] for key in _SPLITTER_KEYS if key in node}
    if "folds" not in options:
        return RandomSplits(**options) if options else None
    if options["folds"] == "groups":
        check_keys("protocol.folds=groups", options, ["folds"])
        return GroupsOut()
    if isinstance(options["folds"], str):
        raise InputError(f"protocol.folds must be an integer or groups, got {options['folds']}")
    check_keys("protocol.folds", options, ["folds", "repeats"])
    return Folds(**options)


def _apply_splitter(data: Dataset, splitter: Splitter, seed: int) -> Dataset:
    data = replace(data, problems=splitter.make_problems(data, seed))
    _check_class_coverage(data)
    return data


def _check_class_coverage(data: Dataset) -> None:
    """Require every class in a split's test set to occur in its training set."""
    problems = [problem for problem in data.problems if problem.kind != "random"]
    for train, test in (split for problem in problems for split in problem.splits):
        if len(missing_labels := np.setdiff1d(data.labels[test], data.labels[train])):
            names = format_truncated_list([data.classes[label] for label in missing_labels])
            hint = "" if data.groups is None else "; each class requires more groups"
            raise InputError(f"classes with test images but no training images: {names}{hint}")
