"""The `protocol` settings that say how to read a user's image files."""

from collections.abc import Mapping
from dataclasses import dataclass

from texbench._utils.errors import InputError
from texbench._utils.validation import check_integer, check_keys
from texbench.datasets.path_pattern import PathPattern

READ_KEYS = "pattern", "masks", "mask_label", "columns"
COLUMN_ROLES = "file", "label", "group", "split", "mask"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The settings in `READ_KEYS`.

    Attributes
    ----------
    pattern : str or None
        The path pattern that defines classes, groups and splits.
    masks : bool or "objects"
        Whether to apply the mask files among the images. With "objects", each label in a mask is
        a sample.
    mask_label : int or None
        The mask value to select.
    columns : mapping, or tuple of pairs
        The CSV column for each of `COLUMN_ROLES` that has a custom name.
    """

    pattern: str | None = None
    masks: bool | str = False
    mask_label: int | None = None
    columns: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.pattern is not None:
            PathPattern(self.pattern)  # validates the syntax
        if not isinstance(self.masks, bool) and self.masks != "objects":
            raise InputError(f"protocol.masks must be true, false or objects, got {self.masks}")
        if self.mask_label is not None:
            check_integer("protocol.mask_label", self.mask_label, 0)
            if not self.masks:
                raise InputError(f"protocol.mask_label={self.mask_label} requires protocol.masks")
        if not isinstance(self.columns, Mapping | tuple):
            raise InputError(f"protocol.columns must map roles to column names, got {self.columns}")
        columns = dict(self.columns)
        check_keys("protocol.columns", columns, COLUMN_ROLES)
        pairs = tuple((role, str(name)) for role, name in columns.items())
        object.__setattr__(self, "columns", pairs)  # a source must be hashable
