"""Formatting of values for messages and tables."""

from collections.abc import Sequence


def format_truncated_list(items: Sequence[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and append the number omitted."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(str, items[:max_count])) + suffix


def escape_unprintable(text: str) -> str:
    """Replace the control characters and surrogates in `text` with backslash escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def round_float(value: object) -> object:
    """Convert `value` to a Python scalar, rounded to 12 significant digits if it is a float."""
    value = value.item() if hasattr(value, "item") else value
    return float(f"{value:.12g}") if isinstance(value, float) else value
