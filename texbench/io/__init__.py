"""Files, archives and arrays to `Image`."""
