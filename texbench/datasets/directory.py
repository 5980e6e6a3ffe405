"""The data source for a user's own images."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from texbench.datasets.dataset import Dataset
from texbench.datasets.image_files import load_image_files
from texbench.datasets.read_options import ReadOptions
from texbench.datasets.scan import Purpose
from texbench.io import archives
lazy from texbench.datasets.archive_file import load_archive
lazy from texbench.datasets.npz_file import load_npz


@dataclass(frozen=True)
class DirectorySource(ReadOptions):
    """A directory, an archive, a CSV file or a .npz file, and the options for reading it.

    Attributes
    ----------
    images : str
        The path, as the user specified it.
    start : str or None
        The base directory of a relative `images`. None means the working directory.
    """

    images: str
    start: str | None = None

    @property
    def path(self) -> Path:
        """The path `images`, joined to `start` unless that is the working directory."""
        if self.start is None or self.start == os.getcwd():
            return Path(self.images)
        return Path(self.start, self.images)

    @property
    def title(self) -> str:
        """The last component of the absolute path."""
        return os.path.basename(os.path.abspath(self.path))

    @property
    def settings(self) -> dict[str, object]:
        """The config keys and values that differ from their defaults."""
        options: dict[str, object] = {
            "pattern": self.pattern,
            "masks": self.masks or None,
            "mask_label": self.mask_label,
        }
        options |= {f"columns.{role}": name for role, name in self.columns}
        settings = {f"protocol.{key}": value for key, value in options.items() if value is not None}
        return {"images": self.images} | settings

    def to_config(self) -> dict[str, object]:
        """Return the fields for serialization, with an explicit `start`."""
        return asdict(self) | {"start": self.start or os.getcwd(), "columns": dict(self.columns)}

    def load(self, thread_count: int, purpose: Purpose = Purpose.EVALUATE) -> Dataset:
        """Scan the images on `thread_count` threads, and build the data set for `purpose`."""
        file_name = self.path.name.lower() if self.path.is_file() else ""
        if file_name.endswith(archives.SUFFIXES):
            return load_archive(self.path, self.title, self, thread_count, purpose)
        if file_name.endswith(".npz"):
            return load_npz(self.path, self.title, self, purpose)
        return load_image_files(self.path, self.title, self, thread_count, purpose)
