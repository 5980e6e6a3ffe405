"""The data directory, the cache and the thread count, and the loading of data sets."""

import json
import os
import uuid
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from sklearn.base import BaseEstimator

import texbench
from texbench._utils.hashing import compute_digest
from texbench._utils.logging import log_lines
from texbench._utils.parallel import resolve_thread_count
from texbench._utils.validation import check_positive
from texbench.datasets.dataset import Dataset
from texbench.datasets.demo import make_demo_dataset
from texbench.datasets.directory import DirectorySource
from texbench.datasets.protocol import Protocol
from texbench.datasets.published import PublishedSource
from texbench.datasets.scan import Purpose
from texbench.datasets.summary import describe_dataset, format_headline
from texbench.descriptors.base import Descriptor
from texbench.pipeline.cache import Cache
from texbench.pipeline.method import Method
from texbench.storage import provenance
from texbench.storage.estimator_specs import serialize_estimator
from texbench.storage.provenance import Code, Plugin
lazy from texbench.datasets.download import fetch_dataset

type PathLike = str | os.PathLike[str]


class Workspace:
    """The settings that do not affect any result.

    Parameters
    ----------
    data_dir : path, optional
        The directory of published data sets. The default is `TEXBENCH_DATA`, else `datasets/` in a
        checkout, else the user's data directory.
    cache_dir : path, optional
        The default is `TEXBENCH_CACHE`, else the user's cache directory.
    cache_size : float, default=10
        The cache's size limit in GB.
    n_jobs : int, optional
        The number of threads; all cores by default.
    """

    # During one command, source files and data directories are assumed not to change. In a
    # notebook they can, so each library call scans them again.
    is_command = False

    def __init__(
        self,
        data_dir: PathLike | None = None,
        cache_dir: PathLike | None = None,
        cache_size: float = 10,
        n_jobs: int | None = None,
    ) -> None:
        check_positive("cache_size", cache_size)
        data_dir = data_dir or os.environ.get("TEXBENCH_DATA") or _get_default_data_dir()
        cache_dir = cache_dir or os.environ.get("TEXBENCH_CACHE")
        self.data_dir = Path(data_dir).expanduser()
        self.cache_dir = Path(cache_dir or platformdirs.user_cache_path("texbench")).expanduser()
        self.cache = Cache(self.cache_dir, cache_size * 1e9)
        self.thread_count = resolve_thread_count(n_jobs)
        # A sweep replaces this, to list the methods of its later jobs for a protocol and a seed.
        self.get_upcoming_methods: Callable[[Protocol, int], list[Method]] = lambda *_: []
        self._reset()

    @contextmanager
    def enter_call_scope(self) -> Iterator[None]:
        """Enclose a library call: forget earlier scans before it, and trim the cache after it."""
        if not self.is_command:
            self._reset()
        yield
        if not self.is_command:  # a command trims once, at its end
            self.cache.evict_entries()

    def load_dataset(self, protocol: Protocol, purpose: Purpose = Purpose.EVALUATE) -> Dataset:
        """Return the images of `protocol` for `purpose`, before any split or degradation."""
        source = protocol.source
        if isinstance(source, Dataset):
            return protocol.apply_image_settings(source)
        if (key := (source, purpose)) not in self.loaded:
            if isinstance(source, PublishedSource):
                data = fetch_dataset(source, self.data_dir, self.cache_dir / "datasets")
            elif isinstance(source, DirectorySource):
                data = source.load(self.thread_count, purpose)
            else:
                data = make_demo_dataset()
            self.loaded[key] = data
        return protocol.apply_image_settings(self.loaded[key])

    def load_splits(self, protocol: Protocol, seed: int) -> Dataset:
        """Return the images of `protocol` with the splits of `seed`; log a description once."""
        key = None if isinstance(protocol.source, Dataset) else _get_splits_key(protocol, seed)
        if key is None or key not in self.loaded:
            data = self.load_dataset(protocol)
            self.loaded[key] = protocol.split_dataset(data, seed, self.thread_count)
            log_lines(describe_dataset(self.loaded[key]))
        return self.loaded[key]

    def set_splits(self, protocol: Protocol, seed: int, data: Dataset) -> None:
        """Make `load_splits` return `data`, from a stored run, for `protocol` and `seed`."""
        self.loaded[_get_splits_key(protocol, seed)] = data

    def load_training_set(self, protocol: Protocol, seed: int) -> Dataset:
        """Return the images that `train` fits on for `protocol` and `seed`, and log a summary."""
        data = self.load_dataset(protocol, Purpose.TRAIN)
        data = protocol.select_training_set(data, seed, self.thread_count)
        log_lines([format_headline(data), *data.notes])
        return data

    def inspect_plugins(self, referenced_code: list[Code]) -> dict[str, Plugin]:
        """Return the digest and location of each plug-in module in `referenced_code`."""
        plugins = {}
        for module, code in provenance.find_plugin_code(referenced_code).items():
            if (key := (module, *code)) not in self._plugins:
                self._plugins[key] = provenance.inspect_plugin(module, code)
            plugins[module] = self._plugins[key]
        return plugins

    def get_cache_key(
        self, estimator: BaseEstimator, ignored_parameters: Collection[str] = ()
    ) -> str:
        """Return a digest of the parameters of `estimator` and of all the code that it uses.

        `ignored_parameters` are left out.
        """
        referenced_code: list[Code] = []
        spec = serialize_estimator(estimator, referenced_code)
        parameters = {name: spec[name] for name in spec if name not in ignored_parameters}
        inputs = [
            json.dumps(parameters),
            provenance.compute_source_digest(),
            provenance.get_versions(),
        ]
        if isinstance(estimator, Descriptor):
            inputs.append(estimator.depends_on())
        for plugin in self.inspect_plugins(referenced_code).values():
            inputs += [plugin["digest"], provenance.compute_environment_digest()]
            if not (plugin["installed"] or self.is_command):
                inputs.append(self._call_id)
        return compute_digest(*inputs)

    def _reset(self) -> None:
        self.loaded: dict[Hashable, Dataset] = {}
        self._plugins: dict[Hashable, Plugin] = {}
        self._call_id = uuid.uuid4().hex


def _get_splits_key(protocol: Protocol, seed: int) -> Hashable:
    image_key = protocol.source, protocol.title, protocol.bands, protocol.intensity_range
    return image_key, protocol.splitter, protocol.group_retakes, seed


def _get_default_data_dir() -> Path:
    checkout_dir = Path(texbench.__file__).parents[1] / "datasets"
    is_checkout = (checkout_dir / "README.md").exists()
    return checkout_dir if is_checkout else platformdirs.user_data_path("texbench")
