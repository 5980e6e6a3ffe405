"""The schema of a stored run.

The field names here are the file format. A new field with a default value needs no new version,
because readers ignore unknown fields. Any other change increments `RUN_FORMAT` and adds a step to
`texbench.storage.migrations.runs`.

An `ndarray` field is a one-dimensional integer array. In JSON, it is the name of an archive member.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from numpy import ndarray

RUN_FORMAT = 3

MANIFEST_FILE = "run.yaml"
RATES_FILE = "rates.csv"
ARCHIVE_FILE = "results.npz"
THUMBNAILS_FILE = "thumbnails.json"

type NonNegativeInt = Annotated[int, Meta(ge=0, le=2**53)]
type Percentage = Annotated[float, Meta(ge=0, le=100.000001)]
type DataUrl = Annotated[str, Meta(pattern=r"^data:image/[a-z]+;base64,[A-Za-z0-9+/=]*\Z")]


class Provenance(Struct, kw_only=True, omit_defaults=True):
    """The command and the software that computed some results, with the keys of run.yaml."""

    command: str | None = None
    versions: dict[str, str] | None = None
    source: str | None = None  # digest of texbench's source code
    depends_on: dict[str, Any] | None = None  # digests of other inputs, such as network weights


class Manifest(Provenance, kw_only=True):
    """The keys of run.yaml that loading requires."""

    format: Annotated[int, Meta(ge=1)]
    files: dict[str, str | None]  # SHA-256 digest by file name; None if it was not recorded
    runs: list[Provenance] | None = None  # replaces the inherited fields in a merged run


class PublishedDataset(Struct, kw_only=True):
    """The layout, download addresses and checksums of a published data set."""

    directory: str
    image_count: int | float
    pixels_per_image: int | float
    path_mappings: list[list[str]]
    download_sources: list[list[str]]
    images_sha256: str | None
    lists_sha256: str | None
    archive_checksum: str | None
    path_pattern: str
    problem_directories: dict[str, str]
    split_files: list[list[list[str]]]
    train_group_counts: list[int]


class LocalDataset(Struct, kw_only=True):
    """The location of a user's images."""

    path: str
    working_directory: str | None
    path_pattern: str | None
    apply_masks: bool | Literal["objects"]
    mask_label: int | None = None
    columns: dict[str, str] = {}


class ProtocolConfig(Struct, kw_only=True):
    """A data set and the parameters of its splits."""

    title: str | None
    published_dataset: PublishedDataset | None
    local_dataset: LocalDataset | None
    train_per_class: int | list[int | None] | None
    repeat_count: int | None
    folds: int | Literal["groups"] | None
    group_near_duplicates: bool
    bands: list[int] | None = None
    intensity_range: list[float] | None = None


class EstimatorSpecs(Struct, kw_only=True):
    """Constructor specifications, which this schema treats as opaque JSON."""

    descriptor: Any
    classifier: Any
    degradation: Any


class PluginRecord(Struct, kw_only=True):
    """The digest and the location of a plug-in module."""

    digest: str
    import_directory: str | None
    installed: bool


class ReportConfig(Struct, kw_only=True):
    """A table or figure of an experiment."""

    name: str
    writer: str
    writer_options: dict[str, Any]  # the keys of the experiment's config file
    overrides: dict[str, str]
    uses_default_data: bool
    skipped_descriptors: list[str] | None


class TrialConfig(Struct, kw_only=True):
    """One method under one protocol."""

    label: str
    settings: dict[str, Any]  # by column of rates.csv
    specs: EstimatorSpecs | None
    protocol: ProtocolConfig | None
    plugins: dict[str, PluginRecord]
    provenance_index: NonNegativeInt
    report: ReportConfig | None
    source_directory: str | None  # the run directory that it was first loaded from


class DatasetRecord(Struct, kw_only=True):
    """A data set without its pixels."""

    title: str
    digest: str
    file_names: list[str]
    class_names: list[str]
    labels: ndarray  # class index of each image
    groups: ndarray | None  # group index of each image
    description: list[str]


class ProblemRecord(Struct, kw_only=True):
    """A data set and its splits. It has no splits if the predictions were not stored."""

    name: str
    dataset: DatasetRecord
    split_type: Literal["predefined", "random", "cross_validation"]
    train_per_class: NonNegativeInt | None
    repeat_count: NonNegativeInt | None
    comparison_key: str  # results with equal keys can be compared by a paired test
    train_sizes: list[NonNegativeInt]  # one for each split
    test_sizes: list[NonNegativeInt]
    train_indices: ndarray  # image indices, concatenated over the splits
    test_indices: ndarray


class ResultRecord(Struct, kw_only=True):
    """The predictions and accuracies of one trial on one problem."""

    trial_index: NonNegativeInt
    problem_index: NonNegativeInt
    feature_count: NonNegativeInt
    accuracies: Annotated[list[Percentage], Meta(min_length=1)]  # one for each split
    balanced_accuracies: list[Percentage]
    predictions: ndarray | None  # class index for each of `test_indices`
    metrics: dict[str, int | float]


class RunIndex(Struct, kw_only=True):
    """The JSON document in the member `index` of results.npz."""

    trials: list[TrialConfig]
    problems: list[ProblemRecord]
    results: Annotated[list[ResultRecord], Meta(min_length=1)]


class HistogramPlot(Struct, kw_only=True):
    """A histogram as an SVG path, 100 units high and one unit wide for each bar."""

    svg_path: Annotated[str, Meta(pattern=r"^[A-Za-z0-9 .-]*\Z")]
    bar_count: NonNegativeInt
    bin_count: NonNegativeInt


class Thumbnail(Struct, kw_only=True):
    """A named image."""

    name: str
    image: DataUrl


class CodeMapThumbnail(Thumbnail, kw_only=True):
    """A code map and its histogram."""

    histogram: HistogramPlot


class SampleThumbnail(Thumbnail, kw_only=True):
    """An image with its code maps and its feature vector."""

    class_name: str
    code_maps: list[CodeMapThumbnail]
    feature_histogram: HistogramPlot | None


class MisclassificationThumbnail(Thumbnail, kw_only=True):
    """A misclassified image, with a training image of the predicted and of the true class."""

    error_count: NonNegativeInt
    test_count: NonNegativeInt
    predicted_class: str
    predicted_class_image: DataUrl
    true_class: str
    true_class_image: DataUrl


class ThumbnailSet(Struct, kw_only=True):
    """One result's entry in the list that thumbnails.json contains."""

    misclassifications: list[MisclassificationThumbnail] | None
    samples: list[SampleThumbnail] | None
    near_duplicates: list[list[Thumbnail]] | None


class StoredRun(Struct, kw_only=True):
    """The content of a run directory."""

    provenance: list[Provenance]  # from run.yaml
    index: RunIndex  # from results.npz
    thumbnails: list[ThumbnailSet | None] | None  # from thumbnails.json, one for each result
