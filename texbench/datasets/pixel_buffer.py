"""A bounded buffer that passes decoded images from the scan to their first use."""

from pathlib import Path
from weakref import WeakSet

from texbench.io.image import Image

MAX_BYTES = 2**29  # of all buffers in the process


class PixelBuffer:
    """The first images of one scan that fit in `MAX_BYTES`. The others are decoded again.

    Images are read in the order of the scan, so evicting the oldest would make every read a miss.
    The memory is released as the images are read, or with the last reference to the data set.
    """

    def __init__(self) -> None:
        self._entries: dict[Path, tuple[Image, int]] = {}
        self._free_bytes = MAX_BYTES - sum(buffer.count_bytes() for buffer in _live_buffers)
        _live_buffers.add(self)

    def count_bytes(self) -> int:
        """Return the total size of the images that have not been read."""
        return sum(byte_count for _, byte_count in self._entries.copy().values())

    def put(self, path: Path, image: Image, byte_count: int) -> None:
        """Keep the `image` of the file at `path`, if its `byte_count` fits."""
        if byte_count <= self._free_bytes:
            self._free_bytes -= byte_count
            self._entries[path] = image, byte_count

    def pop(self, path: Path) -> Image | None:
        """Remove and return the image of the file at `path`, or None if it is absent."""
        image, _ = self._entries.pop(path, (None, 0))
        return image


_live_buffers = WeakSet[PixelBuffer]()
