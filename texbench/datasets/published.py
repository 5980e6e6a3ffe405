"""Identification of a published data set's files in any layout, and checksum verification."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest, compute_file_digest
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset, Listing
from texbench.datasets.discovery import is_image, walk_files
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.path_pattern import PathPattern
from texbench.datasets.suites import list_suite, make_group_problems, read_split_lists

MANIFEST = ".sha256"  # the digest of each file at extraction
ARCHIVE_REQUIRED = "extracted files cannot be verified; this data set has only an archive checksum"


@dataclass(frozen=True)
class PublishedSource:
    """The `dataset` section of a protocol's config.

    The data set is verified by `sha256` and `lists_sha256`, or else by `archive`. At most one of
    `problems`, `lists` and `train_groups` defines predefined splits.

    Parameters
    ----------
    folder : str
        The name of the installation directory in `data_dir`.
    images : int
        The number of images.
    pixels : int
        The pixel count of a typical image.
    files : list of [str, str]
        Pairs of a regular expression for the end of a path, and a format string for the file's
        canonical name, which is its path in the installation directory.
    sources : list of list of str
        The mirrors. Each lists the URLs of the archives that together contain the data set.
    sha256 : str, default=None
        The digest of the image files' bytes, concatenated in the order of their names.
    lists_sha256 : str, default=None
        The digest of the labels and the predefined splits.
    archive : str, default=None
        The checksum of the single archive, such as "sha1:36ef...".
    pattern : str, default="{class}/*"
        The equivalent of `protocol.pattern` for the canonical names.
    problems : dict of str to str, default={}
        For an Outex suite, the directory of each problem's list files, by problem name.
    lists : list, default=[]
        For each split, the training list files and the test list files.
    train_groups : list of int, default=[]
        For each problem, the number of groups in the training set.
    """

    folder: str
    images: int
    pixels: int
    files: list[list[str]]
    sources: list[list[str]]
    sha256: str | None = None
    lists_sha256: str | None = None
    archive: str | None = None
    pattern: str = "{class}/*"
    problems: dict[str, str] = field(default_factory=dict)
    lists: list[list[list[str]]] = field(default_factory=list)
    train_groups: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.archive and not (self.sha256 and self.lists_sha256):
            raise InputError("protocol.dataset requires archive, or both sha256 and lists_sha256")

    def __hash__(self) -> int:
        return hash(self.folder)

    @property
    def has_given_splits(self) -> bool:
        """Whether the data set has predefined splits."""
        return bool(self.problems or self.lists or self.train_groups)

    @cached_property
    def _name_rules(self) -> list[tuple[re.Pattern[str], str]]:
        return [(re.compile(f"{suffix}$", re.I), template) for suffix, template in self.files]

    def get_canonical_name(self, path: str) -> str | None:
        """Return the canonical name of `path`, or None if it is hidden or matches no rule."""
        if "/." not in f"/{path}":
            for pattern, template in self._name_rules:
                if match := pattern.search(path):
                    return template.format(*match.groups())
        return None

    def matches_name(self, name: str) -> bool:
        """Return whether the file `name` has this data set's prefix and no other suite number."""
        numbers = set(map(int, re.findall(r"\d\d+", name)))
        expected_numbers = set(map(int, re.findall(r"\d\d+", self.folder)))
        prefix = re.split(r"[\W_\d]", self.folder)[0].lower()
        return prefix in name.lower() and (expected_numbers <= numbers or not numbers)

    def find_files(self, directory: Path) -> dict[str, Path]:
        """Return the files under `directory` that belong to this data set, by canonical name."""
        paths = sorted(walk_files(directory), reverse=True)
        names = (self.get_canonical_name(f"{directory.name}/{path}") for path in paths)
        return {name: directory / path for name, path in zip(names, paths, strict=True) if name}

    def check_archive(self, path: Path) -> None:
        """Require the file at `path` to have the `archive` checksum, if there is one."""
        if self.archive:
            algorithm, _, expected = self.archive.partition(":")
            with path.open("rb") as file:
                if (actual := hashlib.file_digest(file, algorithm).hexdigest()) != expected:
                    raise InputError(f"archive {algorithm} is {actual}, expected {expected}")

    def verify_files(self, files: Mapping[str, Path], manifest: Path | None = None) -> Dataset:
        """Return the data set, or raise an `InputError` that states how `files` differ from it.

        If the data set has only an `archive` checksum and `manifest` is None, the caller must have
        extracted `files` from the verified archive.
        """
        paths = {name: files[name] for name in sorted(files) if is_image(name)}
        if self.problems and any(name.lower().endswith(".bmp") for name in paths):
            raise InputError("expected Outex's .ras files, got the BMP edition with other pixels")
        expected_digests = {}
        if manifest and manifest.exists():
            lines = manifest.read_text("utf-8", "replace").splitlines()
            expected_digests = {line[66:]: line[:64] for line in lines}
        if len(paths) != self.images:
            names = sorted(filter(is_image, expected_digests.keys() ^ paths.keys()))
            detail = f" (missing or added: {format_truncated_list(names)})"
            detail = detail if expected_digests and names else ""
            raise InputError(f"expected {self.images} images, got {len(paths)}{detail}")
        sha256, images = hashlib.sha256(), []
        for name, path in paths.items():
            sha256.update(content := path.read_bytes())
            images.append(ImageRef.from_file(name, path, content, self.pixels))
        if self.sha256 and sha256.hexdigest() != self.sha256:
            names = [i.name for i in images if expected_digests.get(i.name) != i.digest]
            detail = f": {format_truncated_list(names)}" if expected_digests and names else ""
            raise InputError(f"images do not match the published sha256{detail}")
        if not self.sha256 and manifest:
            if not expected_digests:
                raise InputError(ARCHIVE_REQUIRED)
            digests = hash_files(files, images)
            if names := [name for name in digests if expected_digests.get(name) != digests[name]]:
                raise InputError(f"files differ from the archive: {format_truncated_list(names)}")
        listing = self._make_listing(paths, files)
        data = listing.to_dataset(self.folder, images)
        if listing.files != paths or self.lists_sha256 not in (None, compute_lists_digest(data)):
            raise InputError("class labels or train/test lists differ from the published ones")
        return data

    def _make_listing(self, image_paths: dict[str, Path], files: Mapping[str, Path]) -> Listing:
        def get_path(name: str) -> Path:
            if name not in files:
                raise InputError(f"required file {name} is missing")
            return files[name]

        if self.problems:
            return list_suite(self.problems, get_path)
        pattern = PathPattern(self.pattern)
        matches = [pattern.match_path(name) or {} for name in image_paths]
        if not all(matches):
            name = list(image_paths)[matches.index({})]
            raise InputError(f"{name} does not match protocol.dataset.pattern={self.pattern}")
        listing = Listing(image_paths, [match["class"] for match in matches])
        if "group" in pattern.fields:
            groups = [match["group"] for match in matches]
            listing.problems = make_group_problems(groups, self.train_groups)
            # Equal group names in different classes denote different physical samples.
            listing.groups = [f"{match['class']}/{match['group']}" for match in matches]
        if self.lists:
            listing.problems = [read_split_lists(self.lists, list(image_paths), get_path)]
        return listing


def hash_files(files: Mapping[str, Path], images: list[ImageRef]) -> dict[str, str]:
    """Return the SHA-256 digest of each of `files` by name, reusing those of `images`."""
    digests = {image.name: image.digest for image in images}
    list_names = sorted(files.keys() - digests.keys())
    return digests | {name: compute_file_digest(files[name]) for name in list_names}


def compute_lists_digest(data: Dataset) -> str:
    """Return the digest of the label and split indices of `data`, ignoring class names."""
    subsets = [indices.tolist() for problem in data.problems for indices in problem.splits[0]]
    return compute_digest(data.labels.tolist(), subsets)
